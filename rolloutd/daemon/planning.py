"""Turns the shared quota plan into a folder's agenda and warnings, and decides when to plan again."""

import re
from collections.abc import Iterator
from contextlib import suppress

from rolloutd import clock
from rolloutd.daemon.agenda import Queue
from rolloutd.daemon.folder import RESCAN_EVERY, Folder, Tracked
from rolloutd.daemon.log import log
from rolloutd.fs import disk
from rolloutd.heartbeat import Heartbeat
from rolloutd.history.facts import Facts
from rolloutd.planning.actions import REMOVALS, Action, Step
from rolloutd.planning.lossless import PAUSE, is_tailable
from rolloutd.planning.planner import make_plan
from rolloutd.sessions.inventory import without_renamed
from rolloutd.stores.methods import method_of
from rolloutd.units import format_size
from rolloutd.watch import Mode


def replan(folder: Folder, heartbeat: Heartbeat, *, after_scan: bool) -> None:
    began, watch = clock.monotonic(), folder.watch
    warnings = []
    folder.next_plan = began + RESCAN_EVERY
    if watch.mode == Mode.OBSERVE or folder.scan_error:
        folder.agenda.clear()
    else:
        warnings = _fill_agenda(folder, heartbeat, after_scan)
        if not folder.agenda:  # One update serves a whole backlog.
            folder.update_counts(heartbeat)
        folder.next_plan = min([folder.next_plan, *_deadlines(folder)])
        with suppress(OSError):
            if disk.is_nearly_full(watch.path):
                free = format_size(disk.free_space(watch.path))
                warnings.append(
                    f"The disk is nearly full: {free} is free. "
                    "`rolloutd compact` says what it needs to start."
                )
    if folder.events.failure:
        warnings.append(
            f"File events are unavailable ({folder.events.failure}), so the folder is polled. "
            "On Linux, raise the limits under /proc/sys/fs/inotify."
        )
    warnings += folder.scan_warnings
    warnings += [
        f"Something else treats logs here as {name}, so those keep that profile. Is a second daemon running?"
        for name in sorted({each.other_agent.name for each in folder.sessions.values() if each.other_agent})
    ]
    known = set(map(_gist, folder.warnings))
    for warning in warnings:
        if _gist(warning) not in known:
            log.warning(warning, folder=watch.path)
    folder.warnings = warnings
    now = clock.monotonic()
    folder.earliest_plan = now + min(3, max(0.25, 20 * (now - began)))  # planning never crowds out work
    folder.next_plan = max(folder.next_plan, folder.earliest_plan)


def _fill_agenda(folder: Folder, heartbeat: Heartbeat, after_scan: bool) -> list[str]:
    tracked = {each.facts.path: each for each in folder.sessions.values()}
    sessions = without_renamed([_with_failures(each) for each in tracked.values()])
    # Until a removal is over, its bytes would count against the sessions that are to stay.
    removing = folder.agenda.has(Queue.REMOVALS) or any(map(folder.is_being_removed, folder.waiting))
    policy = folder.policy.without_removals() if removing else folder.policy
    plan = make_plan(sessions, folder.watch, policy, heartbeat)
    before = {each.path: each for each in sessions}
    for facts in plan.sessions:
        known = tracked[facts.path]
        if known.facts is before[facts.path] and (facts.lag, facts.problem) != (
            known.facts.lag,
            known.facts.problem,
        ):
            known.facts, known.lagging_since = (
                facts._replace(held=None),
                None,
            )  # reading it again would tell the same
    ready = [action for action in plan.actions if tracked[action.facts.path].is_ready_for(action)]
    if ready and (obstacle := method_of(folder.watch).obstacle(folder.watch)):
        folder.agenda.clear()
        return [obstacle]
    folder.to_tail += [str(each.facts.path) for each in ready if _is_tailing(each, folder)]
    if not after_scan and any(each.step in REMOVALS for each in ready):
        folder.scan_soon()  # nothing is removed on the word of a cache
        ready = [each for each in ready if each.step not in REMOVALS]
    folder.agenda.renew(each for each in ready if not _is_tailing(each, folder))
    if not ready:
        folder.locked_since = None
    if any(each.held for each in plan.sessions):
        folder.plan_soon(5)  # closing a file changes nothing that we would notice
    return [] if removing else plan.unmet


def _is_tailing(action: Action, folder: Folder) -> bool:
    return action.step == Step.ARCHIVE and not action.idle and is_tailable(action.facts, folder.policy)


def _with_failures(tracked: Tracked) -> Facts:
    stuck = any(each.is_error and tracked.must_wait(step) for step, each in tracked.backoffs.items())
    return tracked.facts._replace(stuck=True) if stuck or tracked.cannot_settle else tracked.facts


def _deadlines(folder: Folder) -> Iterator[float]:
    """When a session turns idle, or a failed step may be tried again."""
    now, wall, idle_after = clock.monotonic(), clock.now(), folder.watch.limits.idle_after
    for tracked in folder.sessions.values():
        if idle_after is not None and (left := tracked.facts.mtime + idle_after - wall) > 0:
            yield now + left
        if tracked.facts.lacks_lines and not tracked.facts.diverted and wall - tracked.facts.mtime < PAUSE:
            yield now + PAUSE
        yield from (each.until for each in tracked.backoffs.values() if each.until > now)


def _gist(warning: str) -> str:
    """A warning is not logged again merely because its figures moved."""
    return re.sub(r"[\d.]+ \w*B|\. (Largest:|That is).*", "", warning)
