"""Defines the state that ends each commit, so that the archive itself holds all that is needed to carry on.

Only `transitions` makes a new one. `state_record` encodes it and reads it back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple, Self

Unknown = Mapping[str, object]
"""Keys that a later release wrote. They are written back as they were."""


class Position(NamedTuple):
    """A point in the history, as counts of what lies before it."""

    records: int = 0
    lines: int = 0  # newlines
    size: int = 0

    def plus(self, records: int, lines: int, size: int) -> "Position":
        return Position(self.records + records, self.lines + lines, self.size + size)

    def minus(self, other: "Position") -> "Position":
        return self.plus(-other.records, -other.lines, -other.size)


ORIGIN = Position()


class Landmark(NamedTuple):
    """A frame label's offset in the archive file, and the point in the history at which that frame begins."""

    at: int
    position: Position


class Part(NamedTuple):
    """A file beside the archive that holds a stretch of its older records."""

    tag: str
    start: Position
    end: Position


class Loose(NamedTuple):
    """The archive's length when it was last recompressed (`at`), and the number of commits since."""

    at: int = 0
    commits: int = 0


class Chain(NamedTuple):
    """The newest record of a chain of deltas. The next line may copy from it."""

    record: int
    size: int
    weight: int
    depth: int
    start: int = 0  # in the history; with the record's checksum, this finds its bytes in the source
    sum: int = 0  # This is the record's checksum, or 0 if its place in the history is not noted.


@dataclass(frozen=True, slots=True)
class Cursor:
    """Says how far a file is archived (`offset`), and what its bytes up to there consist of.

    They are a lean part, which is the shortened text that a rotation wrote, and then the records in `spans`.
    """

    offset: int = 0
    edges: int = 0  # hash of the first and last of those bytes
    lean_size: int = 0
    lean_sum: int = 0
    covers: int | None = None  # the lean part stands for the records before this; None if for nothing
    spans: tuple[tuple[int, int], ...] = ()
    punched: int = 0  # This many bytes, in place of a lean part, were verified and may now be a hole.
    unknown: Unknown = field(default_factory=dict)

    def advanced(self, first: int, stop: int, offset: int, edges: int) -> Self:
        """Return this bookmark moved to `offset`, now that records `first` up to `stop` hold those bytes."""
        spans = self.spans
        if spans and spans[-1][1] == first:
            spans, first = spans[:-1], spans[-1][0]
        return replace(self, offset=offset, edges=edges, spans=(*spans, (first, stop)))


class Stage(Enum):
    """How far replacing the agent's file has come, which says if the file beside it is the new or the old."""

    INTENDED = auto()  # the temporary name holds the replacement, unless the exchange has happened
    EXCHANGED = auto()  # it holds the displaced file
    SET_ASIDE = auto()  # the displaced file is a source that a deletion had set aside


@dataclass(frozen=True, slots=True)
class Swap:
    """A second file beside the agent's: its replacement, or the old file that was swapped out."""

    stage: Stage
    name: str | None  # one that was set aside is named after the source
    cursor: Cursor
    sum: int = 0  # of the whole replacement
    restores: bool = False
    verified: tuple[int, ...] = ()  # the source's stamp when all of it was compared with the archive
    diverted: bool = False  # a writer that never closes is left in the displaced file
    unknown: Unknown = field(default_factory=dict)


Range = tuple[Position, Position]


class LeanEdit(NamedTuple):
    """Notes that the log's current version began when someone edited its shortened (lean) file.

    Otherwise a new version, or generation, means that the agent started anew.
    """

    stood_for: tuple[Range, ...]
    resumes: Position | None = None  # where the agent's own lines go on; None until the edit is archived


class Resets(NamedTuple):
    """What is known of the gaps where an agent overwrote its log and said how long that had been."""

    missing: int = 0  # bytes, in all
    losses: tuple[tuple[int, int], ...] = ()  # For the latest gaps, this has the line and the bytes missing.
    left_at: int | None = (
        None  # how much of the overwritten file was archived, until a new first line is read
    )
    last: int = 0  # This is the hash of the latest line that told of a reset, to recognise an old copy of it.


@dataclass(frozen=True, slots=True)
class State:
    """All that a commit records about the history, and about how the log's files relate to it."""

    end: Position = ORIGIN
    first: Position = ORIGIN  # what came before it was trimmed
    parts: tuple[Part, ...] = ()
    anchor: Landmark | None = None  # a live rotation needs nothing from before it
    loose: Loose = Loose()  # noqa: RUF009
    mid_line: bool = False  # the history ends in the middle of a line
    start: Position = ORIGIN  # of the current generation
    generation: int = 1
    gaps: tuple[int, ...] = ()  # the latest lines before which others may be missing
    resets: Resets = Resets()  # noqa: RUF009
    epoch: int = 0  # rises whenever the source stops holding what it held
    mtime_ns: int = 0
    newest_ns: int = 0  # the latest mtime seen, where the source now has an earlier one
    restored_ns: int = 0  # an mtime that `restore` gave the source, and that is no sign of a write
    mode: int = 0  # the source's permissions, where a restored file must have others than 0600
    source: Cursor = field(default_factory=Cursor)
    swap: Swap | None = None
    chains: tuple[Chain, ...] = ()
    lacks_lines: bool = False  # the source lacks lines that the history has, until it is rotated again
    examined_size: int = 0  # the source's size when a rotation last had nothing more to gain
    emptied: bool = False  # rotation left an empty file
    restored: bool = False
    was_freed: bool = False  # The agent has begun the file anew because rolloutd had taken it away.
    imported: bool = False  # The archive came from another machine, and its file has not been here yet.
    sealed: bool = False
    unexplained_lean: bool = False  # a lean file that no archive explained was archived as it stood
    lean_edit: LeanEdit | None = None
    profile: str = ""
    title: str = ""
    title_rules: int = 0
    long_name: bytes = b""  # the source's name, where it is too long to be part of the archive's
    unknown: Unknown = field(default_factory=dict)

    @property
    def full_file(self) -> tuple[Range, ...]:
        """Return the ranges of the history that the agent's file would hold without rolloutd."""
        if self.lean_edit is None:
            return ((self.start, self.end),)
        return (*self.lean_edit.stood_for, (self.lean_edit.resumes or self.end, self.end))

    @property
    def requires(self) -> tuple[str, ...]:
        """Return the features in use that a release must know, or it would misread the archive."""
        in_use = {"parts": self.own_start != ORIGIN, "holes": self.swap and self.swap.cursor.punched}
        return tuple(name for name, used in in_use.items() if used)

    @property
    def live_parts(self) -> tuple[Part, ...]:
        """Return the files of older records (parts) that a trim has not deleted from the history.

        Trimmed ones stay in `parts` until their files are gone.
        """
        return tuple(part for part in self.parts if part.end > self.first)

    @property
    def own_start(self) -> Position:
        """Return the position at which the main archive file's records begin, after any older parts."""
        return self.parts[-1].end if self.parts else self.first


NOTHING_ARCHIVED = State()
