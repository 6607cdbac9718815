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
    TRIM = "trim"
    # No plan has these: only the user asks for them.
    RESTORE = "restore"
    REPAIR = "repair"
    PIN = "pin"
    UNPIN = "unpin"


REMOVALS = (Step.DROP, Step.DELETE)


class Rule(StrEnum):
    MAX_FILE_SIZE = "max_file_size"
    IDLE_AFTER = "idle_after"
    MAX_DIR_SIZE = "max_dir_size"
    MAX_ARCHIVE_SIZE = "max_archive_size"
    MAX_AGE = "max_age"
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
    begun: bool = False  # a removal whose source has been set aside
    excess: int = 0  # about what a trim frees

    @classmethod
    def requested(cls, step: Step, facts: Facts) -> Self:
        return cls(step, facts, Rule.REQUEST, "it was asked for")

    @classmethod
    def tail(cls, facts: Facts) -> Self:
        return cls(Step.ARCHIVE, facts, Rule.NEW_LINES, "it has lines that are not archived", idle=False)

    @property
    def frees(self) -> int:
        """Known beforehand only for a removal."""
        return {Step.DROP: self.facts.source_bytes, Step.DELETE: self.facts.disk_bytes}.get(
            self.step, self.excess
        )

    def to_json(self) -> dict[str, object]:
        return {
            "action": self.step,
            "path": self.facts.path,
            "rule": self.rule,
            "reason": self.reason,
            "disk_size": self.facts.disk_bytes,
            "frees": self.frees if self.step in (*REMOVALS, Step.TRIM) else None,
        }
