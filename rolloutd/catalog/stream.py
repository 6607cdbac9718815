"""Implements the public Python API, which gives a log's history as an ordinary binary file object."""

import io
import os
from pathlib import Path
from typing import Any

from rolloutd.catalog.paths import log_at
from rolloutd.log.reading.access import RandomAccess
from rolloutd.log.reading.reader import History
from rolloutd.platform.process import reuse_large_buffers
from rolloutd.stores import source_of


class HistoryIO(io.RawIOBase):
    """A read-only, seekable raw stream over a log's history. Offset 0 is the first byte still kept."""

    def __init__(self, history: History) -> None:
        self.name = str(history.view.names.source)
        self._history = history
        self._first, self._position = history.first.size, 0
        self._access = RandomAccess(history)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._access.read(self._first + self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = b"".join(self._history.chunks(self._first + self._position))
        self.seek(len(data), os.SEEK_CUR)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self._history.view.damage:
            raise self._history.view.damage_error()
        target = offset + (0, self._position, self._history.size - self._first)[whence]
        if target < 0:
            raise ValueError(f"negative seek position {target}")
        self._position = target
        return target

    def close(self) -> None:
        self._history.close()
        super().close()


def open_history(path: str | os.PathLike[str]) -> io.BufferedReader:
    """Open the history of the log or archive at this path as a buffered, read-only binary file."""
    reuse_large_buffers()
    return io.BufferedReader(HistoryIO(log_at(source_of(Path(path))).history()), 1 << 20)


def read_line(path: str | os.PathLike[str], number: int) -> bytes:
    """Return one line of the history of the log or archive at this path.

    Lines count from 1, and -1 is the last. Raise IndexError if there is no such line.
    """
    with log_at(source_of(Path(path))).history() as history:
        if number < 0:
            line = b"".join(
                history.chunks(history.offset_of_last(-number), history.offset_of_last(-number - 1))
            )
        else:
            line = b"".join(history.line_range(number, number)) if number else b""
    if not line:
        raise IndexError(f"{path} has no line {number}; lines count from 1, and -1 is the last")
    return line
