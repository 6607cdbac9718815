"""Defines what an agent's module must provide to shrink its logs to smaller ("lean") versions."""

from collections.abc import Iterator
from typing import Protocol

MARK_KEY, MARK_VALUE = "rolloutd", "lean"  # Written out as JSON, they are `jsonline.LEAN_MARK`.


class Spool(Protocol):
    """Holds the bytes of a log that is being shrunk, so that memory does not grow with them.

    `get` returns the bytes that were stored under a key, and `size` returns their length.
    """

    def put(self, data: bytes) -> int:
        """Store these bytes, and return the key with which to get them back."""

    def get(self, key: int) -> bytes: ...

    def size(self, key: int) -> int: ...


class LeanForm(Protocol):
    """Makes a log's shrunk ("lean") version from the previous one's lines followed by new ones.

    It opens no files. Once it has been given all the lines, `finish` yields the lean file in pieces.
    """

    def add(self, line: bytes) -> None:
        """Take the log's next whole line."""

    def keep(self, piece: bytes) -> None:
        """Take bytes that must stay as they are: an unfinished line, or part of an over-long one."""

    def finish(self) -> Iterator[bytes]: ...
