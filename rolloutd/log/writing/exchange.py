"""Puts another file under a log's name without losing a write, and unlinks the old file once it is quiet.

These are steps 3 to 6 of "Rotation" in docs/design.md. Every method that replaces a file goes through them.

The replacement has a `.new` name only while it is ours alone, and may then be deleted on sight. It gets its
temporary name once the intent is on the disk, and from then on it is judged by content, never by name. The
intent is usually committed to the archive. For a log without one, the temporary name is itself the intent: it
gives the hashes of the log before and after, and a leftover that matches either holds nothing that would be
lost.

A diverted writer stays in the displaced file for as long as it likes. Meanwhile the blocks that the archive
has reproduced are punched out, except for the edges by which the file is recognised.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.archive.names import EXCHANGED
from rolloutd.errors import BusyError, RefusedError
from rolloutd.heartbeat import pause
from rolloutd.log.reading.identity import EDGE, digest_of
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.ingest import ingest_displaced, reproduces, start_generation
from rolloutd.platform import disk, writers
from rolloutd.platform.disk import File, Stamp
from rolloutd.platform.scratch import Scratch
from rolloutd.units import MiB

_WHILE_WRITTEN = 0.25  # seconds between looks at a diverted writer
_WHILE_SILENT = 1.5
_PUNCH_WITHOUT_LIMIT = 16 * MiB
_CHECKED_WHOLE = 4 * MiB  # an archive this small needs no anchor


class Rewrite(NamedTuple):
    """The result of rewriting a log: its size before and after, and counts of any images moved out of it."""

    size_before: int
    size_after: int
    images: int = 0
    base64_left: int = 0


class Journal(Protocol):
    """Records that two files are about to be swapped, and then the outcome, for recovery after a crash."""

    def intend(self) -> Path:
        """Record that a swap is about to happen, and return the temporary name for the replacement.

        Recovery must be able to explain that name from now on.
        """

    def exchanged(self) -> None: ...

    def aborted(self) -> None: ...

    def recover(self) -> None:
        """Recover after an error that leaves it unknown whether the two files were swapped."""


def require_quiet(source: File) -> None:
    """Raise BusyError if the agent's file was written too recently, on a system without file leases.

    Without leases, only time can tell that nobody is writing.
    """
    quiet_before = writers.caution(source).quiet_before
    if quiet_before and abs(clock.now() - source.stat().st_mtime) < quiet_before:
        raise BusyError(
            f"{source.path}: this system cannot tell for certain who is writing to it, so it must be "
            "unchanged for a minute first. Try again then."
        )


def is_in_place(source: File) -> bool:
    """Return whether the agent's file that we opened is still under its name, and still ours to change."""
    return source.is_at(source.path) and not disk.why_not_ours(source.stat())


def is_replaceable(source: File) -> bool:
    """Return whether the agent's file is still in place, and is neither open for writing nor mounted."""
    return not writers.hold_on(source) and is_in_place(source)


def is_untouched(source: File, status: os.stat_result) -> bool:
    """Return whether the agent's file can be replaced now, and is unchanged since `status` was taken."""
    if not is_replaceable(source):
        return False
    now = source.stat()  # after the probe, so that it shows what a writer did before closing
    return (Stamp.of(now), now.st_ctime_ns) == (Stamp.of(status), status.st_ctime_ns)


def try_exchange(source: File, new: Scratch, journal: Journal, may_go: Callable[[], bool]) -> bool:
    """Swap the agent's file for `new` if `may_go` agrees at the last moment, and return whether it did.

    These are steps 2 to 4 of "Rotation" in docs/design.md. Afterwards the old file has the temporary name, or
    else nothing has changed.
    """
    folder = source.path.parent
    new.resemble(source)
    new.read_back()
    temporary = journal.intend()
    disk.rename_new(new.path, temporary)
    try:
        disk.sync_folder(folder)
        if exchanged := may_go():
            disk.exchange(temporary, source.path)
    except FileNotFoundError:
        exchanged = False
    except Exception:
        journal.recover()
        raise
    if not exchanged:
        disk.rename_new(temporary, new.path)
    disk.sync_folder(folder)
    if exchanged:
        journal.exchanged()
    else:
        journal.aborted()
    return exchanged


def settle(edit: Edit) -> float:
    """Archive what was still written to the old file after it was swapped out, and unlink it once safe.

    Return the seconds to wait before trying again, or 0 once there is no such file.
    """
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
    """Return whether the log's writer was left in the swapped-out file on purpose, and still has it open."""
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
    """Advance the checkpoint from which a large archive is verified, so the next live rotation checks less.

    That check needs nothing from before the chain of the last of the first `records` records.
    """
    if (
        edit.only_new
        and records
        and records > edit.state.first.records
        and edit.archive.length > _CHECKED_WHOLE
    ):
        anchor = edit.archive.start_of_chain(records - 1)
        if anchor != edit.state.anchor:
            edit.commit(transitions.anchored(edit.state, anchor))


OnChange = Callable[[], None]
"""A callback that is called whenever the log may have become another file."""


def hash_of(file: File) -> str:
    return f"{digest_of(file.chunks(0, file.size())):016x}"


class NameJournal:
    """Records a swap of files in the temporary file's name, for a log with no archive to record it in."""

    def __init__(
        self, log: Log, before: str, new: Scratch, suffix: str, on_change: OnChange = lambda: None
    ) -> None:
        self._new, self._on_change = new, on_change
        self.temporary = new.path.with_suffix(f".{before}.{new.sum:016x}{suffix}")
        if log.listing:
            log.listing.expect(self.temporary)

    def intend(self) -> Path:
        self._on_change()
        return self.temporary

    def exchanged(self) -> None:
        """Do nothing, since the hashes in the temporary name already show that the files were swapped."""

    def aborted(self) -> None:
        """Do nothing, since the temporary name, which was the only record of the swap, has already gone."""

    def recover(self) -> None:
        if self._new.is_at(self.temporary):
            disk.unlink(self.temporary)


def exchange_by_name(edit: Edit, source: File, status: os.stat_result, new: Scratch) -> None:
    """Replace the agent's file with `new`, recording the swap in a temporary name and not in an archive.

    Raise BusyError if the agent's file is being written to, or has changed since `status` was taken.
    """
    require_quiet(source)
    with ExitStack() as held:

        def may_go() -> bool:
            held.enter_context(edit.editor.method.closed(edit))  # as late as can be, since the agent waits
            return is_untouched(source, status)

        journal = NameJournal(edit.log, hash_of(source), new, EXCHANGED)
        if not try_exchange(source, new, journal, may_go):
            raise BusyError(f"{source.path}: it is being written to. Quit the agent, then try again.")


def settle_named(edit: Edit, suffix: str, on_change: OnChange = lambda: None) -> float:
    """Unlink the old files that `exchange_by_name` has swapped out, once they are quiet.

    Return the seconds to wait before trying again, or 0 once there is no such file. Raise if one was written
    to after the swap, which cancels the change.
    """
    quiet, folder = edit.editor.quiet, edit.names.folder
    for path in edit.log.leftovers():
        if path.suffix == suffix and len(path.suffixes) == 3 and (file := disk.open_file(path)):
            with file:
                if wait := quiet.remaining(file):
                    return wait
                before, after = path.name.split(".")[2:4]
                if not (hash_of(file) in (before, after) and quiet.unlink(file)):
                    _put_back(edit, path, after, on_change)
            disk.sync_folder(folder)
            on_change()
    return 0


def _put_back(edit: Edit, displaced: Path, rewritten: str, on_change: OnChange) -> None:
    """Undo a swap because the old file was written to afterwards, and no archive can take that write.

    This always raises: BusyError if the old file was put back, and RefusedError if both files must be kept.
    """
    source, quiet = edit.names.source, edit.editor.quiet
    current = disk.open_file(source)
    with current or nullcontext():
        if current and hash_of(current) == rewritten and not writers.is_open(current):
            disk.exchange(displaced, source)
            current.path = displaced
            on_change()
            disk.sync_folder(edit.names.folder)
            pause(quiet.remaining(current), edit.heartbeat)
            if hash_of(current) == rewritten and quiet.unlink(current):
                raise BusyError(
                    f"{source}: it was written to meanwhile, so it was put back. "
                    f"Quit {edit.watch.profile.label}, then try again."
                )
    raise RefusedError(
        f"{source}: something wrote to it while it was being replaced, and {displaced.name} beside it has "
        "lines that it lacks. Both are kept; copy those lines over, then remove that file."
    )
