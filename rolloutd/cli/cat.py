"""The commands that print a log's bytes: `cat` and `tail`.

Agents' hooks run them, so to start quickly they import no agent's module.
"""

import click

from rolloutd.cli.options import Range, lines_option, log_named, session_argument
from rolloutd.cli.output import complain, write_bytes
from rolloutd.text import plural


@click.command()
@session_argument
@lines_option
def cat(session: str, lines: Range | None) -> None:
    """Print a session's history, byte for byte.

    SESSION is the path of a log or its archive, or a unique part of its id or title.

    \b
    Examples:
      rolloutd cat 3f2a | jq .response.usage
      rolloutd cat model-io-sess_3f2a.jsonl --lines 500
    """
    with log_named(session).history() as history:
        for warning in history.warnings():
            complain(f"{history.view.names.source}: {warning}.")
        if (
            not write_bytes(history.line_range(*lines) if lines else history.chunks())
            and lines
            and lines[0] > history.first.lines
        ):
            complain(f"{history.view.names.source}: it has only {plural(history.count_lines(), 'line')}.")


@click.command()
@session_argument
@click.option("-n", "--lines", type=click.IntRange(0), default=10, show_default=True, help="How many lines.")
@click.option("-f", "--follow", "following", is_flag=True, help="Go on printing new lines, across rotations.")
def tail(session: str, lines: int, following: bool) -> None:
    """Print the end of a session's history.

    \b
    Examples:
      rolloutd tail 3f2a -n 1 | jq .response
      rolloutd tail 3f2a -n 0 -f | jq -c .response.usage
    """
    log = log_named(session)
    if following:
        from rolloutd.log.reading.access import follow

        write_bytes(
            follow(log, lines, lambda: complain(f"{log.source}: the agent started the file anew.")),
            flush=True,
        )
        return
    with log.history() as history:
        write_bytes(history.chunks(history.offset_of_last(lines)))
