"""Columns that line up in any script, and that fit the terminal."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from rich.cells import cell_len, set_cell_size  # rich's own tables take a second for a thousand rows

from rolloutd.cli.options import config
from rolloutd.cli.output import room_for_lines, say, say_how_many_more
from rolloutd.text import printable, quoted

_GAP = 2
_WANTED, _LEAST = 22, 13  # cells, for a column of names or titles
_UUID = re.compile(r"(.*?)([0-9a-f]{8})(-[0-9a-f]{4})((?:-[0-9a-f]{4}){2}-[0-9a-f]{12})")


def say_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    right: Iterable[int] = (),
    optional: Sequence[int] = (),
    hidden: Sequence[int] = (),
    is_long: bool = False,
    last: Sequence[Sequence[object]] = (),
) -> None:
    """On a narrow terminal the `optional` columns go, in that order, and then the widest are cut.

    A session's name never is, so that it can be pasted. One that `is_long` gets a screenful of rows.
    """
    fitting = rows[: room_for_lines()] if is_long else rows
    cells = [[printable(cell) for cell in row] for row in (headings, *fitting, *last)]
    columns = (column for column in range(len(headings)) if column not in hidden)
    widths = {column: max(_width(row[column]) for row in cells) for column in columns}
    right = set(right)
    if sys.stdout.isatty():
        _fit(widths, right | {at for at, each in enumerate(headings) if each == "SESSION"}, optional)
    for index, row in enumerate(cells):
        shown = (_cell(row[at], width, at in right, headings[at] == "TITLE") for at, width in widths.items())
        say((" " * _GAP).join(shown).rstrip(), **({} if index else {"bold": True}))
    say_how_many_more(len(rows) - len(fitting))


def _width(text: str) -> int:
    """Of text with no control characters."""
    return len(text) if text.isascii() else cell_len(text)


def _fit(widths: dict[int, int], whole: set[int], optional: Sequence[int]) -> None:
    room = shutil.get_terminal_size().columns + _GAP - 1
    for column in optional:
        if sum(min(width, _WANTED) + _GAP for width in widths.values()) > room:
            widths.pop(column, None)
    room -= _GAP * len(widths)
    texts = widths.keys() - whole
    for column in texts:
        widths[column] = min(widths[column], room)
    while (
        texts
        and sum(widths.values()) > room
        and widths[widest := max(texts, key=widths.__getitem__)] > _LEAST
    ):
        widths[widest] -= 1


def _cell(text: str, width: int, is_number: bool, is_prose: bool) -> str:
    if (length := _width(text)) > width:
        end = "" if is_prose else set_cell_size(text[::-1], width * 2 // 3)[::-1].lstrip()
        text = f"{set_cell_size(text, width - 1 - cell_len(end)).rstrip()}…{end}"
        length = cell_len(text)
    padding = " " * (width - length)
    return padding + text if is_number else text + padding


def fitted(line: str) -> str:
    """Cut to the terminal's width."""
    return _cell(printable(line), shutil.get_terminal_size().columns - 1, False, True).rstrip()


def short_ids(ids: Sequence[str]) -> list[str]:
    """A random part of each, which names its session among those that are not listed too."""
    choices: list[list[str]] = []
    for name in ids:
        match = _UUID.fullmatch(name)
        if match is None or "/" in name:
            choices.append([])
        elif match[4].startswith("-7"):
            choices.append([name[-12:], match[2] + match[3], name[-36:]])  # these start with the time
        else:
            kind = match[1] if len(match[1]) <= 6 else "agent_" if match[1].endswith("agent_") else ""
            choices.append([kind + match[2], kind + match[2] + match[3], name[-12:]])
    uses = Counter(each for several in choices for each in several)
    return [
        next((each for each in several if uses[each] == 1), name)
        for name, several in zip(ids, choices, strict=True)
    ]


def names_of(sessions: Sequence[tuple[Path, str]], *, are_all: bool) -> list[str]:
    """What to print for sessions with these paths and ids: something that a later command takes.

    Unless they `are_all` that are watched, an id may be unknown to that command, or another session's too.
    """
    watches = () if are_all else config().watches

    @cache
    def is_watched(folder: Path) -> bool:
        return any(each.reaches(folder) for each in watches)

    return [
        name if are_all or (_UUID.fullmatch(whole) and is_watched(path.parent)) else quoted(path)
        for name, (path, whole) in zip(short_ids([name for _, name in sessions]), sessions, strict=True)
    ]
