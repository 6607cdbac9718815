"""Finds a log by its path alone. That needs no configuration and no listing, so a hook starts quickly."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd import stores
from rolloutd.archive.names import Names, is_source_name
from rolloutd.catalog.renames import Renames, heirs_of
from rolloutd.errors import UsageError
from rolloutd.log.reading.listing import Listing
from rolloutd.log.reading.log import Finder, Log
from rolloutd.platform import disk
from rolloutd.platform.lock import LOCK_NAME

if TYPE_CHECKING:
    from rolloutd.watch import Watch


def log_with_path(argument: str, *, destroys: bool = False) -> Log | None:
    """Return the log that has this path or whose archive has it, or None if there is no such log.

    Raise UsageError for an empty argument, a folder or one of rolloutd's own files. With `destroys`, raise it
    for the old name of a renamed log too.
    """
    if os.path.isdir(argument):
        raise UsageError(
            f"{argument}: this is a folder. Name one session; `rolloutd ls {argument}` lists them."
        )
    if not argument:
        raise UsageError("The session's name is empty. `rolloutd ls` lists the sessions.")
    if not (log := log_at(stores.source_of(Path(argument)))).exists():
        return None
    if is_own_file(log.source):
        raise UsageError(
            f"{log.source}: this is one of rolloutd's own files. Name the session's log or its archive."
        )
    if destroys:
        refuse_old_name(log)
    return log


def is_own_file(path: Path) -> bool:
    """Return whether rolloutd has made this file.

    The name alone does not settle it, since an agent may use any name in a folder that the vault keeps.
    """
    return not is_source_name(path.name) and not (
        (log := stores.log_for(path)).store == "vault" and log.has_archive()
    )


def refuse_old_name(log: Log) -> None:
    """Raise UsageError if the log has been renamed, and only its archive still has this name.

    Deleting that archive would take the renamed log's history.
    """
    for heir in () if os.path.lexists(log.source) else heirs_of(log):
        raise UsageError(f"{log.source}: this session was renamed to {heir.name}. Name it that way.")


def log_at(source: Path, watch: "Watch | None" = None, finder: Finder | None = None) -> Log:
    """Return the log with this path, which finds its archive even if it has been renamed."""
    log = stores.log_for(source, watch)
    if log.store == "beside":
        log.finder = finder or _renames_around(log.names)
    return log


def finder_for(folder: Path) -> Finder:
    """Return a finder of renamed logs' archives, which calls of `log_at` can share to list a folder once."""
    return Renames(folder)


def _renames_around(names: Names) -> Renames:
    """Return a finder of renamed logs' archives for one log, without listing a large folder for each log."""
    if os.path.lexists(names.archive):
        return Renames(names.folder)
    locks = (each.archive_folder / LOCK_NAME for each in names.everywhere())
    if not any(map(os.path.lexists, locks)):  # rolloutd has never archived anything here.
        return Renames(names.folder, Listing(names.folder, names.archive_folder))
    folders = [os.stat(disk.nearest_existing(each)) for each in (names.folder, names.archive_folder)]
    if all(map(disk.has_settled, folders)):
        return _as_of(names.folder, max(each.st_ctime_ns for each in folders))
    return Renames(names.folder)


@lru_cache(4)
def _as_of(folder: Path, _changed_ns: int) -> Renames:
    """Return a finder of renamed logs' archives, cached for as long as `_changed_ns` stays the same."""
    return Renames(folder)
