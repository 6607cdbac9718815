"""The lossless step that one session is due for. Pure."""

from dataclasses import replace

from rolloutd.planning.actions import Action, Rule, Step
from rolloutd.planning.facts import Facts
from rolloutd.planning.policy import Policy, is_idle
from rolloutd.units import format_duration, format_size


def due_step(session: Facts, policy: Policy, now: float, folder_is_over: bool = False) -> Action | None:
    if session.problem:
        return None
    idle = is_idle(session, policy.limits.idle_after, now)
    if _may_rotate(session, policy, idle) and (why := _why_rotate(session, policy, idle, folder_is_over)):
        return Action(Step.ROTATE, session, *why, idle)
    if session.pending_change:
        return Action(Step.FINISH, session, Rule.RECOVERY, "a change to it is unfinished", idle)
    if session.needs_archiving and (idle or policy.terms.archives_live):
        return Action.tail(session)._replace(idle=idle)
    if idle and not session.sealed:
        return Action(Step.SEAL, session, Rule.IDLE_AFTER, "its archive can be packed tighter")
    return None


def still_due(planned: Action, session: Facts, policy: Policy, now: float) -> Action | None:
    """What is left of a planned action, given newer facts. Only a late write adds a rotation to it."""
    policy = replace(policy, rotates_restored=planned.step == Step.ROTATE and planned.facts.restored)
    due = due_step(session, policy, now, folder_is_over=planned.rule == Rule.MAX_DIR_SIZE)
    if due and due.step == Step.ROTATE and planned.step != Step.ROTATE and due.rule != Rule.LATE_WRITE:
        return due_step(session, replace(policy, rotates=False), now)
    return due


def is_oversized(session: Facts, policy: Policy) -> bool:
    return policy.limits.max_file_size is not None and session.size > policy.limits.max_file_size


def _may_rotate(session: Facts, policy: Policy, idle: bool) -> bool:
    kept_whole = session.restored and not policy.rotates_restored
    in_reach = session.stamp is not None and not (session.held or session.stuck or kept_whole)
    return policy.rotates and in_reach and (idle or policy.terms.rotates_live)


def _why_rotate(session: Facts, policy: Policy, idle: bool, folder_is_over: bool) -> tuple[Rule, str] | None:
    limits = policy.limits
    worthwhile = 4 * session.unexamined >= session.size > 0
    if session.lacks_lines:
        return Rule.LATE_WRITE, "it lacks lines that were written during a rotation"
    if worthwhile and is_oversized(session, policy):
        return Rule.MAX_FILE_SIZE, f"it is over {format_size(limits.max_file_size or 0)}"
    if session.unexamined and idle:
        wait = limits.idle_after
        return Rule.IDLE_AFTER, f"it is unchanged for {format_duration(wait)}" if wait else "asked for now"
    if worthwhile and folder_is_over:
        return Rule.MAX_DIR_SIZE, f"the folder is over {format_size(limits.max_dir_size or 0)}"
    return None
