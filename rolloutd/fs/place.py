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
        if self._exists:
            return False
        # Neither exists yet, so names decide. A root that is no link keeps its last name when resolved.
        name = os.path.basename(os.path.abspath(root))
        if not os.path.islink(root) and not any(name in each for each in self.paths):
            return False
        real_root = os.path.realpath(root)
        return any(Path(each).is_relative_to(real_root) for each in self.paths)


def _ends_of_names(path: str) -> list[int]:
    return [*(at for at, character in enumerate(path) if character == "/"), len(path)]


def _identity(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None
