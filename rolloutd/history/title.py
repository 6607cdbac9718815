"""A session's title, from its first few lines."""

from rolloutd.archive.lines import split_lines
from rolloutd.history.reader import History
from rolloutd.text import printable, shorten

_ENOUGH_BYTES, _ENOUGH_LINES = 256 << 10, 40
_LONGEST_FIRST_LINE = 8 << 20


def read_title(history: History) -> str:
    lines: list[bytes] = []
    size = 0
    for line in split_lines(history.glimpse(), _LONGEST_FIRST_LINE):
        lines.append(line)
        size += len(line)
        if size >= _ENOUGH_BYTES or len(lines) >= _ENOUGH_LINES:
            break
    return printable(shorten(history.profile().title_of(lines), 80))
