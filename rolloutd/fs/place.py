"""Whether one folder lies in another, however either is spelled."""

import os
from contextlib import suppress
from pathlib import Path


class Place:
    """Compared by device and inode, since case, Unicode form and mounts all give a folder other names."""

    def __init__(self, folder: Path) -> None:
        real = Path(os.path.realpath(folder))
        self.spellings = {Path(os.path.abspath(folder)), real}
        self._exists = os.path.exists(real)
        above = {each for spelling in self.spellings for each in (spelling, *spelling.parents)}
        self._within = set(filter(None, map(_identity, above)))

    def lies_in(self, root: Path) -> bool:
        if identity := _identity(root):
            return identity in self._within
        return not self._exists and any(
            each.is_relative_to(os.path.realpath(root)) for each in self.spellings
        )


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None
