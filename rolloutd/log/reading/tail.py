"""Finds the part of a log that is not archived yet, and the places where a history may lack lines."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from rolloutd.archive import transitions
from rolloutd.archive.diff import after_newlines
from rolloutd.archive.state import State
from rolloutd.archive.transitions import Reset, Side
from rolloutd.errors import BusyError
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.reading.identity import Edges, has_mark
from rolloutd.platform.disk import CHUNK, File
from rolloutd.units import format_size

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent


TAIL_CHUNK = 4 * CHUNK
_LINE_END = 1024


class Tail(NamedTuple):
    """The bytes at the end of a log file that were not yet archived when reading began.

    The file is the agent's current one, or the old one that a rotation has replaced.
    """

    file: File
    start: int
    stop: int
    edges: Edges
    continues: bool
    # This reads a range of the tail from the archive instead, if that has changed since.
    read_later: Callable[["Tail", int, int], bytes | None]

    @property
    def size(self) -> int:
        return self.stop - self.start

    def chunks(self, skip: int = 0) -> Iterator[bytes]:
        at = self.start + skip
        while at < self.stop:
            chunk = self.read(at, min(TAIL_CHUNK, self.stop - at))
            at += len(chunk)
            yield chunk

    def read(self, at: int, size: int) -> bytes:
        """Return bytes of the file as they were when the history was opened.

        Raise BusyError if they have been overwritten and lost.
        """
        chunk = self.file.read(at, size)
        intact = len(chunk) == size and Edges.read(self.file, self.stop) == self.edges
        # Zeros may be a hole that was punched after these bytes were archived.
        if (not intact or 0 in chunk) and (archived := self.read_later(self, at, size)):
            return archived
        if not intact:
            raise self.overwritten()
        return chunk

    def overwritten(self) -> BusyError:
        return BusyError(f"{self.file.path}: it was overwritten while being read. Try again.")


class FixedTail(Tail):
    """A log's end whose bytes come from a pack, and so cannot be overwritten while they are read."""

    def read(self, at: int, size: int) -> bytes:
        return self.file.read(at, size)


class Gaps(NamedTuple):
    """The places where a history may lack lines, with the size of each loss where that is known."""

    unmeasured: list[int]  # the lines that follow a gap of unknown size
    measured: list[tuple[int, int]]  # the line, and the bytes missing before it
    missing: int  # bytes in all, including those whose place is no longer known

    @property
    def any(self) -> bool:
        return bool(self.unmeasured or self.missing)

    def notes(self) -> list[str]:
        notes = []
        if self.unmeasured:
            where = ", ".join(map(str, self.unmeasured))
            notes.append(
                "lines may be missing where it was overwritten, re-created or repaired, "
                f"just before line {where}"
            )
        if self.missing:
            places = ", ".join(f"{format_size(size)} before line {line}" for line, size in self.measured)
            notes.append(
                f"{self.missing:,} bytes are missing, which the agent overwrote before they were archived"
                + (f" ({places})" if places else "")
            )
        return notes


def reset_in(file: File, stop: int, profile: "Agent") -> Reset | None:
    """Return what the file's first line says about the size of the file that it overwrote, if anything.

    Return None for a shortened (lean) file, whose first line describes an overwrite that is already known.
    """
    if profile.writing.size_before_reset is None or has_mark(file):
        return None
    end = after_newlines(file.chunks(0, min(stop, LONGEST_PARSED_LINE)), 1)
    ending = file.read(max(0, end - _LINE_END), min(end, _LINE_END))
    size = profile.writing.size_before_reset(ending)
    return None if size is None else Reset(size, xxhash.xxh3_64_intdigest(ending))


def gaps_in(state: State, tails: list[Tail], source: File | None, profile: "Agent | None") -> Gaps:
    """Return where the history may lack lines, as that will be recorded once all of the log is archived."""
    for tail in tails:
        side = Side.SOURCE if tail.file is source else Side.DISPLACED
        if not tail.continues:
            state = transitions.new_generation(state, side)
        if profile and side == Side.SOURCE and tail.start == 0 < tail.stop:
            state = transitions.first_line_read(state, reset_in(tail.file, tail.stop, profile))
    measured = [each for each in state.resets.losses if each[0] > state.first.lines]
    unmeasured = sorted(set(state.gaps) - {line for line, _ in measured})
    return Gaps(unmeasured, measured, state.resets.missing)
