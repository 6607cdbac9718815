"""The file that takes an archived source's place, and the exchange with the archive as its journal."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.archive.state import Cursor, Position, Stage, Swap
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest
from rolloutd.changes.swap import (
    Rewrite,
    is_in_place,
    is_replaceable,
    is_untouched,
    require_quiet,
    try_exchange,
)
from rolloutd.errors import BusyError
from rolloutd.fs import mounts, writers
from rolloutd.fs.disk import File, Stamp
from rolloutd.fs.scratch import Scratch, scratch_beside
from rolloutd.heartbeat import beating
from rolloutd.history.identity import Edges, digest_of, tag_for
from rolloutd.history.names import OWN_PREFIX, SWAP
from rolloutd.planning.policy import Pace

_ATTEMPTS, _POLITE_ATTEMPTS = 8, 2
_MOST_CARRIED = 32 << 20


class Replacement(Scratch):
    """The file that is to take the source's place, with the cursor that will account for it."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(scratch_beside(edit.names.source))
        self._edit = edit
        self.cursor = Cursor()

    def _take(self, pieces: Iterable[bytes]) -> int:
        self.extend(beating(pieces, self._edit.heartbeat))
        return Edges.read(self, self.length).digest

    def add_lean(self, pieces: Iterable[bytes], *, tagged: bool = True) -> None:
        """Bytes that stand for the whole history so far, and that the cursor knows only by their hash."""
        edges = self._take(pieces)
        self.cursor = Cursor(self.length, edges, self.length, self.sum, self._edit.state.end.records)
        if self.length and tagged:
            self.set_tag(tag_for(self.cursor))

    def add_history(self, start: Position, end: Position) -> None:
        """Append that range of the history, byte for byte."""
        if start != end:
            edges = self._take(piece.data for piece in self._edit.archive.pieces(start, end.records))
            self.cursor = self.cursor.advanced(start.records, end.records, self.length, edges)


def archive_closed_source(edit: Edit, source: File) -> os.stat_result:
    """Archive the source to its end at a moment when nobody is writing, and say how it then stood."""
    for _ in range(_ATTEMPTS):
        status = source.stat()
        ingest(edit, to_end=True)
        require_quiet(source)
        _require_unmounted(source)
        if edit.state.source.offset >= status.st_size and not writers.is_open(source):
            return status
        clock.sleep(0.01)
    raise BusyError(f"{source.path}: a process has it open for writing. Try again when the agent is done.")


def trusted_stamp(status: os.stat_result) -> tuple[int, ...]:
    """The stamp, if it is old enough that any later write will alter it. Timestamps tick coarsely."""
    tick = 2.0 if status.st_mtime_ns % 10**9 == 0 else 0.05
    return tuple(Stamp.of(status)) if clock.now() - status.st_mtime > tick else ()


def _is_between_writes(source: File) -> bool:
    """Wait a little for a moment when a busy writer has the file closed."""
    for _ in range(100):
        if is_replaceable(source):
            return True
        clock.sleep(0.001)
    return False


def _require_unmounted(source: File) -> None:
    if mounts.is_mounted(source):
        raise BusyError(
            f"{source.path}: it is {writers.Hold.MOUNTED}, so it is only archived. Mount its folder instead."
        )


def archive_open_source(edit: Edit, source: File) -> os.stat_result:
    status = source.stat()
    ingest(edit)
    _require_unmounted(source)
    return status


def _is_archived_and_untouched(edit: Edit, source: File, status: os.stat_result) -> bool:
    return status.st_size == edit.state.source.offset and is_untouched(source, status)


class _ArchiveJournal:
    def __init__(
        self, edit: Edit, new: Replacement, verified: tuple[int, ...], restores: bool, diverts: bool = False
    ) -> None:
        self._edit, self._new = edit, new
        self._name = f"{OWN_PREFIX}-{os.urandom(8).hex()}{SWAP}"
        self.swap = Swap(Stage.INTENDED, self._name, new.cursor, new.sum, restores, verified, diverts)

    def intend(self) -> Path:
        self._edit.commit(transitions.intended(self._edit.state, self.swap, self._new.stamp().mtime_ns))
        return self._edit.names.folder / self._name

    def exchanged(self) -> None:
        self._edit.commit(transitions.exchanged(self._edit.state, self.swap))
        self._edit.reopen()

    def aborted(self) -> None:
        self._edit.commit(transitions.settled(self._edit.state))

    def recover(self) -> None:
        self._edit.reopen()
        self._edit.recover()


def swap_in(
    edit: Edit,
    new: Replacement,
    status: os.stat_result,
    pace: Pace,
    *,
    verified: tuple[int, ...] = (),
    restores: bool = False,
) -> Rewrite:
    """Exchange the source, which stood at `status`, for the replacement. `settle` finishes the job."""
    source, generation = edit.view.source, edit.state.generation
    assert source
    if pace == Pace.DIVERT:
        return _divert(edit, new, source)
    may_insist = pace == Pace.INSIST and not writers.caution(source).quiet_before
    for attempt in range(_ATTEMPTS):
        far_behind = source.size() - status.st_size > _MOST_CARRIED  # copying that much would fill the disk
        if may_insist and (far_behind or attempt >= _POLITE_ATTEMPTS):
            may_go = partial(_is_between_writes, source)
        else:
            may_go = partial(_is_archived_and_untouched, edit, source, status)
        if may_go() and _exchange(edit, new, source, _ArchiveJournal(edit, new, verified, restores), may_go):
            return Rewrite(status.st_size, new.length)
        if far_behind or pace == Pace.GIVE_WAY or not source.is_at(edit.names.source):
            break
        # The agent wrote meanwhile. Carry its lines over rather than start again.
        reached, verified = edit.state.end, ()
        status = archive_closed_source(edit, source)
        if edit.state.generation != generation:
            break
        new.add_history(reached, edit.state.end)
    raise BusyError(f"{source.path}: it kept changing, so it was left in place. Try again.")


def _divert(edit: Edit, new: Replacement, source: File) -> Rewrite:
    """Whatever its writer adds from now on is a late write."""
    new.require_holes()
    size, journal = source.size(), _ArchiveJournal(edit, new, (), restores=False, diverts=True)
    if not _exchange(
        edit, new, source, journal, lambda: is_in_place(source) and not mounts.is_mounted(source)
    ):
        raise BusyError(f"{source.path}: it was moved or mounted meanwhile, so it was left in place.")
    return Rewrite(size, new.length)


def _exchange(
    edit: Edit, new: Replacement, source: File, journal: _ArchiveJournal, may_go: Callable[[], bool]
) -> bool:
    if new.length == edit.state.source.offset and digest_of(source.chunks(0, new.length)) == new.sum:
        # Recovery could not tell two equal files apart, and the one in place will do.
        edit.commit(transitions.already_replaced(edit.state, journal.swap))
        return True
    return try_exchange(source, new, journal, may_go)
