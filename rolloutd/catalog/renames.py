"""Works out which archive in a folder belongs to which log, after logs have been renamed.

An archive follows its log to a new name. If another file has taken the old name, as when a logger rolls
its files, it does so only to a name that has the same extension and fits its agent's pattern: any other would
take it out of the watch.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.names import ARCHIVE, NOTHING_STORED, Names, stem_for
from rolloutd.archive.state import State
from rolloutd.errors import RolloutdError
from rolloutd.log.reading.identity import CONVINCING, continuation, is_tagged_for, says_it_is_lean
from rolloutd.log.reading.listing import Listing, read_listing
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import recorded_author
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.policy.facts import Continuity
from rolloutd.stores import ArchiveFolders, archive_folders_of


class _LeftBehind(NamedTuple):
    """An archive whose log is no longer under its name."""

    names: Names
    state: State


class Renames:
    """Finds which archive belongs to which log in one folder. It lists that folder only if it has to."""

    def __init__(self, folder: Path, listing: Listing | None = None, suspect: str = "") -> None:
        """Make a finder for this folder, which uses `listing` if one is given.

        The archive of the log named `suspect` is examined whatever its date says.
        """
        self._folder, self._given, self._suspect = folder, listing, suspect

    @cached_property
    def _listing(self) -> Listing:
        return self._given or read_listing(self._folder, *archive_folders_of(self._folder))

    def _names_of(self, name: str) -> Names:
        return ArchiveFolders(self._listing.archive_folder, self._listing.other_folders).names_for(
            self._folder / name
        )

    @cached_property
    def _left_behind(self) -> list[_LeftBehind]:
        names = (self._names_of(name) for name in self._listing.archived if self._may_have_left(name))
        return [found for each in names if (found := _if_left_behind(each))]

    def _may_have_left(self, name: str) -> bool:
        """Return whether a log is missing or newer than its archive. That takes no opening of either."""
        if name == self._suspect:
            return True
        source = disk.lstat(f"{self._folder}/{name}")
        archive = disk.lstat(f"{self._listing.archive_folder}/{stem_for(name)}{ARCHIVE}")
        return source is None or archive is None or source.st_ctime_ns >= _written(archive)

    def names_for(self, view: View) -> Names:
        """Return the paths of this log's archive and related files, allowing for a rename of the log."""
        names, source = view.names, view.source
        if source and view.archive is None:
            old = self._earlier_names_of(source)
            if old is None and says_it_is_lean(source):  # It had an archive, so our listing may be too old.
                old = Renames(self._folder)._earlier_names_of(source)
            if old:
                return Names(names.source, old.archive_folder, old.other_folders, old.source.name)
        if source and not continuation(source, view.state.source) and self.heirs_of(names):
            return replace(names, stored_as=NOTHING_STORED)
        return names

    def may_have_changed_hands(self, name: str) -> bool:
        """Return whether a rename may have changed which archive belongs to the log with this name.

        False means that the log certainly has its own archive, or that it has none and no archive in the
        folder has lost its log.
        """
        return self._may_have_left(name) if name in self._listing.archived else bool(self._left_behind)

    def new_names(self, candidates: Iterable[str]) -> dict[str, str]:
        """Return a map from old to new name for each of these logs whose archive is yet to follow it."""
        found: dict[str, str] = {}
        for name in sorted(set(candidates) - self._listing.archived, reverse=True):
            with suppress(OSError, RolloutdError):
                if self._left_behind and (file := disk.open_file(self._folder / name)):
                    with file:
                        found |= {old.source.name: name} if (old := self._earlier_names_of(file)) else {}
        return found

    def _earlier_names_of(self, source: File) -> Names | None:
        """Return the paths of the archive that this file had before a rename, if exactly one fits.

        The file has no archive under its own name.
        """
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
        """Return whether this file is a plain copy of the renamed log, which is in the folder too."""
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

    def afresh(self, suspect: str) -> "Renames":
        """Return a new `Renames` for the same folder, which lists it again.

        It examines the archive of the log named `suspect` whatever its date says.
        """
        return Renames(self._folder, suspect=suspect)

    def heirs_of(self, names: Names) -> list[Path]:
        """Return the files that this archive's log was renamed to: they continue it, and have no archive."""
        now = self.afresh(names.source.name)  # An older listing may predate the rename.
        paths = (self._folder / name for name in sorted(now._listing.logs))
        return [
            path
            for path in paths
            if now.new_names([path.name]).keys() == {names.source.name}
            and (status := disk.lstat(path))
            and not disk.why_not_ours(status)
        ]


def _if_left_behind(names: Names) -> _LeftBehind | None:
    """Return the archive with these names if its log is gone or no longer continues it, or else None."""
    with suppress(OSError, RolloutdError), View(names) as view:
        if view.state.source.offset and not continuation(view.source, view.state.source):
            return _LeftBehind(names, view.state)
    return None


def _written(status: os.stat_result) -> int:
    """Return a time, in nanoseconds, that is no later than a file's last write.

    The mtime can be later if it was set, and so can the ctime, so the earlier of the two is taken.
    """
    return min(status.st_mtime_ns, status.st_ctime_ns)


def _recognises(state: State, file: File, stamp: disk.Stamp) -> bool:
    """Return whether the file has the archived log's mtime or extended attribute.

    A rename keeps those, and a plain copy does not.
    """
    return state.mtime_ns == stamp.mtime_ns or is_tagged_for(file, state.source)


def _has_moved_to(left_behind: _LeftBehind, file: File, stamp: disk.Stamp) -> bool:
    """Return whether this file is the log of the archive that was left behind, under a new name."""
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


def stored_logs_of(log: Log) -> list[Log]:
    """Return the log once for each name that its stored files may have. After a rename, there are two.

    The list is empty while the files under its name are those of another log, which once had that name.
    """
    if isinstance(log.finder, Renames) and log.finder.may_have_changed_hands(log.source.name):
        with suppress(OSError, RolloutdError), log.view() as view:
            if old := view.names.stored_as:
                return (
                    [] if old == NOTHING_STORED else [log, log.under(view.names.of(log.names.folder / old))]
                )
    return [log]


def heirs_of(log: Log) -> list[Path]:
    """Return the files that a renamed log has become, if its archive still has this log's name."""
    has_left = not (os.path.lexists(log.source) and stored_logs_of(log))
    return log.finder.heirs_of(log.names) if log.finder and has_left else []


def rolled_files_of(log: Log) -> list[Path]:
    """Return the shrunk files, such as `a.jsonl.1`, whose full lines may be in this log's archive alone.

    This is a guess, so it may stop a deletion but must never cause one.
    """
    if not (log.finder and log.listing and (facts := log.facts()) and facts.archive.allocated):
        return []
    if facts.stamp and facts.archive.generation == 1 and facts.continuity != Continuity.REPLACED:
        return []
    names = (each for each in log.listing.logs - log.listing.archived if each.startswith(log.source.stem))
    names = (each for each in names if each != log.source.name)
    return [path for name in sorted(names) if _is_lean(path := log.source.with_name(name))]


def _is_lean(path: Path) -> bool:
    with suppress(OSError, RolloutdError):
        if file := disk.open_file(path):
            with file:
                return says_it_is_lean(file)
    return False
