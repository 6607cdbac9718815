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
from rolloutd.changes.parity import drop_parity, move_parity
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
    move_parity(old, new, parts)
    for path in log.other_files():
        if target := _counterpart(path, old, new):
            _move_if_it_fits(path, target)
            disk.sync_folder(folder)
    disk.rename_new(old.archive, new.archive)
    disk.sync_folder(folder)


def _counterpart(path: Path, old: Names, new: Names) -> Path | None:
    """Its path under the new name. A temporary file has none: it is swept, or the archive names it."""
    name = path.name
    if name.startswith(old.damaged_prefix):
        return new.next_damaged_copy()
    if name.endswith(PARITY):
        return path.with_name(new.scratch.stem + name.removeprefix(old.scratch.stem))
    mark = ARCHIVE_CONFLICT.search(name)
    if mark and not PART.search(name[: mark.start()]):
        return path.with_name(new.archive.name.removesuffix(ARCHIVE) + mark[0])
    if mark or old.is_part(path):
        return path.with_name(new.part_prefix + name.removeprefix(old.part_prefix))
    return None


def _move_if_it_fits(path: Path, target: Path) -> None:
    """A name that is taken or too long must not keep the log from being archived."""
    try:
        disk.rename_new(path, target)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EEXIST, errno.ENAMETOOLONG):
            raise
