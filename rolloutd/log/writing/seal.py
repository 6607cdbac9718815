"""Recompresses (seals) a log's archive in large frames, and gives it parity.

It notes the title, so that listing needs no decompressing.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rolloutd.archive import transitions
from rolloutd.archive.names import PARITY
from rolloutd.archive.parity import encode_parity
from rolloutd.archive.writer import write_checked, write_sealed
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.glance import RULES, read_title
from rolloutd.log.reading.view import is_parity_for
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.stored_files import drop_parity
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.platform.scratch import Scratch

_DRAFTED = 4 << 20  # such a log's records fit in one frame


def archive_and_seal(edit: Edit) -> None:
    """Archive an idle log to its end, and recompress (seal) its archive in large frames.

    Most such logs are small and have no archive yet. Theirs is drafted in memory, and written just once.
    """
    source = edit.view.source
    if edit.view.archive or edit.view.displaced or source is None or source.size() > _DRAFTED:
        edit.editor.method.archive(edit, to_end=True)
        seal(edit)
        return
    with edit.log.history() as history:
        title, size = read_title(history), history.size
    edit.draft = blocks = list[bytes]()
    try:
        edit.editor.method.archive(edit, to_end=True)
    finally:
        edit.draft = edit.editor.encoder = None
    if blocks:
        # A title that was read before the log grew again is only a stopgap.
        state = transitions.sealed(edit.state, title, RULES if size == edit.state.end.size else 0, idle=True)
        with Scratch(edit.names.scratch) as scratch:
            write_checked(scratch, blocks, state)
            drop_parity(edit.names)
            scratch.publish(edit.names.archive)
        edit.reopen()
        write_parity(edit, is_checked=True)


def seal(edit: Edit, *, idle: bool = True) -> None:
    """Compress the archive again in large frames, note the title in it, and write its parity.

    Nothing is done while the log's file is being swapped, unless its writer was left in the old file on
    purpose. If the log is not `idle`, the main archive file gets new parity only in place of parity that it
    had.
    """
    state = edit.state
    if edit.view.archive is None or (state.swap and not state.swap.diverted):
        return
    if state.sealed:
        write_parity(edit, own_file=idle)
        return
    edit.editor.encoder = None
    title = state.title
    if not title or not state.first.lines:  # one from an earlier, shorter history may be a stopgap
        with edit.log.history() as history:
            title = read_title(history)
    state = transitions.sealed(state, title, RULES, idle=idle)
    with Scratch(edit.names.scratch) as scratch:
        write_sealed(edit.archive, scratch, state, edit.heartbeat)
        edit.require_own_archive()
        had_parity = drop_parity(edit.names)
        scratch.publish(edit.names.archive, replace=True)
    edit.reopen()
    if idle or had_parity:
        write_parity(edit, is_checked=True)


def drop_stray_parity(edit: Edit) -> None:
    """Delete the log's parity files that belong to no file of its history."""
    in_use = {path for _, path in edit.view.files_with_parity()}
    for path in {edit.names.parity, *edit.log.leftovers()} - in_use:
        if path.suffix == PARITY:
            disk.unlink(path)


def write_parity(edit: Edit, *, own_file: bool = True, is_checked: bool = False) -> None:
    """Write parity for each of the archive's files that has none that matches its content.

    If the folder's settings want no parity, delete it instead. The main archive file gets parity only with
    `own_file`, and only while it is sealed (recompressed, with nothing added since). `is_checked` says that
    its checksums were just checked, which spares reading it again.
    """
    archive, names = edit.archive, edit.names
    for part, file in archive.part_files.items():
        if file:
            _renew(edit, file, names.part_parity(part), partial(archive.check_part, part))
    if own_file and archive.state.sealed:
        _renew(edit, archive.file, names.parity, None if is_checked else archive.check_own_frames)


def _renew(edit: Edit, file: File, path: Path, check: Callable[[], None] | None) -> None:
    status, found = file.stat(), disk.lstat(path)
    if is_parity_for(found, status) if edit.watch.parity else found is None:
        return
    if check:
        check()  # the old parity may be all that can heal it
    if found:
        disk.unlink(path)
    if edit.watch.parity:
        _write(file, status, path, edit.heartbeat)
    own = edit.archive.file  # Its new ctime will tell the index and the daemon to look again.
    own.set_mtime((status if file is own else own.stat()).st_mtime_ns)


def _write(file: File, status: os.stat_result, path: Path, heartbeat: Heartbeat) -> None:
    """Write a file's parity to `path`.

    This needs no sync and no temporary name, since torn parity fails its checksums and is written again.
    """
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
