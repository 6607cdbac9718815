"""Reads a history at any offset. The last few records stay at hand, so small steps either way cost little."""

from collections import deque
from collections.abc import Iterator

from rolloutd.errors import BusyError
from rolloutd.history.reader import History

_KEPT = 3
_WORTH_READING_ON = 8 << 20  # bytes, rather than rebuilding a record from its chain


class RandomAccess:
    def __init__(self, history: History) -> None:
        self.history = history
        self._kept: deque[tuple[int, bytes]] = deque(maxlen=_KEPT)
        self._stream: Iterator[tuple[int, bytes]] | None = None
        self._reached = 0

    @property
    def memory(self) -> int:
        """About how much it holds, with the lines that its stream may still copy from."""
        sizes = [len(data) for _, data in self._kept]
        return self.history.memory + sum(sizes) + max(sizes, default=0)

    def keep_only_the_last(self) -> None:
        """That is enough for reading forwards."""
        while len(self._kept) > 1:
            self._kept.popleft()

    def read(self, offset: int, size: int) -> memoryview:
        """It may give less than there is, but nothing only at the end."""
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
