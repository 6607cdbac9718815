"""Puts another file under the source's name without losing a write: steps 2 to 6 of rotation and restore.

A file has a `.new` name only while it is ours alone, and may then be deleted on sight. It gets its
`.swap` name after the intent is on the disk, and from then on it is judged by content, never by name.
"""

import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import xxhash

from rolloutd import clock
from rolloutd.archive.state import Cursor, Position, Swap
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import holds, ingest, ingest_displaced, start_generation
from rolloutd.errors import BusyError
from rolloutd.fs import disk, writers
from rolloutd.fs.disk import File, Scratch, Stamp
from rolloutd.history.identity import Edges, digest_of
from rolloutd.history.names import OWN_PREFIX
from rolloutd.history.view import after_exchange

SWAP_SUFFIX = ".swap"
_ATTEMPTS, _POLITE_ATTEMPTS = 8, 2
_MOST_CARRIED = 32 << 20


class Replacement(Scratch):
    """The file that is to take the source's place, with the cursor that will account for it."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(edit.names.scratch)
        self._edit = edit
        self._hasher = xxhash.xxh3_64()
        self.cursor = Cursor()

    def _take(self, pieces: Iterable[bytes]) -> int:
        def hashed() -> Iterable[bytes]:
            for piece in pieces:
                self._hasher.update(piece)
                self._edit.pulse(0)
                yield piece

        self.extend(hashed())
        return Edges.read(self, self.length).digest

    def add_lean(self, pieces: Iterable[bytes]) -> None:
        edges = self._take(pieces)
        self.cursor = Cursor(self.length, edges, self.length, self.sum, self._edit.state.end.records)

    def add_history(self, start: Position) -> None:
        """Append the history from there on, byte for byte."""
        end = self._edit.state.end
        if start != end:
            edges = self._take(piece.data for piece in self._edit.archive.pieces(start))
            self.cursor = self.cursor.advanced(start.records, end.records, self.length, edges)

    @property
    def sum(self) -> int:
        return self._hasher.intdigest()


def archive_closed_source(edit: Edit, source: File) -> os.stat_result:
    """Archive the source to its end at a moment when nobody is writing, and say how it then stood."""
    for _ in range(_ATTEMPTS):
        status = source.stat()
        ingest(edit, to_end=True)
        quiet_before = writers.caution(source).quiet_before
        if quiet_before and abs(clock.now() - source.stat().st_mtime) < quiet_before:
            raise BusyError(
                f"{source.path}: this system cannot tell for certain who is writing to it, so it must be "
                "unchanged for a minute first. Try again then."
            )
        if edit.state.source.offset >= status.st_size and not writers.is_open(source):
            return status
        clock.sleep(0.01)
    raise BusyError(f"{source.path}: a process has it open for writing. Try again when the agent is done.")


def _is_untouched(edit: Edit, source: File, status: os.stat_result) -> bool:
    if writers.is_open(source) or not source.is_at(edit.names.source):
        return False
    now = source.stat()
    same = (Stamp.of(now), now.st_ctime_ns) == (Stamp.of(status), status.st_ctime_ns)
    return same and now.st_size == edit.state.source.offset and disk.why_not_ours(now) is None


def trusted_stamp(status: os.stat_result) -> tuple[int, ...]:
    """The stamp, if it is old enough that any later write will alter it. Timestamps tick coarsely."""
    tick = 2.0 if status.st_mtime_ns % 10**9 == 0 else 0.05
    return tuple(Stamp.of(status)) if clock.now() - status.st_mtime > tick else ()


def _is_between_writes(edit: Edit, source: File) -> bool:
    """Wait a little for a moment when a busy writer has the file closed."""
    for _ in range(100):
        if not writers.is_open(source):
            return source.is_at(edit.names.source) and disk.why_not_ours(source.stat()) is None
        clock.sleep(0.001)
    return False


def swap_in(
    edit: Edit,
    new: Replacement,
    status: os.stat_result,
    *,
    verified: tuple[int, ...] = (),
    restores: bool = False,
    insist: bool = False,
) -> None:
    """Exchange the source, which stood at `status`, for the replacement. `settle` finishes the job.

    An agent that writes every few milliseconds never leaves a gap long enough. With `insist` the exchange
    then goes ahead, and its latest lines count as late writes. The caller must see to the next rotation.
    """
    source, generation = edit.view.source, edit.state.generation
    assert source
    for attempt in range(_ATTEMPTS):
        far_behind = source.size() - status.st_size > _MOST_CARRIED  # copying that much would fill the disk
        if (
            insist
            and (far_behind or attempt >= _POLITE_ATTEMPTS)
            and not writers.caution(source).quiet_before
        ):
            may_go = partial(_is_between_writes, edit, source)
        else:
            may_go = partial(_is_untouched, edit, source, status)
        if may_go() and _try_exchange(edit, new, source, may_go, verified, restores):
            return
        if far_behind or edit.session.watch.profile.idle_only or not source.is_at(edit.names.source):
            break
        # The agent wrote meanwhile. Carry its lines over rather than start again.
        reached, verified = edit.state.end, ()
        status = archive_closed_source(edit, source)
        if edit.state.generation != generation:
            break
        new.add_history(reached)
    raise BusyError(f"{source.path}: it kept changing, so it was left in place. Try again.")


def _try_exchange(
    edit: Edit,
    new: Replacement,
    source: File,
    may_go: Callable[[], bool],
    verified: tuple[int, ...],
    restores: bool,
) -> bool:
    folder = edit.names.folder
    swap = Swap(
        f"{OWN_PREFIX}-{secrets.token_hex(8)}{SWAP_SUFFIX}", False, new.cursor, new.sum, restores, verified
    )
    if new.length == edit.state.source.offset and digest_of(source.chunks(0, new.length)) == new.sum:
        # Recovery could not tell two equal files apart, and the one in place will do.
        edit.commit(replace(after_exchange(edit.state, swap), swap=None, epoch=edit.state.epoch + 1))
        return True
    new.resemble(source)
    new.sync()
    temporary = folder / swap.name
    edit.commit(replace(edit.state, swap=swap, epoch=edit.state.epoch + 1, mtime_ns=new.stat().st_mtime_ns))
    disk.rename_new(new.path, temporary)
    try:
        disk.sync_folder(folder)
        if exchanged := may_go():
            disk.exchange(temporary, edit.names.source)
    except FileNotFoundError:
        exchanged = False
    except Exception:
        edit.reopen()
        edit.recover()
        raise
    if exchanged:
        disk.sync_folder(folder)
        edit.commit(after_exchange(edit.state, swap))
        edit.reopen()
        return True
    disk.rename_new(temporary, new.path)
    disk.sync_folder(folder)
    edit.commit(replace(edit.state, swap=None))
    return False


def settle(edit: Edit) -> float:
    """Archive late writes to the displaced file, and unlink it when safe. Returns how long to wait, or 0."""
    file, quiet = edit.view.displaced, edit.session.quiet
    if file is None:
        return 0
    wait = quiet.remaining(file)
    stamp = file.stamp()
    ingest_displaced(edit)
    swap = edit.state.swap
    if wait or swap is None:
        return wait
    edit.require_own_archive()
    edit.archive.reread()
    if swap.verified != tuple(stamp) and not holds(edit, file, swap.cursor):
        start_generation(edit, file)
        ingest_displaced(edit)
    elif quiet.may_unlink(file) and file.size() == swap.cursor.offset:
        disk.unlink(file.path)
        edit.reopen()
        edit.recover()
        return 0
    return writers.caution(file).grace
