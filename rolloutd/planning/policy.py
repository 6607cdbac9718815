"""What a plan may do: the watch's limits, the terms of its method, and what the command allows."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from rolloutd.planning.facts import Facts
from rolloutd.profiles.profile import Limits


class Leaves(Enum):
    """What a method leaves of a source."""

    A_SMALLER_FILE = auto()
    AN_EMPTY_FILE = auto()  # so a lean file is worth rotating too
    ITS_PACKED_FORM = auto()  # and makes no archive
    ALL_OF_IT = auto()


class Terms(NamedTuple):
    """When a method may touch a session."""

    archives_live: bool = True  # otherwise it waits until the file is idle and closed
    rotates_live: bool = True
    leaves: Leaves = Leaves.A_SMALLER_FILE
    has_quotas: bool = True  # otherwise only `rm` deletes anything
    can_divert: bool = False
    needs_bytes: bytes = b""  # a file without them has nothing to gain
    source_may_go: bool = True  # otherwise no quota drops it, and its absence means that the user deleted it


class Pace(Enum):
    """What an exchange does about an agent that writes meanwhile."""

    GIVE_WAY = auto()
    CARRY_OVER = auto()  # its new lines join the replacement
    INSIST = auto()  # and if it never pauses, its latest lines become late writes
    DIVERT = auto()  # it keeps the file open, and is left to write into the displaced one


@dataclass(frozen=True)
class Policy:
    limits: Limits
    terms: Terms = Terms()  # noqa: RUF009
    rotates: bool = True
    rotates_restored: bool = False  # only for a file that the user names
    lossless: bool = True  # `prune` takes no lossless steps
    removes: bool = True  # and `compact` no others
    diverts: bool = False  # rotates a file that is held open; only the daemon does
    trims: bool = True
    removes_orphans: bool = False
    removes_before: float | None = None  # a moment, where `max_age` is a span


def is_idle(session: Facts, idle_after: float | None, now: float) -> bool:
    if idle_after is None or session.held:
        return False
    return idle_after == 0 or now - session.mtime >= idle_after
