"""Reads a history at any offset, or follows it as it grows."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from rolloutd import clock
from rolloutd.errors import BusyError, NotFoundError
from rolloutd.log.reading.identity import EDGE
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.platform import disk

_KEPT = 3
# Reading on through up to so many bytes is preferred to rebuilding a record from its chain.
_WORTH_READING_ON = 8 << 20
_INTERVAL = 0.2


class RandomAccess:
    """Reads a history at any offset. It caches the last few chunks, so that reading forwards is cheap."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._kept: deque[tuple[int, bytes]] = deque(maxlen=_KEPT)
        self._stream: Iterator[tuple[int, bytes]] | None = None
        self._reached = 0

    @property
    def memory(self) -> int:
        """Estimate the bytes of memory in use, including the lines that decoding may still copy from."""
        sizes = [len(data) for _, data in self._kept]
        return self.history.memory + sum(sizes) + max(sizes, default=0)

    def keep_only_the_last(self) -> None:
        """Drop every cached chunk except the latest, which is enough for reading forwards."""
        while len(self._kept) > 1:
            self._kept.popleft()

    def read(self, offset: int, size: int) -> memoryview:
        """Return up to `size` bytes of the history, starting at `offset`.

        The result may be shorter than what is available, but it is empty only at the end of the history.
        """
        for start, data in self._kept:
            if start <= offset < start + len(data):
                return memoryview(data)[offset - start : offset - start + size]
        # After an error the next read must fail too, not look like the end of the file.
        stream, self._stream = self._stream, None
        if stream is None or not self._reached <= offset < self._reached + _WORTH_READING_ON:
            stream = self.history.chunks_with_offsets(offset)
        for start, data in stream:
            if offset < start:
                raise BusyError(f"{self.history.view.names.source}: those lines were trimmed meanwhile.")
            if offset < start + len(data):
                self._stream, self._reached = stream, start + len(data)
                self._kept.append((start, data))
                return self.read(offset, size)
        return memoryview(b"")


def follow(log: Log, count: int, on_reset: Callable[[], None]) -> Iterator[bytes]:
    """Yield the log's last `count` lines, and then whatever is added to it, without ever ending.

    If the agent overwrites lines that were already yielded, call `on_reset` and go on from the start of the
    new generation.
    """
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
    """Return the offset up to which the order of the history's bytes is final.

    A rotation may leave a writer in the old file that it swapped out. That writer's next lines go before
    whatever the new file has gained, until that is archived.
    """
    swap = history.state.swap
    return history.state.end.size + history.tails[0].size if swap and swap.diverted else history.size
