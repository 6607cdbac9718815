"""The quota plan: a pure function from sessions, limits and the time to actions with reasons.

1. Lossless steps come first. While one is pending for an idle session, nothing is removed for size.
2. Only lean files and archives count towards removal, and the oldest sessions go first.
3. Pinned, restored, active, damaged and the `keep_last` newest sessions are never removed. If they alone
   exceed the limit, nothing is.
4. Age counts back from the newest session that is not dated in the future, not from the clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from rolloutd.config import MANAGE, Watch
from rolloutd.planning.facts import Facts
from rolloutd.profiles.profile import Limits
from rolloutd.units import HOUR, format_duration, format_size


class Step(StrEnum):
    FINISH = "finish"
    ARCHIVE = "archive"
    ROTATE = "rotate"
    SEAL = "seal"
    DROP = "drop-lean"
    DELETE = "delete"


REMOVALS = (Step.DROP, Step.DELETE)


class Action(NamedTuple):
    step: Step
    session: Facts
    rule: str
    reason: str
    idle: bool = True

    @property
    def frees(self) -> int:
        """Known beforehand only for a removal."""
        return {Step.DROP: self.session.source_bytes, Step.DELETE: self.session.disk_bytes}.get(self.step, 0)


class Plan(NamedTuple):
    actions: list[Action]
    unmet: list[str]
    awaits_writer: bool  # it would be different if some file were closed


@dataclass(frozen=True)
class Policy:
    limits: Limits
    rotates: bool = True
    idle_only: bool = False
    may_drop: bool = True
    lossless: bool = True  # `prune` takes no lossless steps
    removes: bool = True  # and `compact` no others
    orphans: bool = False

    @classmethod
    def of(cls, watch: Watch) -> Self:
        manage, profile = watch.mode == MANAGE, watch.profile
        return cls(watch.limits, manage, profile.idle_only, not profile.shown_to_user, removes=manage)


def plan(sessions: Sequence[Facts], policy: Policy, now: float) -> Plan:
    limits = policy.limits
    sessions = sorted(sessions, key=lambda each: (each.mtime, each.path))
    protected = protections(sessions, limits, now)
    removals = _expired(sessions, protected, policy, now) if policy.removes else []
    gone = {action.session.path for action in removals}
    rest = [each for each in sessions if each.path not in gone]
    over = limits.max_dir_size is not None and sum(each.disk_bytes for each in rest) > limits.max_dir_size
    steps = [step for each in rest if policy.lossless and (step := _lossless_step(each, policy, now, over))]
    steps.sort(key=lambda action: action.rule == "max_dir_size")
    hopeful = [each for each in steps if each.step != Step.ARCHIVE and not each.session.stuck]
    if over and policy.removes and not any(action.idle for action in hopeful):
        removals += _trim(rest, protected, policy)
    unmet = _oversized(rest, steps, policy)
    left = sum(each.disk_bytes for each in sessions) - sum(action.frees for action in removals)
    if limits.max_dir_size is not None and left > limits.max_dir_size and not hopeful:
        unmet.append(_over_limit(rest, removals, protected, left, limits.max_dir_size))
    return Plan(steps + removals, unmet, any(each.held for each in sessions))


def is_idle(session: Facts, idle_after: float | None, now: float) -> bool:
    return (
        idle_after is not None and not session.held and (idle_after == 0 or now - session.mtime >= idle_after)
    )


def protections(sessions: Sequence[Facts], limits: Limits, now: float) -> dict[Facts, str]:
    """Why each session that may not be removed may not. The sessions come oldest first."""
    dated = [each for each in sessions if each.mtime <= now and not each.problem]
    newest = set(dated[-limits.keep_last :] if limits.keep_last else [])
    idle_after = HOUR if limits.idle_after is None else limits.idle_after
    reasons = {}
    for each in sessions:
        for applies, reason in (
            (each.problem, each.state),
            (each.held, "open for writing"),
            (each.pinned, "pinned"),
            (each.restored, "restored"),
            (
                each.unfinished or each.mtime > now or not is_idle(each, idle_after, now),
                f"changed within {format_duration(idle_after)}",
            ),
            (each in newest, f"among the {limits.keep_last} newest"),
        ):
            if applies:
                reasons[each] = reason
                break
    return reasons


def _lossless_step(session: Facts, policy: Policy, now: float, over: bool) -> Action | None:
    limits = policy.limits
    idle = is_idle(session, limits.idle_after, now)

    def action(step: Step, rule: str, reason: str) -> Action:
        return Action(step, session, rule, reason, idle)

    if session.problem:
        return None
    may_read = idle or not policy.idle_only
    if (
        may_read
        and policy.rotates
        and session.stamp
        and not (session.held or session.restored or session.stuck)
    ):
        worthwhile = 4 * session.untried >= session.size > 0
        if session.late:
            return action(Step.ROTATE, "late_write", "it lacks lines that were written during a rotation")
        if worthwhile and limits.max_file_size is not None and session.size > limits.max_file_size:
            return action(Step.ROTATE, "max_file_size", f"it is over {format_size(limits.max_file_size)}")
        if session.untried and idle and limits.idle_after is not None:
            unchanged = f"it is unchanged for {format_duration(limits.idle_after)}"
            return action(Step.ROTATE, "idle_after", unchanged if limits.idle_after else "asked for now")
        if worthwhile and over and limits.max_dir_size is not None:
            return action(
                Step.ROTATE, "max_dir_size", f"the folder is over {format_size(limits.max_dir_size)}"
            )
    if session.unfinished:
        return action(Step.FINISH, "recovery", "a change to it is unfinished")
    if session.lag and may_read:
        return action(Step.ARCHIVE, "new_lines", "it has lines that are not archived")
    if idle and not session.sealed:
        return action(Step.SEAL, "idle_after", "its archive can be packed tighter")
    return None


def _expired(
    sessions: Sequence[Facts], protected: dict[Facts, str], policy: Policy, now: float
) -> list[Action]:
    max_age = policy.limits.max_age
    newest = max((each.mtime for each in sessions if each.mtime <= now and not each.problem), default=0)
    actions = []
    for each in sessions:
        if policy.orphans and each.state == "orphan" and not (each.pinned or each.unfinished):
            actions.append(Action(Step.DELETE, each, "orphan", "its conversation was deleted in the app"))
        elif max_age is not None and each not in protected and newest - each.mtime > max_age:
            reason = f"it is over {format_duration(max_age)} older than the newest session"
            actions.append(Action(Step.DELETE, each, "max_age", reason))
    return actions


def counted(session: Facts) -> int:
    """Its bytes that no lossless step can free."""
    source = session.source_bytes if session.is_settled else min(session.lean_size, session.source_bytes)
    return session.archive_bytes + source


def _trim(sessions: list[Facts], protected: dict[Facts, str], policy: Policy) -> list[Action]:
    limit = policy.limits.max_dir_size
    if limit is None or sum(each.disk_bytes for each in sessions if each in protected) > limit:
        return []
    excess = sum(counted(each) for each in sessions if not each.problem) - limit
    reason = f"the folder is over {format_size(limit)} even when compacted"
    candidates = [each for each in sessions if each not in protected and counted(each)]
    actions = {}
    for each in candidates:
        if excess > 0 and policy.may_drop and 0 < each.archive_bytes < counted(each):
            actions[each] = Action(Step.DROP, each, "max_dir_size", reason)
            excess -= counted(each) - each.archive_bytes
    for each in candidates:
        if excess > 0:
            excess -= each.archive_bytes if each in actions else counted(each)
            actions[each] = Action(Step.DELETE, each, "max_dir_size", reason)
    return [actions[each] for each in candidates if each in actions]


def _oversized(sessions: list[Facts], steps: list[Action], policy: Policy) -> list[str]:
    limit = policy.limits.max_file_size
    if limit is None or not (policy.rotates and policy.lossless):
        return []
    rotating = {action.session.path for action in steps if action.step == Step.ROTATE}
    messages = []
    for each in sessions:
        if each.size > limit and each.path not in rotating and not each.unfinished:
            causes = (
                (each.held, "a process holds it open for writing"),
                (each.restored, "it was restored"),
                (each.problem or each.stuck, "it cannot be rotated"),
                (policy.idle_only and each.untried, "it is not idle yet"),
                (True, "rotation cannot make it much smaller"),
            )
            cause = next(text for applies, text in causes if applies)
            messages.append(
                f"max_file_size of {format_size(limit)} cannot be met for {each.path.name}: {cause}."
            )
    return messages


def _over_limit(
    sessions: list[Facts], removals: list[Action], protected: dict[Facts, str], left: int, limit: int
) -> str:
    removed = {action.session for action in removals}
    staying = sorted((each for each in sessions if each not in removed), key=lambda each: -each.disk_bytes)
    causes = [
        f"{each.path.name} ({format_size(each.disk_bytes)}, "
        f"{protected.get(each) or ('compacted' if each.is_settled else 'not compacted')})"
        for each in staying[:3]
    ]
    if any(not each.is_settled and each not in protected for each in staying):
        remedy = "Run `rolloutd compact`: only lean files and archives count towards deletion."
    else:
        remedy = "Raise the limit, or lift what protects these."
    return (
        f"The folder's limit of {format_size(limit)} (max_dir_size) cannot be met: "
        f"{format_size(left)} stays. "
        f"Largest: {', '.join(causes)}. {remedy}"
    )
