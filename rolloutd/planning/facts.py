"""What is known about one session: the input of the plan, and of every report."""

from dataclasses import dataclass
from pathlib import Path

from rolloutd.fs.disk import Stamp


@dataclass(frozen=True, slots=True)
class Facts:
    path: Path
    mtime: float = 0  # the source's last
    stamp: Stamp | None = None  # None where the source is missing
    source_bytes: int = 0  # allocated, with any displaced file
    archive_bytes: int = 0  # allocated
    history_size: int = 0
    lean_size: int = 0  # how much of the source is a lean file
    lag: int = 0  # bytes not archived yet
    untried: int = 0  # bytes that no rotation has looked at
    late: bool = False  # the source lacks lines that the history has
    unfinished: bool = False  # a change is under way or was interrupted
    sealed: bool = True  # also where there is no archive
    dropped: bool = False  # the source is missing because a quota removed it
    pinned: bool = False
    restored: bool = False
    held: bool = False  # open for writing
    stuck: bool = False  # lossless work on it has just failed, and is not worth waiting for
    problem: str = ""  # why it is left alone altogether
    damaged: bool = False
    unreadable: bool = False
    profile: str = ""  # the one that last changed it
    generation: int = 1
    former: Path | None = None  # the missing source whose archive it continues

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    @property
    def disk_bytes(self) -> int:
        return self.source_bytes + self.archive_bytes

    @property
    def is_settled(self) -> bool:
        """Its source is as small as rotation can make it."""
        return not (self.lag or self.untried or self.late or self.unfinished)

    @property
    def state(self) -> str:
        if self.problem:
            return "damaged" if self.damaged else "skipped"
        if self.stamp is None:
            return "archive-only" if self.dropped else "orphan"
        if self.restored:
            return "restored"
        if self.lean_size:
            return "lean"
        return "archived" if self.archive_bytes else "raw"
