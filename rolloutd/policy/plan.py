"""Makes the plan, as a pure function from sessions, a policy and the time to actions with reasons.

Lossless steps come first, and `due_step` chooses the one that each session is due for. While one is pending
for an idle session, nothing is removed for size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd.platform.writers import Hold
from rolloutd.policy import quotas
from rolloutd.policy.actions import Action, Policy, Rule, Step, is_idle
from rolloutd.policy.facts import Condition, Coverage, Facts, Unsealed
from rolloutd.units import KiB, MiB, format_duration, format_size

PAUSE = 2.0  # seconds without a write, after which a rotation will hardly meet another
_CHEAP_TO_REWRITE = MiB
_LIVE_LAG = 64 * MiB  # more than this is a backlog, and waits its turn
_ALLOWANCE = 4 * KiB  # by which a live archive may exceed its history


def due_step(session: Facts, policy: Policy, now: float, folder_is_over: bool = False) -> Action | None:
    """Return the lossless step that this session is due for, or None if there is none."""
    if session.problem:
        return None
    idle = is_idle(session, policy.limits.idle_after, now)
    if _may_rotate(session, policy, idle) and (why := _why_rotate(session, policy, now, folder_is_over)):
        return Action(Step.ROTATE, session, *why, idle)
    if session.change:
        return Action(Step.FINISH, session, Rule.RECOVERY, "a change to it is unfinished", idle)
    if not idle and session.archive.unsealed and is_loose(session.archive.unsealed, session.history_size):
        return Action(Step.SEAL, session, Rule.OVERHEAD, "its many small commits take too much room", idle)
    if session.needs_archiving and (idle or policy.terms.archives_live):
        return Action.tail(session)._replace(idle=idle)
    if idle and session.archive.unsealed:
        return Action(Step.SEAL, session, Rule.IDLE_AFTER, "its archive can be compressed further")
    if idle and is_parity_due(session, policy):
        reason = (
            "its archive lacks parity" if policy.parity else "its archive has parity, which is turned off"
        )
        return Action(Step.SEAL, session, Rule.IDLE_AFTER, reason)
    return None


def is_parity_due(session: Facts, policy: Policy) -> bool:
    """Return whether the archive lacks parity that the policy wants, or has some that it does not want."""
    wanted = Coverage.ALL if policy.parity else Coverage.NONE
    return policy.terms.archives and session.archive.parity not in (None, wanted)


def still_due(planned: Action, session: Facts, policy: Policy, now: float) -> Action | None:
    """Return what is left to do of a planned action, given newer facts, or None if nothing is.

    Only a write to the old file that a rotation swapped out adds a rotation that was not planned.
    """
    if (planned.step, planned.rule) == (Step.SEAL, Rule.MAX_DIR_SIZE):
        return planned
    policy = replace(policy, rotates_restored=planned.step == Step.ROTATE and planned.facts.restored)
    due = due_step(session, policy, now, folder_is_over=planned.rule == Rule.MAX_DIR_SIZE)
    if due and due.step == Step.ROTATE and planned.step != Step.ROTATE and due.rule != Rule.LATE_WRITE:
        return due_step(session, replace(policy, rotates=False), now)
    return due


def is_loose(unsealed: Unsealed, history_size: int) -> bool:
    """Return whether an archive's small commits take enough room that it is worth recompressing.

    Each recompression waits for overhead in proportion to the archive, so its cost per line stays level.
    """
    overhead = unsealed.commits * unsealed.commit_overhead
    if unsealed.length + 2 * unsealed.commit_overhead > history_size + _ALLOWANCE:
        return overhead >= max(2 * KiB, unsealed.length // 16)
    return overhead >= max(64 * KiB, unsealed.length // 4)


def is_tailable(session: Facts, policy: Policy) -> bool:
    """Return whether the log has new lines, and few enough to be archived in passing."""
    few = session.needs_archiving and session.lag <= _LIVE_LAG
    return few and policy.terms.archives_live and not session.problem


def is_worth_rotating(session: Facts) -> bool:
    """Return whether rolloutd has yet to try to shrink at least a quarter of the agent's file."""
    return 4 * session.unexamined >= session.size > 0


def is_oversized(session: Facts, policy: Policy) -> bool:
    return policy.limits.max_file_size is not None and session.size > policy.limits.max_file_size


def _may_rotate(session: Facts, policy: Policy, idle: bool) -> bool:
    kept_whole = session.restored and not policy.rotates_restored
    held = session.held and not (policy.diverts and session.held == Hold.OPEN)
    in_reach = session.stamp is not None and not (held or session.diverted or session.stuck or kept_whole)
    return policy.rotates and in_reach and not session.needed_by and (idle or policy.terms.rotates_live)


def _why_rotate(session: Facts, policy: Policy, now: float, folder_is_over: bool) -> tuple[Rule, str] | None:
    limits, worthwhile = policy.limits, is_worth_rotating(session)
    idle = is_idle(session, limits.idle_after, now)
    # Under a writer that never pauses, each rotation ends in the late write that calls for the next.
    timely = idle or worthwhile or session.size <= _CHEAP_TO_REWRITE or now - session.mtime >= PAUSE
    if session.lacks_lines and timely and not session.held:
        return Rule.LATE_WRITE, "it lacks lines that were written during a rotation"
    if worthwhile and is_oversized(session, policy):
        return Rule.MAX_FILE_SIZE, f"it is over {format_size(limits.max_file_size or 0)}"
    is_asked_for = policy.rotates_restored or limits.idle_after == 0
    if session.unexamined and idle and (is_asked_for or not session.is_bounded):
        wait = limits.idle_after
        return (
            Rule.IDLE_AFTER,
            f"it is unchanged for over {format_duration(wait)}" if wait else "asked for now",
        )
    cap = limits.max_archive_size
    if (
        worthwhile
        and cap is not None
        and session.archive.allocated > cap
        and not (session.archive.trimmable or session.pinned)
    ):
        return Rule.MAX_ARCHIVE_SIZE, f"its archive is over {format_size(cap)}"
    if worthwhile and folder_is_over:
        return Rule.MAX_DIR_SIZE, f"the folder is over {format_size(limits.max_dir_size or 0)}"
    return None


class Plan(NamedTuple):
    """The sessions that were considered, the actions to take, and the limits that those will not meet."""

    sessions: list[Facts]  # oldest first
    actions: list[Action]
    unmet: list[str]  # a sentence for each limit that the actions will not meet


def plan(
    sessions: Sequence[Facts], policy: Policy, now: float, times_inside: Mapping[Path, float] | None = None
) -> Plan:
    """Return the actions that the policy calls for, and the limits that they will not meet.

    `times_inside` holds the time of each session's last line, which breaks a tie between their dates.
    """
    limit, inside = policy.limits.max_dir_size, times_inside or {}
    sessions = sorted(
        sessions,
        key=lambda each: (each.last_written // 1, inside.get(each.path, 0), each.last_written, each.path),
    )
    protected = quotas.protections(sessions, policy.limits, now)
    removals = quotas.expired(sessions, protected, policy, now) if policy.removes else []
    gone = {action.facts.path for action in removals}
    rest = [each for each in sessions if each.path not in gone]
    over = limit is not None and sum(each.disk_bytes for each in rest) > limit
    steps = [step for each in rest if policy.lossless and (step := due_step(each, policy, now, over))]
    steps.sort(key=lambda action: action.rule == Rule.MAX_DIR_SIZE)
    if over and policy.lossless and policy.removes:
        steps = _with_sealing(steps, quotas.worth_sealing(rest, protected, policy))
    trims = quotas.trims(rest, policy) if policy.trims else []
    hopeful = [
        each for each in steps if each.step != Step.ARCHIVE and not (each.facts.stuck or each.facts.diverted)
    ]
    trimming = any(each.excess and each.facts.archive.trimmable and not each.facts.stuck for each in trims)
    if over and policy.removes and not trimming and not any(action.idle for action in hopeful):
        removals += quotas.over_size(rest, protected, policy)
    unmet = _files_over_limit(rest, steps, policy) if policy.rotates and policy.lossless else []
    unmet += _archives_over_limit(rest, steps + trims, policy) if policy.trims else []
    left = sum(each.disk_bytes for each in sessions) - sum(action.frees for action in removals + trims)
    if limit is not None and left > limit and not hopeful:
        unmet.append(_folder_over_limit(rest, removals, protected, left, policy))
    return Plan(sessions, steps + trims + removals, unmet)


def _with_sealing(steps: list[Action], sessions: list[Facts]) -> list[Action]:
    """Return the steps, plus one to recompress the archive of each session here that has no other work.

    That step replaces one that only archives a live log's new lines, or a log that is never idle would never
    have its turn.
    """
    busy = {each.facts.path for each in steps if each.step != Step.ARCHIVE or each.idle}
    reason = "the folder is over its limit"
    seals = {
        each.path: Action(Step.SEAL, each, Rule.MAX_DIR_SIZE, reason, False)
        for each in sessions
        if each.path not in busy
    }
    return [*(each for each in steps if each.facts.path not in seals), *seals.values()]


def _archives_over_limit(sessions: list[Facts], actions: list[Action], policy: Policy) -> list[str]:
    limit = policy.limits.max_archive_size
    if limit is None or not policy.rotates:
        return []
    in_hand = {
        each.facts.path
        for each in actions
        if each.step in (Step.TRIM, Step.ROTATE, Step.FINISH) and not _has_second_writer(each.facts)
    }
    return [
        f"max_archive_size of {format_size(limit)} cannot be met for {each.path.name}: "
        f"{_why_its_archive_stays(each, policy)}."
        for each in sessions
        if each.archive.allocated > limit and each.path not in in_hand
    ]


def _why_its_archive_stays(session: Facts, policy: Policy) -> str:
    if session.pinned:
        return "it is pinned"
    if (
        session.is_compacted
        and not session.problem
        and (session.lean_size or session.form == Condition.EMPTIED or not session.size)
    ):
        return "its newest lines, which were stored together, alone take more"
    return f"its lines stay until the log is rotated, and {_why_it_stays(session, policy)}"


def _files_over_limit(sessions: list[Facts], steps: list[Action], policy: Policy) -> list[str]:
    rotating = {action.facts.path for action in steps if action.step == Step.ROTATE}
    limit = format_size(policy.limits.max_file_size or 0)
    return [
        f"max_file_size of {limit} cannot be met for {each.path.name}: {_why_it_stays(each, policy)}."
        for each in sessions
        if is_oversized(each, policy) and each.path not in rotating
        if not each.change or _has_second_writer(each)
    ]


def _has_second_writer(session: Facts) -> bool:
    return session.diverted and session.unexamined > 0


def _why_it_stays(session: Facts, policy: Policy) -> str:
    if _has_second_writer(session):
        return "a diverted writer must close before another writer's lines can be rotated"
    if session.held:
        if session.held == Hold.OPEN and policy.terms.can_divert:
            return f'it is {session.held} (held_open = "divert" lets the daemon rotate it anyway)'
        return f"it is {session.held}"
    if session.needed_by:
        return f"{session.needed_by} needs it as it is"
    if session.restored:
        return "it was restored"
    if session.problem or session.stuck:
        return "it cannot be rotated"
    if session.unexamined and not policy.lossless:
        return "that takes `rolloutd compact`"
    if session.unexamined and not policy.terms.rotates_live:
        return "it is not idle yet"
    return "rotation cannot make it much smaller"


def _folder_over_limit(
    sessions: list[Facts], removals: list[Action], protected: quotas.Protections, left: int, policy: Policy
) -> str:
    removed = {action.facts for action in removals}
    staying = sorted((each for each in sessions if each not in removed), key=lambda each: -each.disk_bytes)
    causes = [
        f"{each.path.name} ({format_size(each.disk_bytes)}, "
        f"{protected.get(each.path) or ('compacted' if each.is_compacted else 'not compacted')})"
        for each in staying[:3]
    ]
    if any(not each.is_compacted and each.path not in protected for each in staying):
        remedy = (
            "Run `rolloutd compact --idle-after 0s`: only lean files and archives count towards deletion."
        )
    elif policy.limits.max_archive_size is None:
        remedy = "Raise the limit, lift what protects these, or bound each session with max_archive_size."
    else:
        remedy = "Raise the limit, lift what protects these, or lower max_archive_size."
    return (
        f"The folder's limit of {format_size(policy.limits.max_dir_size or 0)} (max_dir_size) cannot be met: "
        f"{format_size(left)} stays. Largest: {', '.join(causes)}. {remedy}"
    )
