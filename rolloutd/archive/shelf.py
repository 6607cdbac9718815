"""Where a reader keeps the bases that do not fit in its memory: a temporary file with no name.

It is only a short cut. What it lacks is folded from the archive, and what it gives is checked like the rest.
"""

import os
from contextlib import suppress
from typing import IO

_SIZE = 256 << 20  # after which it starts again, over the oldest
_LEFT_FREE = 1 << 30


class Shelf:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[int, tuple[int, int]] = {}  # each record's start and size, oldest first
        self._written = 0
        self._is_wanted = False  # until a base has once been missed, nothing is written

    def put(self, number: int, data: bytes) -> None:
        if not self._is_wanted or number in self._places:
            return
        import tempfile

        if self._written % _SIZE + len(data) > _SIZE:
            self._written += -self._written % _SIZE
        start, self._written = self._written, self._written + len(data)
        while self._places and self._places[oldest := next(iter(self._places))][0] < self._written - _SIZE:
            del self._places[oldest]
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            disk = os.fstatvfs(self._file.fileno())
            has_room = disk.f_bavail * disk.f_frsize > _LEFT_FREE
            if has_room and os.pwrite(self._file.fileno(), data, start % _SIZE) == len(data):
                self._places[number] = start, len(data)

    def get(self, number: int) -> bytes | None:
        self._is_wanted = True
        if self._file is None or number not in self._places:
            return None
        start, size = self._places[number]
        return os.pread(self._file.fileno(), size, start % _SIZE)

    def close(self) -> None:
        if self._file:
            self._file.close()
