"""A plan is made of actions, each one step for one log. A policy says which steps a plan may take."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple, Self

from rolloutd.agents.agent import Limits
from rolloutd.policy.facts import Facts
from rolloutd.watch import Mode, Watch


class Step(StrEnum):
    """A kind of change that an action makes to a log."""

    FINISH = "finish"
    ARCHIVE = "archive"
    ROTATE = "rotate"
    SEAL = "seal"
    PACK = "pack"
    DROP = "drop-lean"
    DELETE = "delete"
    FREE = "free"
    TRIM = "trim"
    RESTORE = "restore"


REMOVALS = (Step.DROP, Step.DELETE, Step.FREE)


class Rule(StrEnum):
    """The setting or circumstance that calls for an action."""

    MAX_FILE_SIZE = "max_file_size"
    IDLE_AFTER = "idle_after"
    MAX_DIR_SIZE = "max_dir_size"
    MAX_ARCHIVE_SIZE = "max_archive_size"
    MAX_AGE = "max_age"
    PACK_AFTER = "pack_after"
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
    """One planned step for one log, with the rule and the reason that call for it."""

    step: Step
    facts: Facts  # as they stood when it was planned
    rule: Rule
    reason: str
    idle: bool = True
    begun: bool = False  # This is a removal whose source has been set aside.
    excess: int = 0  # about what a trim frees
    along: tuple["Action", ...] = ()  # The session's other files go together with this one, or not at all.

    @classmethod
    def requested(cls, step: Step, facts: Facts) -> Self:
        """Return an action that the user asked for, and that no rule calls for."""
        return cls(step, facts, Rule.REQUEST, "it was asked for")

    @classmethod
    def tail(cls, facts: Facts) -> Self:
        """Return the action that archives a live log's new lines."""
        return cls(Step.ARCHIVE, facts, Rule.NEW_LINES, "it has lines that are not archived", idle=False)

    @property
    def frees(self) -> int:
        """Return how many bytes the action frees. That is known beforehand only for a removal or a trim."""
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


class Terms(NamedTuple):
    """Says when a way of storing logs may touch a session, and what it may do to it."""

    archives_live: bool = True  # otherwise it waits until the file is idle and closed
    rotates_live: bool = True
    has_quotas: bool = True  # otherwise only `rm` deletes anything
    can_divert: bool = False
    needs_bytes: bytes = b""  # a file without them has nothing to gain
    source_may_go: bool = True  # otherwise no quota drops it, and its absence means that the user deleted it
    archives: bool = True  # otherwise the smaller file is all that there is
    rotates: bool = True  # otherwise the source stays as it is


class Pace(Enum):
    """What to do if the agent writes while its file is being swapped for a replacement."""

    GIVE_WAY = auto()
    CARRY_OVER = auto()  # its new lines join the replacement
    INSIST = auto()  # as CARRY_OVER, but if it never pauses, its latest lines become late writes
    DIVERT = auto()  # it keeps the file open, and is left to write into the displaced one


@dataclass(frozen=True)
class Policy:
    """The limits that a plan must meet, and the kinds of step that it may take."""

    limits: Limits
    terms: Terms = Terms()  # noqa: RUF009
    rotates: bool = True
    rotates_restored: bool = False  # A restored file is rotated only if the user names it.
    lossless: bool = True  # `prune` takes no lossless steps
    removes: bool = True  # `compact` removes nothing
    diverts: bool = False  # rotates a file that is held open; only the daemon does
    trims: bool = True
    removes_orphans: bool = False
    removes_before: float | None = None  # a moment, where `max_age` is a span
    free_after: float | None = None
    free_above: int | None = None
    time_to_resume: float = 0  # seconds, for an agent to start on what was just restored
    parity: bool = True

    @classmethod
    def of(cls, watch: Watch, terms: Terms, *, by_daemon: bool = False) -> Self:
        """Return the policy that follows from a watched folder's settings and its storage method's terms."""
        manages = watch.mode == Mode.MANAGE
        return cls(
            watch.limits if terms.has_quotas else Limits(idle_after=watch.limits.idle_after),
            terms,
            rotates=manages and terms.rotates,
            lossless=manages or (watch.mode == Mode.ARCHIVE and terms.archives),
            removes=manages and terms.has_quotas,
            trims=manages and terms.has_quotas,
            diverts=by_daemon and watch.diverts and terms.can_divert,
            free_after=watch.free_after if watch.frees else None,
            free_above=watch.free_above if watch.frees else None,
            time_to_resume=30 if by_daemon else 0,
            parity=watch.parity and terms.archives,
        )

    def without_removals(self) -> Self:
        return replace(self, removes=False, free_after=None, free_above=None)


def is_idle(session: Facts, idle_after: float | None, now: float) -> bool:
    """Return whether the log is not held open or mounted, and is unchanged for `idle_after` seconds.

    If `idle_after` is None, no log is ever idle.
    """
    if idle_after is None or session.held:
        return False
    return idle_after == 0 or now - session.mtime >= idle_after
