"""Keeps parity files in step with the archive and its parts. The caller holds the folder's lock.

A small archive's parity can rebuild all of it. So parity goes, durably, before its archive is replaced, and
is marked before that is appended to. Otherwise a later loss could be healed into an earlier state.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.archive.frames import HEAD_SIZE
from rolloutd.archive.parity import HEAD_COPY_AT, Parity, encode_parity
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Part
from rolloutd.errors import RefusedError
from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.heartbeat import Heartbeat
from rolloutd.history.inspection import is_parity_for
from rolloutd.history.names import PARITY, Names

if TYPE_CHECKING:
    from rolloutd.changes.edit import Edit


def drop_parity(names: Names, parts: Iterable[Part] = ()) -> bool:
    """Of the archive's own file and of those parts, before they are replaced. Says whether there was any."""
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


def drop_stray_parity(edit: "Edit") -> None:
    """The log's parity that belongs to no file of its history."""
    in_use = {path for _, path in edit.view.files_with_parity()}
    for path in {edit.names.parity, *edit.log.leftovers()} - in_use:
        if path.suffix == PARITY:
            disk.unlink(path)


def write_parity(edit: "Edit", *, own_file: bool = True, is_checked: bool = False) -> None:
    """For each file that has none that fits, or take it away if the watch wants none.

    The archive's own file gets parity only while it is sealed. `is_checked` spares reading that again.
    """
    archive, names = edit.archive, edit.names
    for part, file in archive.part_files.items():
        if file:
            _renew(edit, file, names.part_parity(part), partial(archive.check_part, part))
    if own_file and archive.state.sealed:
        _renew(edit, archive.file, names.parity, None if is_checked else archive.check_own_frames)


def _renew(edit: "Edit", file: File, path: Path, check: Callable[[], None] | None) -> None:
    status, found = file.stat(), disk.lstat(path)
    if is_parity_for(found, status) if edit.watch.parity else found is None:
        return
    if check:
        check()  # the old parity may be all that can heal it
    if found:
        disk.unlink(path)
    if edit.watch.parity:
        _write(file, status, path, edit.heartbeat)
    own = edit.archive.file  # whose new ctime tells the index and the daemon to look again
    own.set_mtime((status if file is own else own.stat()).st_mtime_ns)


def _write(file: File, status: os.stat_result, path: Path, heartbeat: Heartbeat) -> None:
    """With no sync and no temporary name: a torn one fails its checksums, and is written again."""
    try:
        with disk.create(path) as parity:
            at = 0
            for piece in encode_parity(file, status.st_size):
                parity.write(at, piece)
                at += len(piece)
                heartbeat(0)
            parity.set_mtime(status.st_mtime_ns)
    except OSError:
        disk.unlink(path)
        raise


def before_appending(names: Names, archive: Archive) -> None:
    """The parity stays good for its shards, but must stop saying where the archive ends."""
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
