"""Which archive in a folder belongs to which log, after logs were renamed.

An archive follows its log to a new name. If another file has taken the old name, as when a logger rolls
its files, it does so only to a name that has the same extension and fits its agent's pattern: any other would
take it out of the watch.
"""

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock
from rolloutd.archive.state import State
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.fs.lock import LOCK_NAME
from rolloutd.history.authors import recorded_author
from rolloutd.history.identity import CONVINCING, continuation, is_tagged_for, says_it_is_lean
from rolloutd.history.listing import Listing, read_listing
from rolloutd.history.names import ARCHIVE, Names, stem_for
from rolloutd.history.view import View
from rolloutd.stores.beside.folders import ArchiveFolders, archive_folders_of


class _LeftBehind(NamedTuple):
    """An archive whose log is no longer under its name."""

    names: Names
    state: State


class Siblings:
    def __init__(self, folder: Path, listing: Listing | None = None) -> None:
        self._folder, self.given = folder, listing

    @cached_property
    def _listing(self) -> Listing:
        return self.given or read_listing(self._folder, *archive_folders_of(self._folder))

    def _names_of(self, name: str) -> Names:
        return ArchiveFolders(self._listing.archive_folder, self._listing.other_folders).names_for(
            self._folder / name
        )

    @cached_property
    def _left_behind(self) -> list[_LeftBehind]:
        names = (self._names_of(name) for name in self._listing.archived if self._may_have_left(name))
        return [found for each in names if (found := _if_left_behind(each))]

    def _may_have_left(self, name: str) -> bool:
        """Cheaply: it is missing, or has changed since its archive last did."""
        source = disk.lstat(f"{self._folder}/{name}")
        archive = disk.lstat(f"{self._listing.archive_folder}/{stem_for(name)}{ARCHIVE}")
        return source is None or archive is None or source.st_ctime_ns >= archive.st_mtime_ns

    def predecessor_of(self, source: File) -> Names | None:
        stamp = source.stamp()
        likely = [
            (each.state.mtime_ns == stamp.mtime_ns, each.names)
            for each in self._left_behind
            if each.state.source.offset <= stamp.size
            and _has_moved_to(each, source, stamp)
            and not self._is_copy(source, each)
        ]
        best = [names for same_time, names in likely if same_time] or [names for _, names in likely]
        return best[0] if len(best) == 1 else None

    def _is_copy(self, source: File, left_behind: _LeftBehind) -> bool:
        """Of the renamed log, which is here too. Deleting the copy must not delete that one's history."""
        if _recognises(left_behind.state, source, source.stamp()):
            return False
        for name in self._listing.logs - self._listing.archived:
            with suppress(OSError, RolloutdError):
                if name.endswith(source.path.suffix) and (file := disk.open_file(self._folder / name)):
                    with file:
                        stamp = file.stamp()
                        is_known = stamp.size >= source.size() and _recognises(left_behind.state, file, stamp)
                        if is_known and _has_moved_to(left_behind, file, stamp):
                            return True
        return False

    def successor_of(self, names: Names) -> Names | None:
        now = Siblings(self._folder)  # an older listing may be from before the rename
        for name in sorted(now._listing.logs - now._listing.archived):
            with suppress(OSError, RolloutdError):
                if file := disk.open_file(self._folder / name):
                    with file:
                        if (
                            not disk.why_not_ours(file.stat())
                            and (old := now.predecessor_of(file))
                            and old.source == names.source
                        ):
                            return names.of(file.path)
        return None


def _if_left_behind(names: Names) -> _LeftBehind | None:
    with suppress(OSError, RolloutdError), View(names) as view:
        if view.state.source.offset and not continuation(view.source, view.state.source):
            return _LeftBehind(names, view.state)
    return None


def _recognises(state: State, file: File, stamp: disk.Stamp) -> bool:
    """By what a rename keeps and a plain copy does not."""
    return state.mtime_ns == stamp.mtime_ns or is_tagged_for(file, state.source)


def _has_moved_to(left_behind: _LeftBehind, file: File, stamp: disk.Stamp) -> bool:
    names, cursor = left_behind.names, left_behind.state.source
    recognised = _recognises(left_behind.state, file, stamp)
    if not ((recognised or cursor.offset >= CONVINCING) and continuation(file, cursor)):
        return False
    if os.path.lexists(names.source):
        # A mere copy, made before the agent started the log anew, must not take the history away.
        mere_copy = not recognised and stamp.size == cursor.offset
        profile = recorded_author(left_behind.state)
        fits = profile.name == "generic" or fnmatchcase(file.path.name, profile.pattern)
        if mere_copy or not fits or file.path.suffix != names.source.suffix:
            return False
    return _if_left_behind(names) is not None


def siblings_of(names: Names) -> Siblings | None:
    """For reading a single log, where a listing of its whole folder would be most of the work."""
    if os.path.lexists(names.archive):
        return Siblings(names.folder)  # which lists nothing unless the log was replaced
    locks = (each.archive_folder / LOCK_NAME for each in names.in_every_folder())
    if not any(map(os.path.lexists, locks)) and not _is_lean(names.source):
        return None  # rolloutd has never archived anything here
    changed = max(
        os.stat(disk.nearest_existing(each)).st_mtime_ns for each in (names.folder, names.archive_folder)
    )
    may_change_unseen = abs(clock.now() - changed / 1e9) < 2  # timestamps tick coarsely
    return Siblings(names.folder) if may_change_unseen else _as_of(names.folder, changed)


@lru_cache(4)
def _as_of(folder: Path, _mtime_ns: int) -> Siblings:
    return Siblings(folder)


def _is_lean(path: Path) -> bool:
    if file := disk.open_file(path):
        with file:
            return says_it_is_lean(file)
    return False
