"""Defines the callbacks through which long work reports progress and lets itself be interrupted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from rolloutd import clock

Heartbeat = Callable[[int], None]
"""Long work calls this often, with the bytes read since the last call. It may raise to stop the work."""
Progress = Callable[[str, int], AbstractContextManager[Heartbeat]]
"""This takes a label and the total bytes to read, and returns a context that gives the work's heartbeat."""


def no_heartbeat(_: int) -> None:
    return None


def no_progress(_label: str, _total: int) -> AbstractContextManager[Heartbeat]:
    return nullcontext(no_heartbeat)


def beating(chunks: Iterable[bytes], heartbeat: Heartbeat, *, counted: bool = False) -> Iterator[bytes]:
    """Yield the chunks, and call the heartbeat before each. Their sizes are reported only if `counted`."""
    for chunk in chunks:
        heartbeat(len(chunk) if counted else 0)
        yield chunk


def pause(seconds: float, heartbeat: Heartbeat) -> None:
    """Sleep for this long, and call the heartbeat about ten times a second meanwhile."""
    deadline = clock.monotonic() + seconds
    while (left := deadline - clock.monotonic()) > 0:
        clock.sleep(min(left + 0.001, 0.1))
        heartbeat(0)
