"""What an agent's module must provide to shrink its logs to lean files."""

from collections.abc import Iterator
from typing import Protocol

MARK_KEY, MARK_VALUE = "rolloutd", "lean"  # written out, they are `jsonline.LEAN_MARK`


class Spool(Protocol):
    """Holds a lean form's bytes, so that memory does not grow with them."""

    def put(self, data: bytes) -> int:
        """Returns the key to get them by."""

    def get(self, key: int) -> bytes: ...

    def size(self, key: int) -> int: ...


class LeanForm(Protocol):
    """Makes a lean file from an earlier lean file's lines followed by new ones. It opens no files."""

    def add(self, line: bytes) -> None:
        """Take a whole line."""

    def keep(self, piece: bytes) -> None:
        """Take bytes that must stay as they are: an unfinished line, or part of an over-long one."""

    def finish(self) -> Iterator[bytes]: ...
