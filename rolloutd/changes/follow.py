"""Moves all that is kept of a log to the log's new name.

The archive goes last, so that the next change starts this again after a crash. Whatever stayed behind would
be missed by `rm` and `redact`, and would count as part of the next log under the old name.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rolloutd.archive.state import Part
from rolloutd.changes import ledger
from rolloutd.changes.parity import drop_parity
from rolloutd.fs import disk
from rolloutd.history.log import Log
from rolloutd.history.names import ARCHIVE, ARCHIVE_CONFLICT, PARITY, PART, Names, is_pinned


def follow_rename(log: Log, new: Names, parts: Sequence[Part]) -> None:
    """`log` has the old name, and `parts` are those that its archive names."""
    old, folder = log.names, new.archive_folder
    if is_pinned(old):
        with suppress(FileExistsError):
            disk.create(new.pin).close()
        if not os.path.lexists(old.source):  # the next log under a rolled one's name stays pinned too
            disk.sync_folder(folder)
            disk.unlink(old.pin)
    for part in parts:
        with suppress(FileNotFoundError):
            disk.rename_new(old.part(part), new.part(part))
        disk.sync_folder(folder)
    ledger.record_rename(old, new)
    drop_parity(new)
    for path in (old.parity, *log.other_files()):
        with suppress(FileNotFoundError):
            _move(path, old, new)
    disk.sync_folder(folder)
    disk.rename_new(old.archive, new.archive)
    disk.sync_folder(folder)


def _move(path: Path, old: Names, new: Names) -> None:
    """A temporary file stays: it is swept, or the archive names it."""
    name, mark = path.name, ARCHIVE_CONFLICT.search(path.name)
    if name.startswith(old.damaged_prefix):
        disk.rename_new(path, new.next_damaged_copy(PARITY if name.endswith(PARITY) else ""))
    elif name.endswith(PARITY):  # any under the new name is stale
        disk.rename(path, path.with_name(new.scratch.stem + name.removeprefix(old.scratch.stem)))
    elif mark and not PART.search(name[: mark.start()]):
        _move_copy(path, new.archive.name.removesuffix(ARCHIVE) + mark[0], new)
    elif mark or old.is_part(path):
        _move_copy(path, new.part_prefix + name.removeprefix(old.part_prefix), new)


def _move_copy(path: Path, name: str, new: Names) -> None:
    try:
        disk.rename_new(path, path.with_name(name))
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENAMETOOLONG):
            raise
        disk.rename_new(path, new.next_conflict_copy())
