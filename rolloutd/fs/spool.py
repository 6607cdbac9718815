"""A store of byte strings that spills from memory into a scratch file."""

from pathlib import Path
from typing import Self

from rolloutd.fs import disk
from rolloutd.fs.scratch import Scratch

_IN_MEMORY = 8 << 20


class FileSpool:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: Scratch | None = None
        self._ends = [0]
        self._unwritten = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.discard()

    def put(self, data: bytes) -> int:
        self._unwritten += data
        self._ends.append(self._ends[-1] + len(data))
        if len(self._unwritten) > (disk.CHUNK if self._file else _IN_MEMORY):
            self._file = self._file or Scratch(self._path)
            self._file.append(self._unwritten)
            self._unwritten = bytearray()
        return len(self._ends) - 2

    def get(self, key: int) -> bytes:
        start, written = self._ends[key], self._file.length if self._file else 0
        if self._file and start < written:
            return self._file.read(start, self.size(key))
        return bytes(memoryview(self._unwritten)[start - written : self._ends[key + 1] - written])

    def size(self, key: int) -> int:
        return self._ends[key + 1] - self._ends[key]
