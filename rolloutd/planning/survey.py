"""What takes the space, why, and about how much a plan would free. `scan` and `compact` both ask here."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from rolloutd import clock
from rolloutd.errors import RolloutdError
from rolloutd.planning.actions import Step
from rolloutd.planning.estimate import sample, would_free, would_free_by_repacking
from rolloutd.planning.facts import Facts, Packed
from rolloutd.planning.lossless import due_step, is_oversized
from rolloutd.planning.plan import Plan
from rolloutd.planning.policy import Leaves, Policy
from rolloutd.profiles.profile import Profile
from rolloutd.watch import Watch

_SAMPLED_SESSIONS = 60
_POINTS_IN_ALL = 240
_TRIED_PACKED = 6


class Outlook(Enum):
    """Whether a plan rotates a session, and if not, what stands in the way."""

    NOW = auto()
    NOTHING_TO_DO = auto()
    MODE = auto()
    RESTORED = auto()
    HELD_AND_DUE = auto()
    HELD = auto()
    NOT_IDLE = auto()


@dataclass
class Finding:
    session: Facts
    outlook: Outlook
    cause: str = ""
    could_free: int = 0  # if it were rotated

    @property
    def frees(self) -> int:
        return 0 if self.outlook in (Outlook.MODE, Outlook.RESTORED) else self.could_free


def survey(plan: Plan, policy: Policy) -> list[Finding]:
    """Largest first."""
    rotating = {action.facts.path for action in plan.actions if action.step == Step.ROTATE}
    return [
        Finding(each, Outlook.NOW if each.path in rotating else _obstacle(each, policy))
        for each in sorted(plan.sessions, key=lambda each: -each.disk_bytes)
    ]


def _obstacle(session: Facts, policy: Policy) -> Outlook:
    if session.problem or not session.unexamined:
        return Outlook.NOTHING_TO_DO
    if not policy.rotates:
        return Outlook.MODE
    if session.restored and not policy.rotates_restored:
        return Outlook.RESTORED
    if not session.held:
        return Outlook.NOT_IDLE
    if_closed = due_step(replace(session, held=None), policy, clock.now())
    due = is_oversized(session, policy) or (if_closed and if_closed.step == Step.ROTATE)
    return Outlook.HELD_AND_DUE if due else Outlook.HELD


def savings(findings: list[Finding], *outlooks: Outlook) -> int:
    return sum(each.frees for each in findings if each.outlook in outlooks)


def count_sessions(findings: list[Finding], watch: Watch) -> int:
    """A transcript's companions take space, but are not sessions."""
    return sum(not watch.profile.has_companions or watch.matches(each.session.path.name) for each in findings)


def estimate(findings: list[Finding], profile: Profile, leaves: Leaves) -> None:
    """Fill in why each session is large and what rotating it would free.

    The largest sessions are sampled, and the rest are taken to be like the last of them.
    """
    sizes = [(each, _size_at_stake(each.session, leaves)) for each in findings if not each.session.problem]
    at_stake = sorted((each for each in sizes if each[1]), key=lambda each: -each[1])
    raw = [each for each in at_stake if not each[0].session.is_packed]
    total = sum(size for _, size in raw[:_SAMPLED_SESSIONS])
    for finding, size in raw[:_SAMPLED_SESSIONS]:
        points = min(24, max(3, _POINTS_IN_ALL * size // total))
        with suppress(OSError, RolloutdError):
            if found := sample(finding.session.path, finding.session.size - size, points):
                finding.cause, finding.could_free = found.cause, would_free(size, found, profile, leaves)
    _extend_to_the_rest(raw, _SAMPLED_SESSIONS)
    packed = [each for each in at_stake if each[0].session.is_packed]
    for finding, _ in packed[:_TRIED_PACKED]:
        with suppress(OSError, RolloutdError):
            finding.could_free = would_free_by_repacking(finding.session.path)
    _extend_to_the_rest(packed, _TRIED_PACKED)


def _size_at_stake(session: Facts, leaves: Leaves) -> int:
    if session.is_packed:
        return session.size * (leaves == Leaves.ITS_PACKED_FORM and session.packed == Packed.LOOSELY)
    return session.unexamined


def _extend_to_the_rest(findings: list[tuple[Finding, int]], sampled: int) -> None:
    smallest = findings[:sampled][-10:]
    share = sum(each.could_free for each, _ in smallest) / max(1, sum(size for _, size in smallest))
    for finding, size in findings[sampled:]:
        finding.could_free = round(share * size)
