"""The lossless step that one session is due for. Pure."""

from dataclasses import replace

from rolloutd.fs.writers import Hold
from rolloutd.history.facts import Coverage, Facts, Unsealed
from rolloutd.planning.actions import Action, Rule, Step
from rolloutd.planning.policy import Policy, is_idle
from rolloutd.units import KiB, MiB, format_duration, format_size

PAUSE = 2.0  # seconds without a write, after which a rotation will hardly meet another
_CHEAP_TO_REWRITE = MiB
_LIVE_LAG = 64 * MiB  # more than this is a backlog, and waits its turn
_ALLOWANCE = 4 * KiB  # by which a live archive may exceed its history


def due_step(session: Facts, policy: Policy, now: float, folder_is_over: bool = False) -> Action | None:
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
    wanted = Coverage.ALL if policy.parity else Coverage.NONE
    return policy.terms.archives and session.archive.parity not in (None, wanted)


def still_due(planned: Action, session: Facts, policy: Policy, now: float) -> Action | None:
    """What is left of a planned action, given newer facts. Only a late write adds a rotation to it."""
    if (planned.step, planned.rule) == (Step.SEAL, Rule.MAX_DIR_SIZE):
        return planned
    policy = replace(policy, rotates_restored=planned.step == Step.ROTATE and planned.facts.restored)
    due = due_step(session, policy, now, folder_is_over=planned.rule == Rule.MAX_DIR_SIZE)
    if due and due.step == Step.ROTATE and planned.step != Step.ROTATE and due.rule != Rule.LATE_WRITE:
        return due_step(session, replace(policy, rotates=False), now)
    return due


def is_loose(unsealed: Unsealed, history_size: int) -> bool:
    """Each sealing waits for overhead in proportion to the archive, so their cost a line stays level."""
    overhead = unsealed.commits * unsealed.commit_overhead
    if unsealed.length + 2 * unsealed.commit_overhead > history_size + _ALLOWANCE:
        return overhead >= max(2 * KiB, unsealed.length // 16)
    return overhead >= max(64 * KiB, unsealed.length // 4)


def is_tailable(session: Facts, policy: Policy) -> bool:
    """It has new lines, and few enough to be archived in passing."""
    few = session.needs_archiving and session.lag <= _LIVE_LAG
    return few and policy.terms.archives_live and not session.problem


def is_worth_rotating(session: Facts) -> bool:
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
