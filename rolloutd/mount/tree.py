"""Works out which folder or session a path in the mount stands for.

An agent's usual folder appears as it lies in the agent's home, under the profile's name, so that a tool can
be pointed at it with the variable that it already has. Any other watch appears under its folder's name.
"""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rolloutd import stores
from rolloutd.catalog.folders import belongs_to, covers, is_followed
from rolloutd.catalog.paths import is_own_file
from rolloutd.watch import Watch

ROOT = PurePosixPath("/")


class Place(NamedTuple):
    """The real path that a path in the mount stands for, with the watch that covers it."""

    watch: Watch
    path: Path  # the real one

    @property
    def is_folder(self) -> bool:
        if self.path == self.watch.path:
            return True
        is_real = not os.path.islink(self.path) or is_followed(self.watch, self.path)
        reached = self.watch.recursive and is_real and stores.is_folder(self.path)
        return reached and belongs_to(self.watch, self.path)

    @property
    def may_be_session(self) -> bool:
        """Return whether the path could be a session's log, or a file of it such as a tool result."""
        name = self.path.name
        is_log = self.watch.matches(name) and self.watch.profile.keeps(self.path.parent, name)
        return not is_own_file(self.path) and (is_log or covers(self.watch, self.path))

    def names(self) -> list[str]:
        """Return the sorted names of the subfolders and logs that the mount shows in this folder."""
        listing = stores.list_folder(self.path)
        folders = [
            name
            for name in {*listing.subfolders, *listing.links}
            if Place(self.watch, self.path / name).is_folder
        ]
        logs = (name for name in listing.logs if Place(self.watch, self.path / name).may_be_session)
        return sorted({*folders, *logs})


class Tree:
    """The layout of the mount, which gives each watch a folder of its own."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self.roots: dict[PurePosixPath, Watch] = {}
        for watch in sorted(watches, key=lambda each: not _is_usual(each)):
            profile = watch.profile
            wanted = f"/{profile.name}/{profile.folder if _is_usual(watch) else watch.path.name or 'root'}"
            choices = (PurePosixPath(f"{wanted}-{number}" if number > 1 else wanted) for number in count(1))
            self.roots[
                next(each for each in choices if not self.leading_to_watches(each) and each not in self.roots)
            ] = watch

    def leading_to_watches(self, folder: PurePosixPath) -> list[str]:
        """Return the entries of a folder that exists only in the mount, on the way to the watches."""
        return sorted({root.parts[len(folder.parts)] for root in self.roots if folder in root.parents})

    def place(self, path: PurePosixPath) -> Place | None:
        """Return the real place that a path in the mount stands for, or None if it lies in no watch."""
        for root, watch in self.roots.items():
            if path.parts[: len(root.parts)] == root.parts:
                return Place(watch, watch.path.joinpath(*path.parts[len(root.parts) :]))
        return None


def _is_usual(watch: Watch) -> bool:
    return watch.path == watch.profile.default_folder()
