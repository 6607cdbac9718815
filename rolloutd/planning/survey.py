"""What takes the space, why, and about how much a plan would free. `scan` and `compact` both ask here."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from rolloutd import clock
from rolloutd.errors import RolloutdError
from rolloutd.planning.actions import Step
from rolloutd.planning.estimate import sample, would_free
from rolloutd.planning.facts import Facts
from rolloutd.planning.lossless import due_step, is_oversized
from rolloutd.planning.plan import Plan
from rolloutd.planning.policy import Policy
from rolloutd.profiles.profile import Profile

_SAMPLED_SESSIONS = 60
_POINTS_IN_ALL = 240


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
    frees: int = 0  # if it were rotated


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


def estimate(findings: list[Finding], profile: Profile) -> None:
    """Fill in why each session is large and what rotating it would free.

    The largest sessions are sampled, and the rest are taken to be like the last of them.
    """
    raw = sorted(
        (each for each in findings if each.session.unexamined and not each.session.problem),
        key=lambda each: -each.session.unexamined,
    )
    sampled = raw[:_SAMPLED_SESSIONS]
    total = sum(each.session.unexamined for each in sampled)
    for finding in sampled:
        session = finding.session
        points = min(24, max(3, _POINTS_IN_ALL * session.unexamined // total))
        with suppress(OSError, RolloutdError):
            if found := sample(session.path, session.size - session.unexamined, points):
                finding.cause, finding.frees = found.cause, would_free(session.unexamined, found, profile)
    smallest = sampled[-10:]
    share = sum(each.frees for each in smallest) / max(1, sum(each.session.unexamined for each in smallest))
    for finding in raw[_SAMPLED_SESSIONS:]:
        finding.frees = round(share * finding.session.unexamined)
    for finding in findings:
        if finding.outlook in (Outlook.MODE, Outlook.RESTORED):
            finding.frees = 0
