"""What is known about one session: the input of the plan, and of every report."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from rolloutd.fs.disk import Stamp
from rolloutd.fs.writers import Hold


class Condition(StrEnum):
    """The `state` that `ls` shows."""

    RAW = "raw"
    ARCHIVED = "archived"
    LEAN = "lean"
    EMPTIED = "emptied"
    RESTORED = "restored"
    ARCHIVE_ONLY = "archive-only"
    ORPHAN = "orphan"
    COMPRESSED = "compressed"
    KEPT = "kept"
    DAMAGED = "damaged"
    SKIPPED = "skipped"


class Continuity(Enum):
    """How the source stands to what is archived of it."""

    CONTINUES = auto()
    TOUCHED = auto()  # changed without growing, so it must be compared in full
    REPLACED = auto()


class Packed(Enum):
    """Whether it is a `.jsonl.zst`."""

    NO = auto()
    LOOSELY = auto()  # with a short window
    TIGHTLY = auto()
    AS_WELL = auto()  # there is one beside the plain file


class Unsealed(NamedTuple):
    """How an archive's own file has grown since it was last sealed."""

    length: int
    sealed_length: int
    commits: int
    commit_overhead: int  # the labels and the state of one


@dataclass(frozen=True, slots=True)
class Facts:
    path: Path
    mtime: float = 0  # the source's last
    newest_archived: float | None = None  # the latest mtime that the archive has seen
    stamp: Stamp | None = None  # None where the source is missing
    source_bytes: int = 0  # allocated, with any displaced file
    archive_bytes: int = 0  # allocated
    unsealed: Unsealed | None = None  # None where the archive is sealed, or there is none
    part_bytes: int = 0  # of `archive_bytes`, those in its parts
    trimmable: bool = False  # no log is still to be compared with its oldest records
    history_size: int = 0
    lean_size: int = 0  # how much of the source is a lean file
    lag: int = 0  # bytes not archived yet
    continuity: Continuity = Continuity.CONTINUES
    unexamined: int = 0  # bytes that no rotation has looked at
    lacks_lines: bool = False  # the source lacks lines that the history has
    pending_change: bool = False  # one is under way or was interrupted
    diverted: bool = False  # that change lasts as long as its writer keeps the displaced file open
    dropped: bool = False  # the source is missing because a quota removed it
    emptied: bool = False
    mid_line: bool = False
    pinned: bool = False
    restored: bool = False
    held: Hold | None = None
    stuck: bool = False  # lossless work on it has just failed, and is not worth waiting for
    problem: str = ""  # why it is left alone altogether
    damaged: bool = False
    unreadable: bool = False
    profile: str = ""  # the one that last changed it
    generation: int = 1
    predecessor: Path | None = None  # the name whose archive it continues
    packed: Packed = Packed.NO
    vaulted: bool = False
    time_inside: float = 0  # of its last line; looked up only to break a tie

    @property
    def is_packed(self) -> bool:
        """Its stamp and size are then those of the compressed file."""
        return self.packed in (Packed.LOOSELY, Packed.TIGHTLY)

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    @property
    def last_written(self) -> float:
        """What its age counts from. An old copy put over the log does not move it back."""
        return self.mtime if self.newest_archived is None else max(self.mtime, self.newest_archived)

    @property
    def disk_bytes(self) -> int:
        return self.source_bytes + self.archive_bytes

    @property
    def sealed(self) -> bool:
        return self.unsealed is None

    @property
    def needs_archiving(self) -> bool:
        return self.lag > 0 or self.continuity != Continuity.CONTINUES

    @property
    def is_compacted(self) -> bool:
        """Its source is as small as rotation can make it."""
        return not (self.needs_archiving or self.unexamined or self.lacks_lines or self.pending_change)

    @property
    def condition(self) -> Condition:
        if self.problem:
            return Condition.DAMAGED if self.damaged else Condition.SKIPPED
        if self.stamp is None and self.vaulted:
            return Condition.KEPT
        if self.is_packed:
            return Condition.COMPRESSED
        if self.stamp is None:
            return Condition.ARCHIVE_ONLY if self.dropped else Condition.ORPHAN
        if self.restored:
            return Condition.RESTORED
        if self.emptied:
            return Condition.EMPTIED
        if self.lean_size:
            return Condition.LEAN
        return Condition.ARCHIVED if self.archive_bytes else Condition.RAW
