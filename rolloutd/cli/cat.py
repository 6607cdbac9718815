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
