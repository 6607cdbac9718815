"""Prints text, tables and progress. All output passes here, so no control character reaches a terminal."""

import codecs
import io
import os
import re
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click
from rich.cells import cell_len, set_cell_size  # rich's own tables take a second for a thousand rows

from rolloutd.cli.options import config
from rolloutd.errors import EXIT_FAILED, EXIT_PARTIAL, RolloutdError, UsageError
from rolloutd.text import printable, printable_lines, quoted, to_json

_Item = TypeVar("_Item")
_QUICK = 0.2  # seconds, within which work needs no bar
_AROUND_A_LIST = 10  # lines of headings, summary and prompt
_GAP = 2
_WANTED, _LEAST = 22, 13  # cells, for a column of names or titles
_UUID = re.compile(r"(.*?)([0-9a-f]{8})(-[0-9a-f]{4})((?:-[0-9a-f]{4}){2}-[0-9a-f]{12})")


def room_for_lines() -> int | None:
    """Return how many rows fit the screen, or None for a pipe, a file, or a user who wants them all."""
    if not sys.stdout.isatty() or click.get_current_context().meta.get("rolloutd.show_all"):
        return None
    import shutil  # it brings three compressors, which slow every start

    return max(5, shutil.get_terminal_size().lines - _AROUND_A_LIST)


def say_how_many_more(count: int) -> None:
    if count > 0:
        say(f"… and {count:,} more. --show-all prints every one.", dim=True)


def screenful(items: Sequence[_Item]) -> Iterator[_Item]:
    """Yield as many items as fit the screen, and then say how many are left."""
    yield from (shown := items[: room_for_lines()])
    say_how_many_more(len(items) - len(shown))


def complain_of(messages: Iterable[object]) -> None:
    for message in screenful(list(messages)):
        complain(message)


def styled(text: object, **style: Any) -> str:
    plain = printable(text)
    return click.style(plain, **style) if style and plain and _takes_colour() else plain


def _takes_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def emit(line: str, stream: TextIO | None = None) -> None:
    """Print a line that is already safe, with whatever the terminal's encoding cannot show escaped."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    stream.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def say(text: object = "", **style: Any) -> None:
    emit(styled(text, **style))


def say_paragraph(text: str, *, indent: str = "", **style: Any) -> None:
    """Print a paragraph, which on a terminal is broken between words."""
    width = os.get_terminal_size().columns if sys.stdout.isatty() else 0
    for line in click.wrap_text(text, width - 1 - len(indent)).splitlines() if width > 20 else [text]:
        say(indent + line, **style)


def complain(text: object, *details: object) -> None:
    sys.stdout.flush()
    for line in (f"rolloutd: {text}", *(f"  {each}" for each in details)):
        emit(printable(line), sys.stderr)


def say_json(value: object, *, one_line: bool = False) -> None:
    sys.stdout.buffer.write(to_json(value, None if one_line else 2).encode() + b"\n")


def write_bytes(chunks: Iterable[bytes], *, flush: bool = False) -> int:
    """Write bytes exactly as they are, except that control characters are escaped for a terminal."""
    out, size = sys.stdout.buffer, 0
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace") if sys.stdout.isatty() else None
    for chunk in chunks:
        rest = memoryview(printable_lines(decoder.decode(chunk)).encode() if decoder else chunk)
        while rest:  # an unbuffered stream may take only a part
            rest = rest[out.write(rest) :]
        if flush:
            out.flush()
        size += len(chunk)
    return size


def bar(share: float, width: int = 12) -> str:
    full = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return full * max(share > 0, round(min(share, 1) * width))


@contextmanager
def progress(label: str, total: int, *, at_once: bool = True) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, on a terminal only, and yield a function to call with each amount of work done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with ExitStack() as shown:
        done, drawn = 0, 0.0 if at_once else time.monotonic() + _QUICK
        draw = _show_bar(shown, label, total) if at_once else None

        def advance(amount: int) -> None:
            nonlocal done, drawn, draw
            done += amount
            if time.monotonic() - drawn > 0.1:
                draw = draw or _show_bar(shown, label, total)
                draw(done)
                drawn = time.monotonic()

        yield advance


progress_if_slow = partial(progress, at_once=False)


def _show_bar(shown: ExitStack, label: str, total: int) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import Progress

    sys.stdout.flush()
    # No refresh thread, since `compact` forks.
    display = Progress(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    task = shown.enter_context(display).add_task(label, total=max(total, 1))
    return lambda done: display.update(task, completed=done, refresh=True)


class DeclinedError(RolloutdError):
    """The user has answered no."""


def confirm() -> None:
    sys.stdout.flush()
    with suppress(click.Abort):
        if click.confirm("Go ahead?", err=True):
            return
        raise DeclinedError("Nothing was changed.")
    raise RolloutdError("Nothing was changed.")


def require_consent(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on, so nothing was changed. Add --yes to go ahead.")
    confirm()


def exit_for(failed: int, done: int) -> None:
    if failed:
        click.get_current_context().exit(EXIT_PARTIAL if done else EXIT_FAILED)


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
    """Print a table, which on a narrow terminal loses its `optional` columns, in that order.

    Then the widest columns are cut, but never a session's name, so that it can be pasted. A table that
    `is_long` gets a screenful of rows.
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
    """Return the number of cells that a text with no control characters takes."""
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
    """Return the line cut to the terminal's width."""
    return _cell(printable(line), shutil.get_terminal_size().columns - 1, False, True).rstrip()


def short_ids(ids: Sequence[str]) -> list[str]:
    """Shorten each session id to a distinctive part, which commands show and accept in its place."""
    choices: list[list[str]] = []
    for name in ids:
        match = _UUID.fullmatch(name)
        if branch := re.search(r"\.import-conflict-(\w{12})$", name):
            choices.append([branch[1]])
        elif match is None or "/" in name:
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
    """Return a name for each of these sessions, given by path and id, that a later command will take.

    Unless `are_all` says that these are all the watched sessions, an id may be unknown to that command, or be
    another session's too.
    """
    watches = () if are_all else config().watches

    @cache
    def is_watched(folder: Path) -> bool:
        return any(each.reaches(folder) for each in watches)

    return [
        name if are_all or (_UUID.fullmatch(whole) and is_watched(path.parent)) else quoted(path)
        for name, (path, whole) in zip(short_ids([name for _, name in sessions]), sessions, strict=True)
    ]


class _ToPager(io.TextIOWrapper):
    """A pipe that counts as a terminal, since the pager shows it on one."""

    def isatty(self) -> bool:
        return True


@contextmanager
def paged() -> Iterator[None]:
    """Send standard output through the user's pager meanwhile, if it would go to a terminal."""
    import shutil  # It brings three compressors, which slow every start.
    import subprocess

    command = os.environ.get("PAGER", "less" if shutil.which("less") else "")
    if not (command and sys.stdout.isatty() and sys.stdin.isatty()):
        yield
        return
    sys.stdout.flush()
    with subprocess.Popen(
        command, shell=True, stdin=subprocess.PIPE, env={"LESS": "FRX"} | os.environ
    ) as pager:
        assert pager.stdin
        interrupted = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the pager's to handle.
        try:
            with (
                suppress(BrokenPipeError),
                _ToPager(pager.stdin, sys.stdout.encoding) as pipe,
                redirect_stdout(pipe),
            ):
                yield
            pager.wait()
        finally:
            signal.signal(signal.SIGINT, interrupted)
