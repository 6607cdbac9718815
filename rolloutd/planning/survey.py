"""What takes the space, why, and about how much a plan would free. `scan` and `compact` both ask here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from rolloutd import clock
from rolloutd.agents.agent import Agent
from rolloutd.errors import RolloutdError
from rolloutd.history.facts import Condition, Facts
from rolloutd.planning.actions import Step
from rolloutd.planning.estimate import Estimate
from rolloutd.planning.lossless import due_step, is_oversized
from rolloutd.planning.plan import Plan
from rolloutd.planning.policy import Policy

_SAMPLED_SESSIONS = 60
_POINTS_IN_ALL = 240
_TRIED_COMPRESSED = 6  # each is compressed again, for real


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
    if_closed = due_step(session._replace(held=None), policy, clock.now())
    due = is_oversized(session, policy) or (if_closed and if_closed.step == Step.ROTATE)
    return Outlook.HELD_AND_DUE if due else Outlook.HELD


def savings(findings: list[Finding], *outlooks: Outlook) -> int:
    return sum(each.frees for each in findings if each.outlook in outlooks)


def estimate(
    findings: list[Finding], profile: Agent, guess: Callable[[Facts, Agent, int], Estimate | None]
) -> None:
    """Fill in why each log is large and what its method would free.

    The largest are sampled, and the rest are taken to be like the last of them.
    """
    at_stake = [each for each in findings if each.session.unexamined and not each.session.problem]
    at_stake.sort(key=lambda each: -each.session.unexamined)
    for is_compressed, most in ((False, _SAMPLED_SESSIONS), (True, _TRIED_COMPRESSED)):
        alike = [each for each in at_stake if (each.session.form == Condition.COMPRESSED) == is_compressed]
        sampled, total = alike[:most], _unexamined(alike[:most])
        for each in sampled:
            points = min(24, max(3, _POINTS_IN_ALL * each.session.unexamined // total))
            with suppress(OSError, RolloutdError):
                each.cause, each.could_free = guess(each.session, profile, points) or ("", 0)
        share = sum(each.could_free for each in sampled[-10:]) / max(1, _unexamined(sampled[-10:]))
        for each in alike[most:]:
            each.could_free = round(share * each.session.unexamined)


def _unexamined(findings: list[Finding]) -> int:
    return sum(each.session.unexamined for each in findings)
