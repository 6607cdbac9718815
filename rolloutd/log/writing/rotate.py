"""Builds the file that takes an archived log's place.

That is a smaller file to rotate the log, or the full one to restore it.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.archive.names import OWN_PREFIX, SWAP, is_in_own_mount, names_beside
from rolloutd.archive.state import Cursor, Position, Stage, Swap
from rolloutd.errors import BusyError, RefusedError, about
from rolloutd.heartbeat import Heartbeat, beating
from rolloutd.log.reading.full_file import FullFile, outlasts_its_history
from rolloutd.log.reading.identity import LEAN_PART, Edges, MismatchError, compare, digest_of, tag_for
from rolloutd.log.reading.reader import History, offset_after_newline
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import (
    Rewrite,
    is_in_place,
    is_replaceable,
    is_untouched,
    require_quiet,
    try_exchange,
)
from rolloutd.log.writing.ingest import ingest, reproduces, start_generation
from rolloutd.platform import descriptors, disk, writers
from rolloutd.platform.disk import File, Stamp
from rolloutd.platform.scratch import Scratch, scratch_beside
from rolloutd.policy.actions import Pace
from rolloutd.units import format_size

_ATTEMPTS, _POLITE_ATTEMPTS = 8, 2
_MOST_CARRIED = 32 << 20
_HEADROOM = 4 << 20


class Replacement(Scratch):
    """The file that is to replace the agent's, with the record of how it maps onto the archive."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(scratch_beside(edit.names.source))
        self._edit = edit
        self.cursor = Cursor()

    def _take(self, pieces: Iterable[bytes]) -> int:
        self.extend(beating(pieces, self._edit.heartbeat))
        return Edges.read(self, self.length).digest

    def add_lean(self, pieces: Iterable[bytes], *, tagged: bool = True) -> None:
        """Write the shortened text that stands for the whole history so far, and record only its hash.

        With `tagged`, the file also gets the extended attribute that identifies it as shortened (lean).
        """
        edges = self._take(pieces)
        self.cursor = Cursor(self.length, edges, self.length, self.sum, self._edit.state.end.records)
        if self.length and tagged:
            self.set_tag(tag_for(self.cursor))

    def add_history(self, start: Position, end: Position) -> None:
        """Append the archived bytes from `start` to `end` to the replacement file, unchanged."""
        if start != end:
            edges = self._take(piece.data for piece in self._edit.archive.pieces(start, end.records))
            self.cursor = self.cursor.advanced(start.records, end.records, self.length, edges)


def archive_closed_source(edit: Edit, source: File) -> os.stat_result:
    """Archive all of the agent's file at a moment when nobody is writing, and return its status then.

    Raise BusyError if there is no such moment.
    """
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
    """Return the file's inode, size and mtime if any later write is sure to alter them, or else `()`.

    Timestamps tick coarsely, so a write soon after the last one may leave the mtime as it is.
    """
    tick = 2.0 if status.st_mtime_ns % 10**9 == 0 else 0.05
    return tuple(Stamp.of(status)) if clock.now() - status.st_mtime > tick else ()


def _is_between_writes(source: File) -> bool:
    """Wait briefly for a moment when a busy writer has the file closed, and return whether one came."""
    for _ in range(100):
        if is_replaceable(source):
            return True
        clock.sleep(0.001)
    return False


def _require_unmounted(source: File) -> None:
    if descriptors.is_mounted(source):
        raise BusyError(
            f"{source.path}: it is {writers.Hold.MOUNTED}, so it is only archived. Mount its folder instead."
        )


def archive_open_source(edit: Edit, source: File) -> os.stat_result:
    """Archive the complete lines of an agent's file that may be open for writing. Return its prior status."""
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
    """Swap the agent's file for its replacement. `settle` then deals with the old file.

    `status` is that of the agent's file when the replacement was built, and `pace` says what to do if the
    agent has written since. Raise BusyError if the file had to be left in place.
    """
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
    """Swap out the agent's file although its writer has it open, and so goes on writing to the old file."""
    new.require_holes()
    size, journal = source.size(), _ArchiveJournal(edit, new, (), restores=False, diverts=True)
    if not _exchange(
        edit, new, source, journal, lambda: is_in_place(source) and not descriptors.is_mounted(source)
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


Content = Callable[[Edit, Iterator[bytes]], Iterable[bytes]]
"""A function that makes the new file from the previous lean file and the lines since.

It need not read all of its input.
"""


def rotate(edit: Edit, content: Content, pace: Pace) -> Rewrite | None:
    """Archive the agent's file, and swap it for the smaller file that `content` makes.

    Return None if the file was left unchanged, as it is if rotating would free under a quarter of it.
    """
    source = edit.view.source
    if source is None or edit.state.swap:
        return None
    for _ in range(2):
        with suppress(MismatchError):
            return _rotate(edit, source, content, pace)
        start_generation(edit, source)  # it was edited between its edges
    raise BusyError(f"{source.path}: it is being overwritten. Try again.")


def last_lines(count: int) -> Content:
    """Return a `Content` function that keeps the last `count` lines.

    An unfinished line stays too, since the agent will append the rest of it.
    """

    def content(edit: Edit, lines: Iterator[bytes]) -> Iterator[bytes]:
        for _ in lines:  # Reading these first leaves the archive's last frame at hand.
            pass
        state = edit.state
        if count or state.mid_line:
            start = offset_after_newline(edit.archive, max(0, state.end.lines - count))
            yield from edit.archive.chunks(max(start, state.start.size))

    return content


def _rotate(edit: Edit, source: File, content: Content, pace: Pace) -> Rewrite | None:
    status = archive_open_source(edit, source) if pace == Pace.DIVERT else archive_closed_source(edit, source)
    if edit.view.archive is None:
        return None
    verified = () if pace == Pace.DIVERT else trusted_stamp(status)
    edit.editor.encoder = None  # its lines would double the memory in use
    edit.reread()
    with Replacement(edit) as new:
        lines = _verified_input(edit, source)
        new.add_lean(content(edit, lines))
        for _ in lines:  # the comparison counts only once it has run to its end
            pass
        edit.archive.forget()
        if (not new.length or edit.state.source.covers is None) and outlasts_its_history(edit.view):
            raise RefusedError(
                f"{source.path}: max_archive_size took its oldest lines, and this lean file is all that "
                "is left of them, so it stays. Go back to its earlier method, or move the file elsewhere."
            )
        if not edit.state.lacks_lines and 4 * new.length >= 3 * edit.state.source.offset:
            edit.commit(transitions.not_worth_rotating(edit.state))
            return None
        return swap_in(edit, new, status, pace, verified=verified)


def _verified_input(edit: Edit, source: File) -> Iterator[bytes]:
    """Yield the bytes for the next shortened log, while comparing the agent's file with the archive."""
    cursor = edit.state.source
    since = edit.state.start.records if cursor.covers is None else cursor.covers
    for number, data in compare(edit.archive, source, cursor, since):
        edit.heartbeat(len(data))
        if number >= since or (number == LEAN_PART and cursor.covers is not None):
            yield data


def require_space(target: Path, size: int, what: str = "the full file needs") -> None:
    """Raise unless the disk that holds the path `target` has room for `size` bytes and a little more."""
    free = disk.free_space(target if target.is_dir() else target.parent)
    if free < size + _HEADROOM:
        raise RefusedError(
            f"{target}: {what} {format_size(size)}, and only {format_size(free)} is free. "
            "Make room, or restore to another disk with -o FILE."
        )


def require_real_place(target: Path) -> None:
    """Raise if the path `target` lies in the read-only filesystem that `rolloutd mount` serves."""
    if is_in_own_mount(target):
        raise RefusedError(f"{target}: this lies in rolloutd's own mount. Name a real place.")


def check_in_place(full: FullFile, source: Path) -> None:
    """Raise unless the full log, as `restore` would write it, can replace the agent's file."""
    require_real_place(source)
    if full.obstacle:
        raise RefusedError(f"{source}: {full.obstacle}.")
    if not full.is_in_place:
        require_space(source, full.size)


def write_copy(
    history: History, full: FullFile, output: Path, heartbeat: Heartbeat, mtime_ns: int = 0
) -> None:
    """Write the full log to `output`, with its mode and mtime. An existing file is never replaced.

    If the log's own file is gone, a nonzero `mtime_ns` is used in place of the recorded mtime.
    """
    # The temporary file has a visible name, since after a SIGKILL rolloutd may never look into that folder
    # again.
    with about(output), Scratch(names_beside(output).partial) as scratch:
        scratch.extend(beating(full.chunks(), heartbeat, counted=True))
        if history.view.original:
            scratch.resemble(history.view.original)
        else:
            os.fchmod(scratch.fd, history.state.mode or 0o600)
            scratch.set_mtime(mtime_ns or history.state.mtime_ns)
        scratch.read_back()
        scratch.publish(output)


def restore_in_place(edit: Edit) -> Rewrite | None:
    """Replace the agent's file with the full log. Return None if it already is the full log."""
    with edit.log.history() as history:
        check_in_place(full := edit.log.full_file(history), edit.names.source)
    if full.is_in_place:
        if edit.view.archive and not edit.state.restored:
            edit.commit(transitions.kept_whole(edit.state))
        return None
    if edit.view.source is None:
        # An empty file gives the exchange something to displace, and catches an agent that returns now.
        edit.commit(transitions.dropped(edit.state))
        disk.make_folders(edit.names.folder)
        with disk.create(edit.names.source) as empty:
            empty.set_mtime(edit.state.mtime_ns)
        edit.reopen()
    source = edit.view.source
    assert source
    status = archive_closed_source(edit, source)
    if not reproduces(edit, source, edit.state.source):  # it was edited between its edges
        start_generation(edit, source)
        status = archive_closed_source(edit, source)
    with Replacement(edit) as new:
        for start, end in edit.state.full_file:
            new.add_history(start, end)
        return swap_in(edit, new, status, Pace.CARRY_OVER, restores=True)
