"""What takes the space in a watch's folders, why, and about how much `compact` would free. Read-only."""

from contextlib import suppress
from dataclasses import dataclass, replace

from rolloutd import clock
from rolloutd.config import MANAGE, Watch
from rolloutd.errors import RolloutdError
from rolloutd.planning.estimate import sample, would_free
from rolloutd.planning.facts import Facts
from rolloutd.planning.plan import Policy, Step, plan
from rolloutd.profiles.profile import Profile

_SAMPLED_SESSIONS = 60
_POINTS_IN_ALL = 240


@dataclass
class Finding:
    session: Facts
    cause: str = ""
    frees: int = 0  # if it were rotated
    due: bool = False  # `compact` would rotate it now


def survey(sessions: list[Facts], watch: Watch) -> list[Finding]:
    """Largest first. The largest sessions are sampled, and the rest are taken to be like the last of them."""
    rotates = watch.mode == MANAGE
    actions = plan(sessions, replace(Policy.of(watch), removes=False), clock.now()).actions if rotates else []
    due = {action.session.path for action in actions if action.step == Step.ROTATE}
    findings = [
        Finding(each, due=each.path in due) for each in sorted(sessions, key=lambda each: -each.disk_bytes)
    ]
    estimate(findings, watch.profile)
    for finding in findings:
        if not rotates or finding.session.restored:
            finding.frees = 0
    return findings


def estimate(findings: list[Finding], profile: Profile) -> None:
    """Fill in why each session is large and what rotating it would free."""
    raw = sorted(
        (each for each in findings if each.session.untried and not each.session.problem),
        key=lambda each: -each.session.untried,
    )
    sampled = raw[:_SAMPLED_SESSIONS]
    total = sum(each.session.untried for each in sampled)
    for finding in sampled:
        session = finding.session
        points = min(24, max(3, _POINTS_IN_ALL * session.untried // total))
        with suppress(OSError, RolloutdError):
            if found := sample(session.path, session.size - session.untried, points):
                finding.cause, finding.frees = found.cause, would_free(session.untried, found, profile)
    smallest = sampled[-10:]
    share = sum(each.frees for each in smallest) / max(1, sum(each.session.untried for each in smallest))
    for finding in raw[_SAMPLED_SESSIONS:]:
        finding.frees = round(share * finding.session.untried)
