"""Looks after the files that go with an archive, when the archive changes or its log is renamed.

A small archive's parity can rebuild all of it. So parity is deleted, durably, before its archive is replaced,
and is marked before that is appended to. Otherwise a later loss could be healed into an earlier state.

When a log has been renamed, all of its stored files move. Whatever stayed behind would be missed by `rm` and
`redact`, and would count as part of the next log under the old name. The archive moves last, so that after a
crash the next change starts the move again.

The caller must hold the folder's lock.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rolloutd.archive.frames import HEAD_SIZE
from rolloutd.archive.names import ARCHIVE, ARCHIVE_CONFLICT, PARITY, PART, Names, is_pinned
from rolloutd.archive.parity import HEAD_COPY_AT, Parity
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Part
from rolloutd.errors import RefusedError
from rolloutd.log.reading.log import Log
from rolloutd.log.writing import ledger
from rolloutd.platform import disk
from rolloutd.platform.scratch import Scratch


def drop_parity(names: Names, parts: Iterable[Part] = ()) -> bool:
    """Delete the parity of the main archive file and of these older parts. Return whether there was any.

    Call this before those files are replaced.
    """
    found = [path for path in (names.parity, *map(names.part_parity, parts)) if os.path.lexists(path)]
    for path in found:
        disk.unlink(path)
    if found:
        disk.sync_folder(names.archive_folder)
    return bool(found)


def keep_unreadable_parity(names: Names, damaged_copy: Path) -> None:
    """Move parity that this release cannot read beside the damaged copy, which it may yet heal."""
    if file := disk.open_file(names.parity):
        with file, suppress(OSError):
            if Parity.read(file):
                return
        disk.rename(names.parity, damaged_copy.with_name(damaged_copy.name + PARITY))


def before_appending(names: Names, archive: Archive) -> None:
    """Before appending to an archive, mark its parity as no longer saying where the archive ends.

    This is for a recompressed (sealed) archive. The parity stays good for the shards that it covers. If it
    cannot be marked, or covers more than the archive now holds, it is deleted.
    """
    if not (archive.state.sealed or archive.is_short):
        return  # that was done at the first commit since the sealing
    with suppress(OSError, RefusedError):
        if file := disk.open_file(names.parity, write=True):
            with file:
                # Parity that this release cannot read stays too, since a later one may need it.
                if (parity := Parity.read(file)) is None or parity.length <= archive.length:
                    file.write(HEAD_COPY_AT, bytes(HEAD_SIZE))
                    file.sync()
                    return
    drop_parity(names)


def copy_stored_files(old: Names, new: Names, parts: Sequence[Part]) -> None:
    """Copy an archive, its files of older records and its pin marker to a new log's names.

    This is done in place of a move where another file may just as well be the log that was renamed.
    """
    if is_pinned(old):
        with suppress(FileExistsError):
            disk.create(new.pin).close()
    drop_parity(new)
    for path, target in (*((old.part(part), new.part(part)) for part in parts), (old.archive, new.archive)):
        if file := disk.open_file(path):
            with file, Scratch(new.scratch) as copy:
                copy.extend(file.chunks(0, file.size()))
                copy.read_back()
                copy.publish(target, replace=target != new.archive)


def move_stored_files(old: Names, new: Names, parts: Sequence[Part]) -> None:
    """Rename a log's archive, the `parts` that it names, and every other file that is kept of the log."""
    folder = new.archive_folder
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
    for path in (old.parity, *Log(old).other_files()):
        with suppress(FileNotFoundError):
            _move(path, old, new)
    disk.sync_folder(folder)
    disk.rename_new(old.archive, new.archive)
    disk.sync_folder(folder)


def _move(path: Path, old: Names, new: Names) -> None:
    """Rename one of a log's stored files to go with the log's new name.

    A temporary file stays where it is, since it will be swept away, or the archive names it.
    """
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
