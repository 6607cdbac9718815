"""Works out which logs take the space, why, and about how much a plan would free.

`scan` and `compact` both get their figures here.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from rolloutd import clock
from rolloutd.archive.parity import parity_size
from rolloutd.errors import RolloutdError
from rolloutd.policy.actions import Policy, Step
from rolloutd.policy.facts import Condition, Coverage, Facts
from rolloutd.policy.plan import Plan, due_step, is_oversized
from rolloutd.stores.estimates import estimator_for
from rolloutd.stores.methods import method_of
from rolloutd.units import BLOCK, in_blocks
from rolloutd.watch import Watch

_SAMPLED_LOGS = 60
_POINTS_IN_ALL = 240
_TRIED_COMPRESSED = 6  # each is compressed again, for real


class Outlook(Enum):
    """Whether a plan swaps a session's log for a smaller file, and if not, what stands in the way."""

    NOW = auto()
    NOTHING_TO_DO = auto()
    MODE = auto()
    RESTORED = auto()
    NEEDED = auto()
    BOUNDED = auto()
    HELD_AND_DUE = auto()
    HELD = auto()
    NOT_IDLE = auto()


@dataclass(slots=True)
class Finding:
    """What a plan does with one log. `estimate` fills in why it is large and the bytes at stake."""

    session: Facts
    outlook: Outlook
    is_archived_now: bool = False  # by the plan, whether or not that rotates it
    cause: str = ""
    adds: int = 0  # the bytes that archiving it adds
    shrinks_by: int = 0  # the bytes that rotating it frees
    is_freed_now: bool = False
    gets_parity: bool = False  # once it is archived and idle
    is_sealed_now: bool = False
    is_packed_now: bool = False

    @property
    def frees_now(self) -> int:
        """Return the bytes that the plan frees for this log, which is negative if it takes more space."""
        shrinks_by = self.shrinks_by if self.outlook == Outlook.NOW else 0
        gone = self.session.source_bytes if self.is_freed_now else shrinks_by
        return gone - (self.adds if self.is_archived_now or self.is_sealed_now else 0)

    @property
    def frees_later(self) -> int:
        """Return the further bytes that would be freed once the log is idle and closed."""
        waits = self.outlook in (Outlook.NOT_IDLE, Outlook.HELD, Outlook.HELD_AND_DUE)
        return self.shrinks_by - (0 if self.is_archived_now else self.adds) if waits else 0

    @property
    def frees(self) -> int:
        return self.frees_now + self.frees_later


def survey(plan: Plan, policy: Policy, to_pack: Collection[Path] = ()) -> list[Finding]:
    """Return a finding for each log in the plan, largest first, with no estimates yet."""
    steps = {action.facts.path: action.step for action in plan.actions if action.step != Step.FREE}
    freeings = (action for action in plan.actions if action.step == Step.FREE)
    freed = {each.facts.path for action in freeings for each in (action, *action.along)}
    return [
        Finding(
            each,
            Outlook.NOW if steps.get(each.path) == Step.ROTATE else _obstacle(each, policy),
            steps.get(each.path) in (Step.ARCHIVE, Step.ROTATE) or each.path in to_pack,
            is_freed_now=each.path in freed,
            gets_parity=policy.parity and each.archive.parity in (None, Coverage.NONE),
            is_sealed_now=steps.get(each.path) == Step.SEAL,
            is_packed_now=each.path in to_pack,
        )
        for each in sorted(plan.sessions, key=lambda each: -each.disk_bytes)
    ]


def _obstacle(session: Facts, policy: Policy) -> Outlook:
    if session.problem or not session.unexamined:
        return Outlook.NOTHING_TO_DO
    if not policy.rotates:
        return Outlook.MODE
    if session.restored and not policy.rotates_restored:
        return Outlook.RESTORED
    if session.needed_by:
        return Outlook.NEEDED
    if session.is_bounded and policy.limits.idle_after != 0 and not is_oversized(session, policy):
        return Outlook.BOUNDED
    if not session.held:
        return Outlook.NOT_IDLE
    if_closed = due_step(session._replace(held=None), policy, clock.now())
    due = is_oversized(session, policy) or (if_closed and if_closed.step == Step.ROTATE)
    return Outlook.HELD_AND_DUE if due else Outlook.HELD


def estimate(findings: list[Finding], watch: Watch) -> None:
    """Fill in why each log is large, and how much space the watch's way of storing it would take.

    The largest are sampled, and others of every size. Each of the rest is taken to be like the last sample.
    """
    profile, method = watch.profile, estimator_for(method_of(watch).name)
    at_stake = [each for each in findings if _at_stake(each) and not each.session.problem]
    at_stake.sort(key=_at_stake, reverse=True)
    for is_compressed, most in ((False, _SAMPLED_LOGS), (True, _TRIED_COMPRESSED)):
        alike = [each for each in at_stake if (each.session.form == Condition.COMPRESSED) == is_compressed]
        total, step, found = sum(map(_at_stake, alike)), max(1, 2 * len(alike) // most), None
        for rank, each in enumerate(alike):
            facts = each.session
            if rank < most // 2 or rank % step == 0:
                with suppress(OSError, RolloutdError):
                    found = method.sample(facts, min(24, max(3, _POINTS_IN_ALL * _at_stake(each) // total)))
                    each.cause = found.cause if found else ""
            if found:
                left = facts.size - facts.unexamined + method.would_leave(facts, found, profile)
                each.adds = method.would_add(facts, found)
                each.shrinks_by = max(0, min(facts.source_bytes, in_blocks(facts.size)) - in_blocks(left))
    for each in findings:
        if each.gets_parity and (each.adds or each.is_sealed_now):
            # These are whole blocks, of which the last is half full on average.
            each.adds += in_blocks(parity_size(each.session.archive.allocated + each.adds - BLOCK // 2))
    if archived := [each for each in findings if each.is_archived_now]:
        archived[0].adds += method.would_add_once([each.session for each in archived])


def _at_stake(finding: Finding) -> int:
    return max(finding.session.unexamined, finding.session.lag)
