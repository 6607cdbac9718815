from pathlib import Path

import click

from rolloutd.cli.options import config, locations, paths_argument, recursive_option
from rolloutd.cli.output import complain, emit, say_json, styled
from rolloutd.errors import RolloutdError, explain
from rolloutd.history.names import distinct_ids
from rolloutd.history.reader import History
from rolloutd.history.search import Hit, Pattern, search
from rolloutd.operations.targets import targets_to_read

_LONGEST_MATCH_SHOWN = 200


@click.command()
@click.argument("pattern")
@paths_argument
@click.option(
    "-F", "--fixed-strings", "fixed", is_flag=True, help="PATTERN is plain text, not a regular expression."
)
@click.option(
    "-E",
    "--extended-regexp",
    is_flag=True,
    expose_value=False,
    help="PATTERN is a regular expression (the default).",
)
@click.option("-i", "--ignore-case", is_flag=True, help="Match upper and lower case alike.")
@click.option("--json", "as_json", is_flag=True, help="Print one match a line, as JSON.")
@recursive_option
@locations
@click.pass_context
def grep(
    ctx: click.Context,
    pattern: str,
    paths: tuple[Path, ...],
    fixed: bool,
    ignore_case: bool,
    recursive: bool,
    as_json: bool,
) -> None:
    """Find text in sessions, each distinct match once.

    PATH is a folder or a session; by default, every watched folder. Exits 0 if something was found, 1 if
    nothing was, and 2 after an error. Plain text is quicker, and is found however JSON has escaped it.
    A regular expression sees the escapes.

    \b
    Examples:
      rolloutd grep -F 'ECONNRESET'
      rolloutd grep -i 'rate.limit' 3f2a
    """
    found = failed = False
    try:
        compiled = Pattern(pattern, fixed=fixed, ignore_case=ignore_case)
        sessions = [
            each
            for target in targets_to_read(paths, config().watches, recursive=recursive)
            for each in target.members()
        ]
    except (OSError, RolloutdError) as error:
        complain(explain(error))
        ctx.exit(2)
    ids = distinct_ids(source for source, _ in sessions)
    for source, orphans in sessions:
        try:
            with History(source, orphans) as history:
                for hit in search(history, compiled):
                    found = True
                    _say_hit(source, ids[source], hit, as_json)
        except BrokenPipeError:
            raise
        except (OSError, RolloutdError) as error:
            complain(explain(error))
            failed = True
    if not found and compiled.is_regular_expression and (not pattern.isascii() or {'"', "\\"} & set(pattern)):
        complain("No match. A regular expression sees JSON's escapes as they are; -F looks through them.")
    ctx.exit(2 if failed else int(not found))


def _say_hit(source: Path, name: str, hit: Hit, as_json: bool) -> None:
    if as_json:
        say_json(hit.to_json(source, name), one_line=True)
        return
    match = hit.match if len(hit.match) <= _LONGEST_MATCH_SHOWN else hit.match[:_LONGEST_MATCH_SHOWN] + "…"
    place = f"{styled(name, fg='magenta')}:{styled(hit.line, fg='green')}"
    emit(f"{place}: {styled(hit.before)}{styled(match, fg='red', bold=True)}{styled(hit.after)}")
