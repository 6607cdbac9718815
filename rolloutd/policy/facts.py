"""Defines what is known about one log, which is the input of the plan and of every report."""

from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.names import Names
from rolloutd.platform.disk import Stamp
from rolloutd.platform.writers import Hold


class Condition(StrEnum):
    """The condition of a log, which `ls` shows as its `state`."""

    RAW = "raw"
    ARCHIVED = "archived"
    LEAN = "lean"
    EMPTIED = "emptied"
    RESTORED = "restored"
    ARCHIVE_ONLY = "archive-only"
    ORPHAN = "orphan"
    COMPRESSED = "compressed"
    KEPT = "kept"
    FREED = "freed"
    DAMAGED = "damaged"
    SKIPPED = "skipped"


class Continuity(Enum):
    """How the agent's file relates to what is archived of it."""

    CONTINUES = auto()
    TOUCHED = auto()  # changed without growing, so it must be compared in full
    REPLACED = auto()


class Change(Enum):
    """The kind of change that has begun on a log and is not finished yet."""

    UNFINISHED = auto()  # it is under way or was interrupted
    DIVERTED = auto()  # it lasts as long as its writer keeps the displaced file open


class Coverage(Enum):
    """How many of an archive's files have parity that was made for them as they are."""

    NONE = auto()  # there is no parity at all
    SOME = auto()
    ALL = auto()


class Problem(NamedTuple):
    """An error or refusal because of which rolloutd leaves a log alone altogether."""

    message: str
    damaged: bool = False
    unreadable: bool = False


class Unsealed(NamedTuple):
    """How the main archive file has grown since it was last recompressed (sealed)."""

    length: int
    sealed_length: int
    commits: int
    commit_overhead: int  # bytes of labels and state in one commit


class ArchiveFacts(NamedTuple):
    """What is known about a log's archive. The defaults stand for a log that has none."""

    allocated: int = 0
    in_parts: int = 0  # how much of `allocated` is in parts
    newest_mtime: float | None = None  # the latest mtime that the archive has recorded for the source
    unsealed: Unsealed | None = None
    trimmable: bool = False  # no log is still to be compared with its oldest records
    profile: str = ""  # the one that last changed it
    generation: int = 1
    imported: bool = False  # Its file has only ever been on another machine.
    is_packed: bool = False  # It has no archive of its own, and `allocated` is its share of a pack.
    names: Names | None = None  # These say where it was found.
    parity: Coverage | None = None  # None where there is no archive


class Facts(NamedTuple):
    """What is known about one log and its archive at one moment."""

    path: Path
    mtime: float = 0  # the source's last known mtime
    stamp: Stamp | None = None  # None where the source is missing
    form: Condition = Condition.RAW
    source_bytes: int = 0  # allocated, with any displaced file
    archive: ArchiveFacts = ArchiveFacts()
    history_size: int = 0
    lean_size: int = 0  # how much of the source is a lean file
    lag: int = 0  # bytes not archived yet
    continuity: Continuity = Continuity.CONTINUES
    unexamined: int = 0  # bytes that its method has yet to try to shrink
    lacks_lines: bool = False  # the source lacks lines that the history has
    change: Change | None = None
    pinned: bool = False
    restored: bool = False
    restored_at: float = 0  # when it last was brought back
    owner: Path | None = None  # its session's own log, where the watch may free that session
    held: "Hold | None" = None
    is_bounded: bool = False  # its agent keeps it small, so only a quota or a request rotates it
    needed_by: str = ""  # another agent than its watch's, which needs the file as it is
    stuck: bool = False  # lossless work on it has just failed, and is not worth waiting for
    problem: Problem | None = None

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    @property
    def last_written(self) -> float:
        """Return the time that the log's age counts from. An old copy put over it does not move that back."""
        newest = self.archive.newest_mtime
        return self.mtime if newest is None else max(self.mtime, newest)

    @property
    def disk_bytes(self) -> int:
        return self.source_bytes + self.archive.allocated

    @property
    def was_deleted(self) -> bool:
        """Return whether someone has deleted the log on this machine, and left its archive."""
        return self.condition == Condition.ORPHAN and not self.archive.imported

    @property
    def is_stored(self) -> bool:
        """Return whether rolloutd has stored the log, in an archive or as a compressed file."""
        return self.archive.allocated > 0 or self.form == Condition.COMPRESSED

    @property
    def damaged(self) -> bool:
        return self.problem is not None and self.problem.damaged

    @property
    def is_failing(self) -> bool:
        """Return whether the log is damaged or unreadable, and not merely one that is not ours to change."""
        return self.problem is not None and (self.problem.damaged or self.problem.unreadable)

    @property
    def diverted(self) -> bool:
        return self.change == Change.DIVERTED

    @property
    def needs_archiving(self) -> bool:
        return self.lag > 0 or self.continuity != Continuity.CONTINUES

    @property
    def is_compacted(self) -> bool:
        """Return whether the agent's file is fully archived, and as small as rolloutd can make it."""
        return not (self.needs_archiving or self.unexamined or self.lacks_lines or self.change)

    @property
    def condition(self) -> Condition:
        if self.problem:
            return Condition.DAMAGED if self.damaged else Condition.SKIPPED
        return self.form
