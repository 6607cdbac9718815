"""Follows a history as it grows, across rotations and the agent's own resets."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from rolloutd import clock
from rolloutd.errors import BusyError, NotFoundError
from rolloutd.fs import disk
from rolloutd.history.identity import EDGE
from rolloutd.history.log import Log
from rolloutd.history.reader import History

_INTERVAL = 0.2


def follow(log: Log, count: int, on_reset: Callable[[], None]) -> Iterator[bytes]:
    """The last `count` lines, and then whatever comes. It never ends."""
    with log.history() as history:
        offset = history.offset_of_last(count)
        given = b"".join(history.chunks(max(0, offset - EDGE), offset))
    seen = None
    while True:
        stamps = list(map(disk.stamp, log.main_files()))
        if stamps != seen:
            with suppress(BusyError, NotFoundError), log.history() as history:
                # Lines that were shown but never archived drop out of the history when the agent resets.
                if b"".join(history.chunks(offset - len(given), offset)) != given:
                    on_reset()
                    offset = history.generation_start
                    given = b"".join(history.chunks(max(0, offset - EDGE), offset))
                for chunk in history.chunks(offset, _settled_until(history)):
                    offset, given = offset + len(chunk), (given + chunk[-EDGE:])[-EDGE:]
                    yield chunk
                seen = None if history.view.displaced else stamps
        clock.sleep(_INTERVAL)


def _settled_until(history: History) -> int:
    """A diverted writer's next lines go before whatever the source has gained, until that is archived."""
    swap = history.state.swap
    return history.state.end.size + history.tails[0].size if swap and swap.diverted else history.size
