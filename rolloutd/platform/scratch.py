"""Scratch files, in which a new file is built so that its real name never shows half of it."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Self

import xxhash

from rolloutd.errors import RefusedError, about
from rolloutd.platform import disk
from rolloutd.platform.disk import CHUNK, File

_IN_MEMORY = 8 << 20


class Scratch(File):
    """A file under construction. It is deleted at the end of its `with`, unless `publish` has moved it."""

    def __init__(self, path: Path) -> None:
        disk.unlink(path)  # what a crash left under a scratch name was never anyone's only copy
        super().__init__(path, disk.create(path).fd)
        self.length, self._hasher = 0, xxhash.xxh3_64()

    def __exit__(self, *_: object) -> None:
        self.discard()

    def discard(self) -> None:
        self.close()
        disk.unlink(self.path)

    def extend(self, pieces: Iterable[bytes]) -> None:
        batch: list[bytes] = []
        size = 0
        for piece in pieces:
            batch.append(piece)
            size += len(piece)
            if size >= CHUNK:
                self.append(b"".join(batch))
                batch, size = [], 0
        if size:
            self.append(b"".join(batch))

    def append(self, data: bytes | bytearray) -> None:
        self.write(self.length, data)
        self.length += len(data)
        self._hasher.update(data)

    @property
    def sum(self) -> int:
        """Return the hash of all that was appended."""
        return self._hasher.intdigest()

    def read_back(self) -> None:
        """Sync the file and read it from the disk. Raise RefusedError unless it is just what was appended."""
        self.sync()
        self.forget()
        found = xxhash.xxh3_64()
        for chunk in self.chunks(0, self.size()):
            found.update(chunk)
        if found.intdigest() != self.sum:
            raise RefusedError(
                f"{self.path.parent}: a new file read back differently, so it was not used. "
                "Try again, or check the disk."
            )

    def publish(self, path: Path, *, replace: bool = False) -> None:
        """Give the file its real name, durably and all at once."""
        self.sync()
        (disk.rename if replace else disk.rename_new)(self.path, path)
        disk.sync_folder(path.parent)


def scratch_beside(path: Path) -> Path:
    """Return the scratch name for whatever will become, or belongs with, `path`."""
    return path.with_name(f".rolloutd-{xxhash.xxh3_64_hexdigest(os.fsencode(path.name))}.new")


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    with about(path), Scratch(scratch_beside(path)) as scratch:
        scratch.extend(pieces)
        scratch.read_back()
        scratch.publish(path, replace=True)


class FileSpool:
    """Stores byte strings to be fetched by key, in memory at first and then in a scratch file."""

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
        """Store the bytes, and return the key by which to get them back."""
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


class MemoryFile(File):
    """Bytes in memory that are read like a file. Its status is that of the file that they came from."""

    def __init__(self, path: Path, status: os.stat_result, load: Callable[[], bytes] = bytes) -> None:
        """Describe the file, whose bytes `load` gives when they are first needed."""
        super().__init__(path, -1)
        self._status, self._load = status, load

    @cached_property
    def data(self) -> bytes:
        return self._load()

    def stat(self) -> os.stat_result:
        return self._status

    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]

    def forget(self) -> None:
        """Do nothing, since bytes in memory have no page cache to drop."""
