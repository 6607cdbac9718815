"""How long work reports progress, and lets itself be interrupted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from rolloutd import clock

Heartbeat = Callable[[int], None]
"""Called often during long work, with the bytes read since the last call. It may raise to stop the work."""
Progress = Callable[[str, int], AbstractContextManager[Heartbeat]]
"""Given a label and the bytes to read in all, it gives the heartbeat for that work."""


def no_heartbeat(_: int) -> None:
    return None


def beating(chunks: Iterable[bytes], heartbeat: Heartbeat, *, counted: bool = False) -> Iterator[bytes]:
    for chunk in chunks:
        heartbeat(len(chunk) if counted else 0)
        yield chunk


def pause(seconds: float, heartbeat: Heartbeat) -> None:
    deadline = clock.monotonic() + seconds
    while (left := deadline - clock.monotonic()) > 0:
        clock.sleep(min(left + 0.001, 0.1))
        heartbeat(0)
