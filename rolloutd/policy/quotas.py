"""Decides which sessions a quota removes, and which it never does.

The functions are pure, and expect the sessions oldest first.
"""

from collections.abc import Sequence
from pathlib import Path

from rolloutd.agents.agent import Limits
from rolloutd.policy.actions import Action, Policy, Rule, Step
from rolloutd.policy.facts import ArchiveFacts, Condition, Facts
from rolloutd.text import local_time
from rolloutd.units import BLOCK, HOUR, format_duration, format_size, in_blocks

Protections = dict[Path, str]

PARTS_A_LIMIT = 8


def _dated(sessions: Sequence[Facts], now: float) -> list[Facts]:
    """Return the sessions whose time can be believed: they have no problem, and no date in the future."""
    return [each for each in sessions if each.last_written <= now and not each.problem]


def protections(sessions: Sequence[Facts], limits: Limits, now: float) -> Protections:
    """Return the sessions that no quota may remove, as a map from each one's path to the reason."""
    newest = set(_dated(sessions, now)[-limits.keep_last :] if limits.keep_last else [])
    idle_after = HOUR if limits.idle_after is None else limits.idle_after
    reasons: Protections = {}
    for each in sessions:
        if each.problem or each.form == Condition.COMPRESSED:
            reasons[each.path] = each.condition
        elif each.held:
            reasons[each.path] = each.held
        elif each.needed_by:
            reasons[each.path] = f"needed by {each.needed_by}"
        elif each.pinned:
            reasons[each.path] = "pinned"
        elif each.restored:
            reasons[each.path] = "restored"
        elif each.change or now - each.last_written < idle_after:
            reasons[each.path] = f"changed within {format_duration(idle_after)}"
        elif each in newest:
            reasons[each.path] = f"among the {limits.keep_last} newest"
    return reasons


def cut_off(sessions: Sequence[Facts], max_age: float, now: float) -> float:
    """Return the time before which a session is older than `max_age`.

    Age counts back from the newest session, not from the clock.
    """
    return max((each.last_written for each in _dated(sessions, now)), default=0) - max_age


def expired(sessions: Sequence[Facts], protected: Protections, policy: Policy, now: float) -> list[Action]:
    """Return the deletions of sessions that are too old, or deleted in their app if the policy says so."""
    max_age, before = policy.limits.max_age, policy.removes_before
    oldest_kept = cut_off(sessions, max_age or 0, now)
    actions = []
    for each in sessions:
        left_behind = each.was_deleted and not policy.terms.source_may_go
        if policy.removes_orphans and left_behind and not (each.pinned or each.change):
            actions.append(Action(Step.DELETE, each, Rule.ORPHAN, "its conversation was deleted in the app"))
        elif max_age is not None and each.path not in protected and each.last_written < oldest_kept:
            reason = f"it is over {format_duration(max_age)} older than the newest session"
            actions.append(Action(Step.DELETE, each, Rule.MAX_AGE, reason))
        elif before is not None and each.path not in protected and each.last_written < before:
            actions.append(
                Action(Step.DELETE, each, Rule.BEFORE, f"it was last written before {local_time(before)}")
            )
    return actions


def counted(session: Facts) -> int:
    """Return how many of the session's bytes no lossless step can free."""
    source = session.source_bytes if session.is_compacted else min(session.lean_size, session.source_bytes)
    return _counted_archive(session) + source


def _counted_archive(session: Facts) -> int:
    """Return how many of the archive's bytes count when deciding what to remove for a size limit.

    How much recompressing frees is known only afterwards, so nothing that came since it was last done counts.
    """
    if session.archive.unsealed is None:
        return session.archive.allocated
    sealed = in_blocks(session.archive.unsealed.sealed_length)
    return min(session.archive.allocated, session.archive.in_parts + sealed)


def worth_sealing(sessions: Sequence[Facts], protected: Protections, policy: Policy) -> list[Facts]:
    """Return the sessions to recompress first, as their real size decides whether a removal is due."""
    once_sealed = [each._replace(archive=each.archive._replace(unsealed=None)) for each in sessions]
    if not over_size(once_sealed, protected, policy):
        return []
    return [
        each
        for each in sessions
        if each.archive.allocated - _counted_archive(each) >= max(2 * BLOCK, each.archive.allocated // 8)
        and not (each.problem or each.change)
    ]


def needs_parts(archive: ArchiveFacts, limit: int) -> bool:
    """Return whether to split the main archive file into parts, so that the oldest can later be deleted.

    That starts at half the limit, so that the copy that it takes still fits within the limit. It stops if the
    parts alone are over the limit: they cannot go yet, and more of them would only pile up.
    """
    own = archive.allocated - archive.in_parts
    wanted = archive.allocated > limit // 2 and own > 2 * limit // PARTS_A_LIMIT
    return wanted and archive.in_parts <= limit


def is_due_for_trim(session: Facts, policy: Policy) -> bool:
    limit = policy.limits.max_archive_size
    if limit is None or not policy.rotates or session.problem or session.pinned or session.restored:
        return False
    over = session.archive.allocated > limit and session.archive.trimmable
    return over or (policy.lossless and needs_parts(session.archive, limit))


def trims(sessions: Sequence[Facts], policy: Policy) -> list[Action]:
    """Return an action for each archive that is due to lose its oldest records, or be split up for that."""
    limit = policy.limits.max_archive_size or 0
    reason = f"its archive may take {format_size(limit)}"
    return [
        Action(
            Step.TRIM,
            each,
            Rule.MAX_ARCHIVE_SIZE,
            reason,
            False,
            excess=max(0, each.archive.allocated - limit),
        )
        for each in sessions
        if is_due_for_trim(each, policy)
    ]


def over_size(sessions: Sequence[Facts], protected: Protections, policy: Policy) -> list[Action]:
    """Return the removals that bring the folder under `max_dir_size`.

    The shortened files left in archived logs' places go first, and then whole sessions. Return none if the
    protected sessions alone exceed the limit.
    """
    limit = policy.limits.max_dir_size
    if limit is None or sum(each.disk_bytes for each in sessions if each.path in protected) > limit:
        return []
    excess = sum(counted(each) for each in sessions if not each.problem) - limit
    reason = f"the folder is over {format_size(limit)} even when compacted"
    candidates = [each for each in sessions if each.path not in protected and counted(each)]
    actions = {}
    for each in candidates:
        if (
            excess > 0
            and policy.terms.source_may_go
            and each.archive.allocated
            and _counted_archive(each) < counted(each)
        ):
            actions[each] = Action(Step.DROP, each, Rule.MAX_DIR_SIZE, reason)
            excess -= counted(each) - _counted_archive(each)
    for each in candidates:
        if excess > 0:
            excess -= _counted_archive(each) if each in actions else counted(each)
            actions[each] = Action(Step.DELETE, each, Rule.MAX_DIR_SIZE, reason)
    return [actions[each] for each in candidates if each in actions]
