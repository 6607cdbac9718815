"""What a plan is made of: one step for one session, and the rule that calls for it."""

from enum import StrEnum
from typing import NamedTuple, Self

from rolloutd.history.facts import Facts


class Step(StrEnum):
    FINISH = "finish"
    ARCHIVE = "archive"
    ROTATE = "rotate"
    SEAL = "seal"
    DROP = "drop-lean"
    DELETE = "delete"
    FREE = "free"
    TRIM = "trim"
    RESTORE = "restore"
    # No plan has these: only the user asks for them.
    REPAIR = "repair"
    REDACT = "redact"
    IMPORT = "import"
    PIN = "pin"
    UNPIN = "unpin"


REMOVALS = (Step.DROP, Step.DELETE, Step.FREE)


class Rule(StrEnum):
    MAX_FILE_SIZE = "max_file_size"
    IDLE_AFTER = "idle_after"
    MAX_DIR_SIZE = "max_dir_size"
    MAX_ARCHIVE_SIZE = "max_archive_size"
    MAX_AGE = "max_age"
    FREE_AFTER = "free_after"
    FREE_ABOVE = "free_above"
    BEFORE = "before"
    ORPHAN = "orphan"
    NEW_LINES = "new_lines"
    LATE_WRITE = "late_write"
    OVERHEAD = "overhead"
    RECOVERY = "recovery"
    REQUEST = "request"


class Action(NamedTuple):
    step: Step
    facts: Facts  # as they stood when it was planned
    rule: Rule
    reason: str
    idle: bool = True
    begun: bool = False  # a removal whose source has been set aside, or a redaction after its first round
    excess: int = 0  # about what a trim frees
    along: tuple["Action", ...] = ()  # for the session's other files, which go with this one or not at all

    @classmethod
    def requested(cls, step: Step, facts: Facts) -> Self:
        return cls(step, facts, Rule.REQUEST, "it was asked for")

    @classmethod
    def tail(cls, facts: Facts) -> Self:
        return cls(Step.ARCHIVE, facts, Rule.NEW_LINES, "it has lines that are not archived", idle=False)

    @property
    def frees(self) -> int:
        """Known beforehand only for a removal."""
        if self.step in (Step.DROP, Step.FREE):
            return sum(each.facts.source_bytes for each in (self, *self.along))
        return self.facts.disk_bytes if self.step == Step.DELETE else self.excess

    def to_json(self) -> dict[str, object]:
        return {
            "action": self.step,
            "path": self.facts.path,
            "rule": self.rule,
            "reason": self.reason,
            "disk_size": self.facts.disk_bytes,
            "frees": self.frees if self.step in (*REMOVALS, Step.TRIM) else None,
        }
