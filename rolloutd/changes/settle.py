"""Steps 5 and 6 of an exchange: archive the late writes to the displaced file, and unlink it when safe.

A diverted writer stays in the displaced file for as long as it likes. Meanwhile the blocks that the archive
has reproduced are punched out, but for the edges by which the file is recognised.
"""

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest_displaced, reproduces, start_generation
from rolloutd.fs import disk, writers
from rolloutd.fs.disk import File
from rolloutd.history.identity import EDGE
from rolloutd.units import MiB

_WHILE_WRITTEN = 0.25  # seconds between looks at a diverted writer
_WHILE_SILENT = 1.5
_PUNCH_WITHOUT_LIMIT = 16 * MiB
_CHECKED_WHOLE = 4 * MiB  # an archive this small needs no anchor


def settle(edit: Edit) -> float:
    """Returns how long to wait before trying again, or 0 once there is no displaced file."""
    file, quiet = edit.view.displaced, edit.editor.quiet
    if file is None:
        return 0
    if is_diverted(edit):
        return _follow_writer(edit, file)
    wait = quiet.remaining(file)
    stamp = file.stamp()
    ingest_displaced(edit)
    swap = edit.state.swap
    if wait or swap is None:
        return wait
    edit.require_own_archive()
    edit.reread()
    if swap.verified != tuple(stamp) and not reproduces(edit, file, swap.cursor):
        start_generation(edit, file)
        ingest_displaced(edit)
    elif file.size() == swap.cursor.offset and quiet.unlink(file):
        edit.reopen()
        edit.recover()
        _move_anchor(edit, edit.state.source.covers)
        return 0
    return writers.caution(file).grace


def is_diverted(edit: Edit) -> bool:
    """Its writer was left in the displaced file on purpose, and is still there."""
    swap, file = edit.state.swap, edit.view.displaced
    return bool(swap and swap.diverted and file and writers.is_open(file))


def _follow_writer(edit: Edit, file: File) -> float:
    ingest_displaced(edit, whole_lines=True)
    swap, status = edit.state.swap, file.stat()
    assert swap
    spare = disk.allocated(status) - (status.st_size - swap.cursor.offset) - 4 * EDGE
    worth = max(EDGE, (edit.watch.limits.max_file_size or _PUNCH_WITHOUT_LIMIT) // 2)
    if edit.may_divert and spare >= worth:
        _free_verified(edit, file)
    return _WHILE_WRITTEN if abs(clock.now() - status.st_mtime) < 10 else _WHILE_SILENT


def _free_verified(edit: Edit, file: File) -> None:
    assert edit.state.swap
    cursor = edit.state.swap.cursor
    if cursor.punched < cursor.offset:
        if not reproduces(edit, file, cursor):
            start_generation(edit, file)
            return
        edit.commit(transitions.punched(edit.state))
    edit.require_own_archive()
    file.punch(EDGE, cursor.offset - EDGE)
    _move_anchor(edit, edit.state.end.records)


def _move_anchor(edit: Edit, records: int | None) -> None:
    """The next check needs nothing from before the chain of the last of these records."""
    if (
        edit.only_new
        and records
        and records > edit.state.first.records
        and edit.archive.length > _CHECKED_WHOLE
    ):
        anchor = edit.archive.start_of_chain(records - 1)
        if anchor != edit.state.anchor:
            edit.commit(transitions.anchored(edit.state, anchor))
