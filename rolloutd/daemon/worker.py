"""The daemon's one worker: tails live sessions first, and works through each folder's plan in between.

Long steps call `pulse` many times a second. That is where live sessions get tailed during a backlog,
where the watchdog is fed, and where a stop or a reload breaks in. Every step is safe to abandon there.
"""

from collections.abc import Callable
from contextlib import suppress

from rolloutd import clock
from rolloutd.changes.leftovers import sweep
from rolloutd.daemon.folder import RESCAN_EVERY, Folder, Tracked
from rolloutd.daemon.planning import replan
from rolloutd.daemon.steps import Steps
from rolloutd.errors import LockedError
from rolloutd.planning.actions import REMOVALS
from rolloutd.planning.lossless import is_oversized
from rolloutd.planning.policy import is_idle
from rolloutd.pulse import no_pulse
from rolloutd.units import MiB
from rolloutd.watch import Mode

_POLL_EVERY = 1.0
_TAIL_EVERY = 0.2  # lines that come closer together share a commit
_LIVE_LAG = 64 * MiB  # more than this is a backlog, and waits its turn
_PLAN_AFTER_CHANGE = 10.0


class Worker:
    def __init__(self, beat: Callable[[], None]) -> None:
        """`beat` reports progress, and raises when the work should stop."""
        self.folders: list[Folder] = []
        self.steps = Steps()
        self._beat = beat
        self._turn = 0
        self._next_tail = self._next_poll = 0.0

    def step(self) -> float:
        """Do the most urgent piece of work. Returns how long there is nothing to do, events aside."""
        self._pulse(0)
        for _ in self.folders:
            self._turn = (self._turn + 1) % len(self.folders)
            if self._work_on(self.folders[self._turn]):
                return 0
        self.steps.cool_down()
        due = [self._next_poll]
        for folder in self.folders:
            due += (folder.next_plan, folder.next_scan, *(each.until for each in folder.waiting.values()))
            due += [self._next_tail] if folder.events.pending else []
            due += [folder.earliest_plan] if folder.events.needs_rescan else []
        return max(0.01, min(due) - clock.monotonic())

    def finish_rotations(self, patience: float) -> None:
        """Before a clean exit, so that no displaced file sits on its gigabytes until the next start."""
        deadline = clock.monotonic() + patience
        for folder in self.folders:
            for path, (when, _) in sorted(folder.waiting.items(), key=lambda item: item[1].until):
                if max(when, clock.monotonic()) < deadline:
                    clock.sleep(max(0, when - clock.monotonic()))
                    self.steps.resume(folder, path, no_pulse)
            self.steps.abandon(folder)

    def _pulse(self, _: int) -> None:
        self._beat()
        now = clock.monotonic()
        if now < self._next_tail:
            return
        if polling := now >= self._next_poll:
            self._next_poll = now + _POLL_EVERY
        for folder in self.folders:
            if polling:
                folder.events.rearm()
            changed = folder.events.take()
            for path in {*changed, *(folder.polled if polling else ())}:
                in_hand = path in self.steps.busy or folder.is_being_removed(path)
                if not in_hand and (tracked := folder.refresh(path, replaced=changed[path])):
                    self._tail(folder, path, tracked)
                if path in changed:
                    folder.poll_too(path)
            if changed:
                self._next_tail = now + _TAIL_EVERY

    def _tail(self, folder: Folder, path: str, tracked: Tracked) -> None:
        watch, limits = folder.watch, folder.watch.limits
        if watch.mode == Mode.OBSERVE:
            return
        if tracked.looked != tracked.key:
            facts = tracked.facts
            small = facts.needs_archiving and facts.lag <= _LIVE_LAG
            live = small and folder.policy.terms.archives_live and not facts.problem
            if not live or self.steps.tail(folder, path, lambda _: self._beat()):
                tracked.looked = tracked.key
            folder.plan_soon(min(limits.idle_after or _PLAN_AFTER_CHANGE, _PLAN_AFTER_CHANGE))
            facts = tracked.facts
            if (
                is_oversized(facts, folder.policy)
                or facts.lag > _LIVE_LAG
                or is_idle(facts, limits.idle_after, clock.now())
            ):
                folder.plan_soon()

    def _work_on(self, folder: Folder) -> bool:
        now = clock.monotonic()
        if path := next((path for path, each in folder.waiting.items() if each.until <= now), None):
            self.steps.resume(folder, path, self._pulse)
        elif now >= folder.next_scan or (folder.events.needs_rescan and now >= folder.earliest_plan):
            self._scan(folder)
        elif now >= folder.next_plan:
            self._plan(folder)
        elif not folder.queue:
            return False
        elif folder.queue[0].step in REMOVALS:
            self._scan(folder)  # nothing is removed on the word of a cache
            removals = [each for each in folder.queue if each.step in REMOVALS]
            folder.queue.clear()
            for action in removals:
                self.steps.start(folder, action, self._pulse)
                self._pulse(0)
        else:
            self.steps.start(folder, folder.queue.popleft(), self._pulse)
        return True

    def _scan(self, folder: Folder) -> None:
        began = clock.monotonic()
        folder.events.rearm()
        try:
            with self.steps.timed("scan", folder.watch.path, len(folder.sessions)):
                listings = folder.rescan(self._pulse)
            folder.scan_error = ""
        except Exception as error:
            listings = []
            folder.scan_error = folder.scan_error or folder.failed("scan failed", error)
        for listing in listings if folder.watch.mode != Mode.OBSERVE else ():
            with suppress(LockedError, OSError):
                sweep(listing, wait=False)
        now = clock.monotonic()
        often = folder.events.method == "polling" or folder.scan_error
        folder.next_scan = now + (max(_POLL_EVERY, 20 * (now - began)) if often else RESCAN_EVERY)
        self._plan(folder)

    def _plan(self, folder: Folder) -> None:
        try:
            replan(folder, self._pulse)
        except Exception as error:
            folder.scan_error = folder.failed("planning failed", error)
            folder.queue.clear()
            folder.next_plan = clock.monotonic() + RESCAN_EVERY
