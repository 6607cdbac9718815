"""The lock that a change holds, which depends on whose folder it is."""

from contextlib import AbstractContextManager
from pathlib import Path

from rolloutd.changes import codex_locks
from rolloutd.fs import disk
from rolloutd.fs.lock import folder_lock
from rolloutd.history.vault import mirror_for, store_of
from rolloutd.profiles import codex
from rolloutd.watch import Watch


def lock_for(folder: Path, watch: Watch, *, wait: bool = True) -> AbstractContextManager[None]:
    """For the vault, this is also what starts a tree's mirror."""
    if watch.profile is codex.PROFILE:
        return codex_locks.maintenance(folder)
    if watch.uses_vault:
        if store_of(folder) == folder:
            disk.make_folders(mirror_for(watch.profile.root_of(folder) or watch.path))
        disk.make_folders(store_of(folder))
    return folder_lock(store_of(folder) if watch.uses_vault else folder, wait=wait)
