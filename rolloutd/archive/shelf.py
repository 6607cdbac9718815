"""Where a reader keeps the bases that do not fit in its memory: a temporary file with no name.

It is only a short cut. What it lacks is folded from the archive, and what it gives is checked like the rest.
"""

import os
from collections.abc import Container
from contextlib import suppress
from itertools import count
from typing import IO

from rolloutd.archive.record import MAX_SIZE


class Shelf:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[int, tuple[int, int]] = {}  # each record's slot and size
        self.is_wanted = False  # until a base has once been missed, nothing is written

    def put(self, number: int, data: bytes, still_needed: Container[int]) -> None:
        if not self.is_wanted:
            return
        import tempfile

        self._places = {each: place for each, place in self._places.items() if each in still_needed}
        taken = {slot for slot, _ in self._places.values()}
        slot = next(each for each in count() if each not in taken)
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, slot * MAX_SIZE) == len(data):
                self._places[number] = slot, len(data)

    def get(self, number: int) -> bytes | None:
        self.is_wanted = True
        if self._file is None or number not in self._places:
            return None
        slot, size = self._places[number]
        return os.pread(self._file.fileno(), size, slot * MAX_SIZE)

    def close(self) -> None:
        if self._file:
            self._file.close()
