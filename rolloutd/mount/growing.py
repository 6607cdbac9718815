"""Shows each session as a growing file in which no byte ever moves, and serves reads from such files.

A history itself can lose two things: lines that the agent overwrites before they are archived, and its oldest
lines, to `max_archive_size`. Readers hold offsets beyond both. So the mount keeps their room for as long as
it lasts, and fills it with the lines that it had shown if it still has them, and otherwise with blank lines.

A file that its agent rewrites whole is the exception: each version is a new file, and only the last is shown.
"""

from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from rolloutd.catalog.paths import log_at
from rolloutd.errors import BusyError, NotFoundError, RolloutdError
from rolloutd.log.reading.access import RandomAccess
from rolloutd.log.reading.reader import History
from rolloutd.platform import disk

_LONGEST_COPY = 16 << 20
_BLANK_LINE = b" " * 4095 + b"\n"
_MEMORY = 256 << 20
_MOST_AT_HAND = 48  # each has a few files open
_ATTEMPTS = 3


@dataclass
class Allowance:
    """The memory budget that all mounted files share for copies of lines that are not archived yet."""

    left: int = 64 << 20


class _Splice(NamedTuple):
    """A range of a mounted file that is kept for lines that were shown and then lost from the log.

    If `lines` is None, it reads as blank lines.
    """

    at: int  # in the history
    size: int
    lines: bytes | None


class FromHistory(NamedTuple):
    """A range of bytes that has to be read from the log's history."""

    offset: int
    size: int


class GrowingFile:
    """One log as the mount shows it, with the mapping from offsets in that file to the log's history."""

    def __init__(self, source: Path, allowance: Allowance) -> None:
        self._find_log(source)
        self._allowance = allowance
        self.mtime_ns = 0
        self.unreadable_beyond = False  # reading on from its end is an error, not the end
        self.version = 0  # rises with every change
        self.life = 0  # rises when it becomes another file altogether
        self._followed = False
        self._seen: tuple[object, ...] | None = None
        self._displaced: Path | None = None
        self._origin = self._first = self._archived = self._end = self._generation = 0
        self._unarchived: bytes | None = None
        self._splices: list[_Splice] = []

    @property
    def size(self) -> int:
        return self._end - self._origin + sum(each.size for each in self._splices)

    def _find_log(self, source: Path) -> None:
        self.log = log_at(source)
        # Every read looks at these. Setting a source aside shows in the source, and parity adds no line.
        left_out = (self.log.names.aside, self.log.names.parity)
        self._watched = [str(each) for each in self.log.main_files() if each not in left_out]

    def follow(self) -> None:
        """Note that someone reads the file, so that its unarchived lines are worth keeping a copy of."""
        if not self._followed:
            self._followed, self._seen = True, None

    def refresh(self) -> None:
        """Catch up with any change to the log's files. Raise NotFoundError once the session has gone."""
        displaced = self._displaced and disk.stamp(self._displaced)
        stamps = [disk.stamp(path) for path in self._watched]
        if self._seen == (*stamps, displaced.size if displaced else None):
            return
        try:
            if self.version:
                self._find_log(self.log.source)  # another store may have it by now
            with self.log.history() as history:
                self._take_in(history)
                file = history.view.displaced
                self._displaced = file.path if file else None
                self._seen = (*stamps, history.tails[0].stop if file else None)
                if history.view.damage:  # a missing part may come back
                    self._seen = None
        except NotFoundError:
            self._start_over(0)
            raise
        except (OSError, RolloutdError):
            self.unreadable_beyond, self._seen = True, None
        if self.unreadable_beyond and (stamp := next(filter(None, stamps), None)):
            self.mtime_ns = stamp.mtime_ns
        self.version += 1

    def locate(self, offset: int, size: int) -> bytes | FromHistory:
        """Return up to `size` bytes at this offset, or the range of the history that holds them.

        The answer stops where history, kept lines or blank lines give way to another kind. At the end it is
        b"".
        """
        at, stop = self._origin + offset, self._end
        for splice in self._splices:
            if at < splice.at:
                stop = splice.at
                break
            if (skip := at - splice.at) < splice.size:
                return splice.lines[skip : skip + size] if splice.lines else _blanks(splice.size - skip, size)
            at -= splice.size
        if at < self._first:
            return _blanks(min(stop, self._first) - at, size)
        return FromHistory(at, min(size, stop - at)) if at < stop else b""

    def _take_in(self, history: History) -> None:
        archived, archive = history.state.end.size, history.view.archive
        self.unreadable_beyond = bool(history.view.damage)
        if not self._end:
            self._origin = self._first = history.first.size
        if archive and history.view.damage:
            self._end = max(self._end, history.size, archive.head.history_size if archive.head else 0)
            return
        if not history.is_transcript:
            self._start_over(history.generation_start)
        elif archived < self._archived:
            self._start_over(history.first.size)
        elif self._archived and (kept := self._kept_until(history)) < self._end:
            self._keep_room_for_the_rest(kept)  # until it has an archive, it is just the plain file
        self._first, self._archived, self._end = history.first.size, archived, history.size
        self._generation = _generation_of(history)
        self._copy_unarchived(history)
        facts = self.log.facts_of(history.view)
        self.mtime_ns = (
            facts.stamp.mtime_ns if facts.stamp and not facts.diverted else round(facts.mtime * 1e9)
        )

    def _start_over(self, origin: int) -> None:
        self._allowance.left += len(self._unarchived or b"") + sum(
            len(each.lines or b"") for each in self._splices
        )
        self._origin = self._first = self._end = origin
        self._archived, self._unarchived, self._splices, self._seen = 0, None, [], None
        self.life += 1

    def _kept_until(self, history: History) -> int:
        """Return the offset up to which the history still has what the mount has shown."""
        if self._unarchived is not None and history.first.size <= self._archived:
            now, same = b"".join(history.chunks(self._archived, self._end)), 0
            for line in BytesIO(self._unarchived):
                if not now.startswith(line, same):
                    break
                same += len(line)
            return self._archived + same
        if _generation_of(history) > self._generation:
            return max(self._archived, history.generation_start)
        return self._end if history.size >= self._end else history.state.end.size

    def _keep_room_for_the_rest(self, kept: int) -> None:
        lines = self._unarchived and self._unarchived[kept - self._archived :]
        if lines and not lines.endswith(b"\n"):
            lines += b"\n"
        self._allowance.left -= len(lines or b"")
        # What was spliced in further on keeps its place among these lines.
        later = [each for each in self._splices if each.at > kept]
        del self._splices[len(self._splices) - len(later) :]
        cuts = [0, *(each.at - kept for each in later), len(lines) if lines else self._end - kept]
        for (start, stop), following in zip_longest(pairwise(cuts), later):
            self._splices.append(_Splice(kept, stop - start, lines[start:stop] if lines else None))
            if following:
                self._splices.append(following._replace(at=kept))

    def _copy_unarchived(self, history: History) -> None:
        self._allowance.left += len(self._unarchived or b"")
        self._unarchived, size = None, self._end - self._archived
        if self._followed and self._archived and 0 < size <= min(_LONGEST_COPY, self._allowance.left):
            self._unarchived = b"".join(history.chunks(self._archived))
            self._allowance.left -= len(self._unarchived)


def _generation_of(history: History) -> int:
    return history.state.generation + sum(not tail.continues for tail in history.tails)


def _blanks(left: int, size: int) -> bytes:
    """Return up to `size` bytes from a run of blank lines that ends, with a newline, `left` bytes on."""
    size, skip = min(size, left), -left % len(_BLANK_LINE)
    return (_BLANK_LINE * ((skip + size) // len(_BLANK_LINE) + 1))[skip : skip + size]


class _AtHand(NamedTuple):
    access: RandomAccess
    life: int
    version: int

    def serves(self, file: GrowingFile, wanted: FromHistory) -> bool:
        """Return whether this open history can still serve the wanted range of the file.

        What was archived stays true. Anything else holds only for the version of the file that it came from.
        """
        archived = wanted.offset + wanted.size <= self.access.history.state.end.size
        return self.life == file.life and (archived or self.version == file.version)


class Readers:
    """Serves reads for any number of open files in bounded memory, closing the least recently used logs."""

    def __init__(self) -> None:
        self._at_hand: dict[int, _AtHand] = {}

    def read(self, handle: int, file: GrowingFile, offset: int, size: int) -> bytes:
        """Return `size` bytes of the file from this offset, or fewer if it ends or is damaged first.

        It never stops short otherwise, since few programs expect that.
        """
        pieces: list[bytes | memoryview] = []
        try:
            file.refresh()
            while size and (piece := self._piece(handle, file, offset, size)):
                pieces.append(piece)
                offset, size = offset + len(piece), size - len(piece)
            if size and file.unreadable_beyond:
                raise RolloutdError(f"{file.log.source}: it cannot be read to its end.")
        except (OSError, RolloutdError):
            if not pieces:
                raise
        self._make_room(handle)
        return b"".join(pieces)

    def close(self, handle: int) -> None:
        if at_hand := self._at_hand.pop(handle, None):
            at_hand.access.history.close()

    def _piece(self, handle: int, file: GrowingFile, offset: int, size: int) -> bytes | memoryview:
        for _ in range(_ATTEMPTS):
            wanted = file.locate(offset, size)
            if isinstance(wanted, bytes):
                return wanted
            try:
                life, access = file.life, self._access(handle, file, wanted)
                piece = access.read(*wanted)
                file.refresh()  # the agent may have started anew between the look and the read
                now = file.locate(offset, size)
                same = isinstance(now, FromHistory) and now.offset == wanted.offset and now.size >= len(piece)
                if piece and same and file.life == life:
                    return piece
            except BusyError:
                file.refresh()
            self.close(handle)
        raise BusyError(f"{file.log.source}: it is changing too quickly to be read.")

    def _access(self, handle: int, file: GrowingFile, wanted: FromHistory) -> RandomAccess:
        if (at_hand := self._at_hand.get(handle)) and at_hand.serves(file, wanted):
            return at_hand.access
        self.close(handle)
        access = RandomAccess(file.log.history())
        self._at_hand[handle] = _AtHand(access, file.life, file.version)
        return access

    def _make_room(self, handle: int) -> None:
        if handle in self._at_hand:
            self._at_hand[handle] = self._at_hand.pop(handle)
        if self._is_over():
            for each in self._at_hand.values():
                each.access.keep_only_the_last()
        while len(self._at_hand) > 1 and (len(self._at_hand) > _MOST_AT_HAND or self._is_over()):
            self.close(next(iter(self._at_hand)))

    def _is_over(self) -> bool:
        return sum(each.access.memory for each in self._at_hand.values()) > _MEMORY
