import click

from rolloutd.cli.messages import say_message
from rolloutd.cli.options import json_option, session_argument, source_for
from rolloutd.cli.output import say, say_json
from rolloutd.operations.diff import compare

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@session_argument
@click.argument("a", type=click.IntRange(1, 10**18))
@click.argument("b", type=click.IntRange(1, 10**18))
@click.option("--full", is_flag=True, help="Unfold thinking, tool calls and tool results.")
@json_option
def diff(session: str, a: int, b: int, full: bool, as_json: bool) -> None:
    """Show what request B sent that request A did not.

    A and B are lines of a request log, such as ZCode's or a proxy's. Cache markers are ignored.

    \b
    Example:
      rolloutd diff 3f2a 311 312
    """
    found = compare(source_for(session), a, b)
    if as_json:
        say_json(found.to_json())
        return
    if len(set(found.models)) > 1:
        say("Model: {} → {}".format(*found.models), bold=True)
    say(f"System prompt: {'changed' if found.system else 'the same'}", bold=True)
    for line in found.system:
        say(f"  {line}", fg=_COLOURS.get(line[0]))
    changes = (f"{how} {', '.join(names)}" for how, names in found.tools.items() if names)
    say(f"Tools: {'; '.join(changes) or 'the same'}", bold=True)
    unseen = f", and {found.not_logged:,} added that neither line holds" if found.not_logged else ""
    say(
        f"Messages: {found.kept:,} kept, {len(found.removed):,} removed, {len(found.added):,} added{unseen}",
        bold=True,
    )
    say()
    for sign, messages in (("-", found.removed), ("+", found.added)):
        for message in messages:
            say_message(message, full=full, prefix=f"{sign} ")
