"""Whether one folder lies in another, whichever paths lead to them."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path


class Place:
    """Compared by device and inode, since case, Unicode form and mounts all give a folder other names."""

    def __init__(self, folder: Path) -> None:
        real = os.path.realpath(folder)
        self.paths = {os.path.abspath(folder), real}
        self._exists = os.path.exists(real)

    @cached_property
    def _within(self) -> set[tuple[int, int]]:
        above = {each[:at] or "/" for each in self.paths for at in _ends_of_names(each)}
        return set(filter(None, map(_identity, above)))

    def lies_in(self, root: str | Path) -> bool:
        if identity := _identity(root):
            return identity in self._within
        return not self._exists and any(
            Path(each).is_relative_to(os.path.realpath(root)) for each in self.paths
        )


def _ends_of_names(path: str) -> list[int]:
    return [*(at for at, character in enumerate(path) if character == "/"), len(path)]


def _identity(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None
