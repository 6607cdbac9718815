"""All that reaches the terminal goes through here, so that none of it can be a control sequence."""

import codecs
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TextIO, TypeVar

import click

from rolloutd.errors import EXIT_FAILED, EXIT_PARTIAL, RolloutdError, UsageError
from rolloutd.text import printable, printable_lines, to_json

_Item = TypeVar("_Item")
_QUICK = 0.2  # seconds, within which work needs no bar
_AROUND_A_LIST = 10  # lines of headings, summary and prompt


def room_for_lines() -> int | None:
    """None into a pipe or a file, and where the user has asked for everything."""
    if not sys.stdout.isatty() or click.get_current_context().meta.get("rolloutd.show_all"):
        return None
    import shutil  # it brings three compressors, which slow every start

    return max(5, shutil.get_terminal_size().lines - _AROUND_A_LIST)


def say_how_many_more(count: int) -> None:
    if count > 0:
        say(f"… and {count:,} more. --show-all prints every one.", dim=True)


def screenful(items: Sequence[_Item]) -> Iterator[_Item]:
    """As many as fit. Once they are used up, it says how many are left."""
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
    """Broken between words, on a terminal."""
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
    """Exactly as they are into a pipe or a file. On a terminal, control characters are escaped."""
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
    """Gives a function to call with each amount of work done. The bar shows on a terminal only."""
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
