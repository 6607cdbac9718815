"""Moves a folder's archives to where they now belong, with their parity, pins and record of deletions.

Readers look for each file in both folders, so the files can move one by one, in any order. The earlier
folder's lock goes last. While it is there, the next change takes the move up again, so a kill leaves nothing
to repair.
"""

import errno
import os
from pathlib import Path

from rolloutd.archive.names import ARCHIVE_CONFLICT, PARITY, PIN, Names
from rolloutd.errors import BusyError
from rolloutd.log.reading.identity import digest_of
from rolloutd.log.reading.listing import RECORD_NAME, stored_files_in
from rolloutd.log.writing.ledger import merge_records
from rolloutd.platform import disk, writers
from rolloutd.platform.lock import LOCK_NAME, folder_lock
from rolloutd.platform.scratch import Scratch, scratch_beside
from rolloutd.stores.beside.read import note_archive_folders


def move_in(names: Names, *, wait: bool) -> None:
    """Move the folder's archives from their earlier places to this log's archive folder.

    The caller holds that folder's lock.
    """
    signs = (LOCK_NAME, names.archive.name, names.pin.name)
    in_use = [each for each in names.other_folders if any(os.path.lexists(each / name) for name in signs)]
    note_archive_folders(names.folder, [names.archive_folder, *in_use])
    for earlier in in_use:
        # Only the logs' own lock is waited for, or two commands with different settings could deadlock.
        with folder_lock(earlier, wait=wait and earlier == names.folder):
            for path in stored_files_in(earlier):
                _move(path, names)
            disk.sync_folder(names.archive_folder)
            disk.sync_folder(earlier)
            disk.unlink(earlier / LOCK_NAME)
    if in_use:
        note_archive_folders(names.folder, [names.archive_folder])


def _move(path: Path, names: Names) -> None:
    target = names.archive_folder / path.name
    if os.path.lexists(target):
        if path.name == RECORD_NAME:
            merge_records(path, target)
        if path.name == RECORD_NAME or path.suffix in (PARITY, PIN) or _digest_of(path) == _digest_of(target):
            disk.sync_folder(names.archive_folder)
            disk.unlink(path)
            return
        target = _free_name_for(path, names)
    try:
        disk.rename_new(path, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_to_other_disk(path, target)
        disk.unlink(path)


def _free_name_for(path: Path, names: Names) -> Path:
    """Return an unused name for a file of an archive that is being moved, when its own name is taken.

    It is named like a sync tool's conflict copy, which only `rm` deletes.
    """
    stem = ARCHIVE_CONFLICT.sub("", path.name).partition(".delta.zst")[0]
    return Names(names.folder / stem, names.archive_folder).next_conflict_copy()


def _copy_to_other_disk(path: Path, target: Path) -> None:
    if (file := disk.open_file(path)) is None:
        return
    with file, Scratch(scratch_beside(target)) as copy:
        stamp = file.stamp()
        copy.extend(file.chunks(0, stamp.size))
        copy.resemble(file)
        copy.read_back()
        if writers.is_open(file) or file.stamp() != stamp:
            raise BusyError(f"{path}: it is still being copied. Try again when that is done.")
        copy.publish(target)


def _digest_of(path: Path) -> int | None:
    if (file := disk.open_file(path)) is None:
        return None
    with file:
        return digest_of(file.chunks(0, file.size()))
