"""Plans and schedules the daemon's work, sharing one thread between archiving new lines and the rest.

`replan` turns the plan, which is made as it is for commands, into a folder's agenda and warnings, and decides
when to plan again. `Worker` then carries the agenda out.

Long steps call `heartbeat` many times a second. That is where live sessions get tailed (have their new lines
archived), where the watchdog is fed, and where a stop or a reload breaks in. Every step is safe to abandon
there. After each turn at tailing, the other work has half as long to itself, and its kinds take turns.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from rolloutd import clock
from rolloutd.actions.executor import sweep
from rolloutd.actions.planner import make_plan
from rolloutd.daemon.agenda import Queue
from rolloutd.daemon.folder import RESCAN_EVERY, Folder, Tracked
from rolloutd.daemon.log import log
from rolloutd.daemon.steps import Steps
from rolloutd.daemon.tailing import POLL_EVERY, Tailer
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.platform import disk
from rolloutd.policy.actions import REMOVALS, Action, Step
from rolloutd.policy.facts import Facts
from rolloutd.policy.plan import PAUSE, is_tailable
from rolloutd.stores.methods import method_of
from rolloutd.units import format_size
from rolloutd.watch import Mode

_TAILING_TURN = 0.2  # seconds


def replan(folder: Folder, heartbeat: Heartbeat, *, after_scan: bool) -> None:
    """Renew a folder's queued actions and warnings from what is known of its logs, and set the next plan.

    Removals are queued only `after_scan`, when that knowledge is fresh.
    """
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
    """Plan the folder's work, queue the actions that are ready, and return the warnings."""
    tracked = {each.facts.path: each for each in folder.sessions.values()}
    sessions = [_with_failures(each) for each in tracked.values()]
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
            )  # Keep what the plan found, since reading the log again would give the same.
    ready = [action for action in plan.actions if tracked[action.facts.path].is_ready_for(action)]
    ready = [each for each in ready if not folder.is_left_to_packing(each.facts)]
    if ready and (obstacle := method_of(folder.watch).obstacle(folder.watch)):
        folder.agenda.clear()
        return [obstacle]
    folder.to_tail += [str(each.facts.path) for each in ready if _is_tailing(each, folder)]
    if not after_scan and any(each.step in REMOVALS for each in ready):
        folder.scan_soon()  # Removals wait for a fresh scan, since cached facts may be stale.
        ready = [each for each in ready if each.step not in REMOVALS]
    folder.agenda.renew(each for each in ready if not _is_tailing(each, folder))
    if not ready:
        folder.locked_since = None
    if any(each.held for each in plan.sessions):
        folder.plan_soon(5)  # Look again, since we would not notice when the file is closed.
    return [] if removing else plan.unmet


def _is_tailing(action: Action, folder: Folder) -> bool:
    return action.step == Step.ARCHIVE and not action.idle and is_tailable(action.facts, folder.policy)


def _with_failures(tracked: Tracked) -> Facts:
    stuck = any(each.is_error and tracked.must_wait(step) for step, each in tracked.backoffs.items())
    return tracked.facts._replace(stuck=True) if stuck or tracked.cannot_settle else tracked.facts


def _deadlines(folder: Folder) -> Iterator[float]:
    """Yield the monotonic times at which a log turns idle or has paused, or a failed step may be retried."""
    now, wall, idle_after = clock.monotonic(), clock.now(), folder.watch.limits.idle_after
    for tracked in folder.sessions.values():
        if idle_after is not None and (left := tracked.facts.mtime + idle_after - wall) > 0:
            yield now + left
        if tracked.facts.lacks_lines and not tracked.facts.diverted and wall - tracked.facts.mtime < PAUSE:
            yield now + PAUSE
        yield from (each.until for each in tracked.backoffs.values() if each.until > now)


def _gist(warning: str) -> str:
    """Return a warning without its figures, so that it is not logged again merely because those moved."""
    return re.sub(r"[\d.]+ \w*B|\. (Largest:|That is).*", "", warning)


class Worker:
    """Takes turns among the scans, plans and actions of all folders, and tails live logs in between."""

    def __init__(self, beat: Callable[[], None]) -> None:
        """Set up a worker with no folders. It calls `beat` to report progress, which raises to stop it."""
        self.folders: list[Folder] = []
        self.steps = Steps()
        self._beat = beat
        self._tailer = Tailer(self.steps, beat)
        self._turn = 0
        self._reserved_until = 0.0

    def step(self) -> float:
        """Do the next piece of work, and return the seconds to sleep unless a file event comes first."""
        self.heartbeat(0)
        chores = [chore for folder in self.folders for chore in self._chores(folder)]
        for _ in chores:
            self._turn = (self._turn + 1) % len(chores)
            if chores[self._turn]():
                return 0
        self._reserved_until = 0
        self.steps.cool_down()
        due = [self._tailer.next_due(self.folders)]
        for folder in self.folders:
            due += (folder.next_plan, folder.scan_due, *(each.until for each in folder.waiting.values()))
        return max(0.001, min(due) - clock.monotonic())

    def longest_wait(self) -> float:
        """Return how many seconds the most overdue work has waited. Any thread may call this."""
        since = [self._tailer.waiting_since()]
        for folder in self.folders:
            since += (folder.agenda.waiting_since(), folder.next_scan, folder.next_plan)
            since += (each.until for each in list(folder.waiting.values()))
        now = clock.monotonic()
        return now - min([now, *filter(None, since)])

    def finish_rotations(self, patience: float) -> None:
        """Carry on with the waiting actions that fall due within `patience` seconds, and abandon the rest.

        This runs before a clean exit, so that no old, swapped-out log holds its gigabytes until the next
        start.
        """
        deadline = clock.monotonic() + patience
        for folder in self.folders:
            for path, (when, _) in sorted(folder.waiting.items(), key=lambda item: item[1].until):
                if max(when, clock.monotonic()) < deadline and path in folder.waiting:
                    clock.sleep(max(0, when - clock.monotonic()))
                    self.steps.resume(folder, path, no_heartbeat)
            self.steps.abandon(folder)

    def heartbeat(self, _: int) -> None:
        """Report progress, and archive new lines: of urgent logs at once, and of the rest in their turn."""
        self._beat()
        self._tailer.run_urgent(self.folders)
        began = clock.monotonic()
        if began >= self._reserved_until:
            self._tailer.run(self.folders, _TAILING_TURN)
            now = clock.monotonic()
            self._reserved_until = now + max(0.005, min(now - began, 1) / 2)

    def _chores(self, folder: Folder) -> Iterator[Callable[[], bool]]:
        """Yield a function for each kind of work in the folder.

        Each does one piece of its work if any is due, and returns whether it did.
        """
        yield partial(self._look_around, folder)
        yield partial(self._resume, folder)
        yield from (partial(self._start, folder, queue) for queue in Queue)

    def _look_around(self, folder: Folder) -> bool:
        now = clock.monotonic()
        if now >= folder.scan_due:
            self._scan(folder)
        elif now >= folder.next_plan:
            self._plan(folder, after_scan=False)
        else:
            return False
        return True

    def _resume(self, folder: Folder) -> bool:
        path = min(folder.waiting, key=lambda each: folder.waiting[each].until, default=None)
        if path is None or folder.waiting[path].until > clock.monotonic():
            return False
        self.steps.resume(folder, path, self.heartbeat)
        return True

    def _start(self, folder: Folder, queue: Queue) -> bool:
        if due := folder.agenda.has(queue):
            self.steps.start(folder, folder.agenda.take(queue), self.heartbeat)
        return due

    def _scan(self, folder: Folder) -> None:
        began = clock.monotonic()
        folder.events.rearm()
        try:
            with self.steps.timed("scan", folder.watch.path, len(folder.sessions)):
                listings = folder.rescan(self.heartbeat)
            folder.scan_error = ""
        except Exception as error:
            listings = []
            folder.scan_error = folder.scan_error or folder.failed("scan failed", error)
        if folder.watch.mode != Mode.OBSERVE:
            for listing in listings:
                with suppress(RolloutdError, OSError):
                    sweep(listing, folder.watch, wait=False)
        now = clock.monotonic()
        often = folder.events.method == "polling" or folder.scan_error
        folder.next_scan = now + (max(POLL_EVERY, 20 * (now - began)) if often else RESCAN_EVERY)
        self._plan(folder, after_scan=True)

    def _plan(self, folder: Folder, after_scan: bool) -> None:
        try:
            replan(folder, self.heartbeat, after_scan=after_scan)
        except Exception as error:
            folder.scan_error = folder.failed("planning failed", error)
            folder.agenda.clear()
            folder.next_plan = clock.monotonic() + RESCAN_EVERY
