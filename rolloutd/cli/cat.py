import re

import click

from rolloutd.cli.options import locations, session_argument, source_for
from rolloutd.cli.output import complain, write_bytes
from rolloutd.history.reader import History
from rolloutd.text import plural, printable

Range = tuple[int, int | None]


def _parse_range(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> Range | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d{0,18})(:?)(\d{0,18})", text, re.ASCII):
        first = int(match[1] or 1)
        last = (int(match[3]) if match[3] else None) if match[2] else first
        if text and first >= 1 and (last is None or last >= first) and (match[2] or not match[3]):
            return first, last
    raise click.BadParameter(
        f'"{printable(text)}": not a range of lines. Write it like 500, 10:20, 10: or :20, '
        "counting up from 1."
    )


@click.command()
@session_argument
@click.option("--lines", metavar="A:B", callback=_parse_range, help="Only these lines: N, A:B, A: or :B.")
@locations
def cat(session: str, lines: Range | None) -> None:
    """Print a session's history, byte for byte.

    SESSION is the path of a log or its archive, or a unique part of its id.

    \b
    Examples:
      rolloutd cat 3f2a | jq .response.usage
      rolloutd cat model-io-sess_3f2a.jsonl --lines 500
    """
    with History(source_for(session)) as history:
        for warning in history.warnings():
            complain(f"{history.view.names.source}: {warning}.")
        if (
            not write_bytes(history.line_range(*lines) if lines else history.chunks())
            and lines
            and lines[0] > history.first.lines
        ):
            complain(f"{history.view.names.source}: it has only {plural(history.count_lines(), 'line')}.")
