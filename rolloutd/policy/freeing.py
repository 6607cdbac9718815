"""Decides which sessions leave their agent's folder, to live on in their archives alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from rolloutd.policy.actions import Action, Policy, Rule, Step
from rolloutd.policy.facts import Condition, Facts
from rolloutd.text import plural
from rolloutd.units import DAY, HOUR, format_duration, format_size

_RESTORED_STAYS = DAY  # where there is no `free_after` to say how long

InUse = Callable[[Path, list[Path]], bool]
"""This says whether a session is in use, given its own log and its files.

It is costly, so it is asked only about sessions that would otherwise be changed.
"""


class Freeing(NamedTuple):
    """The actions that remove archived sessions from the agent's folder, and a message if they fall short."""

    actions: list[Action]
    unmet: list[str]


class _Session(NamedTuple):
    owner: Path
    files: list[Facts]  # also those that are only archived

    @property
    def in_place(self) -> list[Facts]:
        """Return the session's files that are still in the agent's folder, with its own log first.

        If that log has another name than `owner`, it lies beside `owner`.
        """
        present = (each for each in self.files if each.stamp)
        return sorted(
            present, key=lambda each: (each.path != self.owner, each.path.parent != self.owner.parent)
        )

    @property
    def size(self) -> int:
        return sum(each.source_bytes for each in self.files)

    @property
    def last_written(self) -> float:
        return max(each.last_written for each in self.files)

    def action(self, rule: Rule, reason: str) -> Action:
        first, *others = (Action(Step.FREE, each, rule, reason) for each in self.in_place)
        return first._replace(along=tuple(others))


def plan_freeing(logs: list[Facts], policy: Policy, now: float, is_in_use: InUse) -> Freeing:
    """Plan which sessions leave the agent's folder under `free_after` and `free_above`, oldest first.

    Their archives stay, so nothing is lost. It therefore frees what it can even if that is not enough to meet
    the limit.
    """
    after, above = policy.free_after, policy.free_above
    size, actions = sum(each.source_bytes for each in logs), []
    staying = defaultdict[str, list[_Session]](list)
    for session in _oldest_first(logs):
        if after is not None and now - session.last_written >= after:
            why = Rule.FREE_AFTER, f"its session is unchanged for over {format_duration(after)}"
        elif above is not None and size > above:
            why = Rule.FREE_ABOVE, f"the folder is over {format_size(above)}"
        else:
            break
        if obstacle := _obstacle(session, why[0], policy, now, is_in_use):
            staying[obstacle].append(session)
        else:
            actions.append(session.action(*why))
            size -= session.size
    return Freeing(actions, [_still_over(above, size, staying)] if above is not None and size > above else [])


def plan_rejoining(logs: list[Facts], is_in_use: InUse) -> list[Action]:
    """Plan to restore the sessions whose files lack some of the lines that their archives have.

    A session that was resumed just as it was set aside has only the later turns in its file. One that an
    import has extended has only the earlier ones.
    """
    owners = {each.owner for each in logs if each.stamp and each.lacks_lines}
    return [
        Action(Step.RESTORE, each, Rule.LATE_WRITE, "its file lacks some of its lines")
        for session in _oldest_first(each for each in logs if each.owner in owners)
        if not any(each.change or each.problem for each in session.files)
        and not is_in_use(session.owner, [each.path for each in session.in_place])
        for each in session.files
        if each.form == Condition.FREED or each.lacks_lines
    ]


def _oldest_first(logs: Iterable[Facts]) -> list[_Session]:
    by_owner = defaultdict(list)
    for each in logs:
        if each.owner:
            by_owner[each.owner].append(each)
    sessions = (_Session(*each) for each in by_owner.items())
    present = (each for each in sessions if any(file.stamp for file in each.files))
    return sorted(present, key=lambda each: (each.last_written, each.owner))


def _obstacle(session: _Session, rule: Rule, policy: Policy, now: float, is_in_use: InUse) -> str:
    idle_after = HOUR if policy.limits.idle_after is None else policy.limits.idle_after
    restored_stays = _RESTORED_STAYS if policy.free_after is None else policy.free_after
    restored_stays = max(restored_stays, policy.time_to_resume)
    if any(each.pinned for each in session.files):
        return "pinned"
    if any(each.problem or each.stuck for each in session.files):
        return "not safely archived"
    if now - max(each.restored_at for each in session.files) < restored_stays:
        return f"restored within {format_duration(restored_stays)}"
    if rule == Rule.FREE_ABOVE and now - session.last_written < idle_after:
        return f"changed within {format_duration(idle_after)}"
    is_changing = any(each.change or (each.stamp and each.lacks_lines) for each in session.files)
    if is_changing or is_in_use(session.owner, [each.path for each in session.in_place]):
        return "live"
    return ""


def _still_over(limit: int, size: int, staying: dict[str, list[_Session]]) -> str:
    sizes = {why: sum(each.size for each in sessions) for why, sessions in staying.items()}
    causes = [f"{plural(len(staying[why]), 'session')} {why} ({format_size(sizes[why])})" for why in sizes]
    if rest := size - sum(sizes.values()):
        causes.append(f"files of no session ({format_size(rest)})")
    return (
        f"The folder's limit of {format_size(limit)} (free_above) cannot be met: {format_size(size)} stays. "
        f"That is {', '.join(causes)}. Raise the limit, or lift what protects these."
    )
