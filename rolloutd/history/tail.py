"""The part of a log that is not archived yet, as it stood at one moment."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rolloutd.errors import BusyError
from rolloutd.fs.disk import CHUNK, File
from rolloutd.history.identity import Edges

TAIL_CHUNK = 4 * CHUNK


class Tail(NamedTuple):
    file: File
    start: int
    stop: int
    edges: Edges
    continues: bool
    read_later: Callable[["Tail", int, int], bytes | None]  # from the archive, if that has changed since

    @property
    def size(self) -> int:
        return self.stop - self.start

    def chunks(self, skip: int = 0) -> Iterator[bytes]:
        at = self.start + skip
        while at < self.stop:
            chunk = self.read(at, min(TAIL_CHUNK, self.stop - at))
            at += len(chunk)
            yield chunk

    def read(self, at: int, size: int) -> bytes:
        chunk = self.file.read(at, size)
        intact = len(chunk) == size and Edges.read(self.file, self.stop) == self.edges
        # Zeros may be a hole that was punched after these bytes were archived.
        if (not intact or 0 in chunk) and (archived := self.read_later(self, at, size)):
            return archived
        if not intact:
            raise self.overwritten()
        return chunk

    def overwritten(self) -> BusyError:
        return BusyError(f"{self.file.path}: it was overwritten while being read. Try again.")
