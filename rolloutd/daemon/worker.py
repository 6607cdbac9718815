"""The daemon's one worker. It shares its time between tailing and everything else.

Long steps call `heartbeat` many times a second. That is where live sessions get tailed, where the watchdog is
fed, and where a stop or a reload breaks in. Every step is safe to abandon there. After each turn at tailing,
the other work has half as long to itself, and its kinds take turns.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from rolloutd import clock
from rolloutd.changes.leftovers import sweep
from rolloutd.daemon.agenda import Queue
from rolloutd.daemon.folder import RESCAN_EVERY, Folder
from rolloutd.daemon.planning import replan
from rolloutd.daemon.steps import Steps
from rolloutd.daemon.tailing import POLL_EVERY, Tailer
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import no_heartbeat
from rolloutd.stores.methods import editor_for
from rolloutd.watch import Mode

_TAILING_TURN = 0.2  # seconds


class Worker:
    def __init__(self, beat: Callable[[], None]) -> None:
        """`beat` reports progress, and raises when the work should stop."""
        self.folders: list[Folder] = []
        self.steps = Steps()
        self._beat = beat
        self._tailer = Tailer(self.steps, beat)
        self._turn = 0
        self._reserved_until = 0.0

    def step(self) -> float:
        """Do the next piece of work. Returns how long there is nothing to do, events aside."""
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
        """How long some work that is due has gone undone. Any thread may ask."""
        since = [self._tailer.waiting_since()]
        for folder in self.folders:
            since += (folder.agenda.waiting_since(), folder.next_scan, folder.next_plan)
            since += (each.until for each in list(folder.waiting.values()))
        now = clock.monotonic()
        return now - min([now, *filter(None, since)])

    def finish_rotations(self, patience: float) -> None:
        """Before a clean exit, so that no displaced file sits on its gigabytes until the next start."""
        deadline = clock.monotonic() + patience
        for folder in self.folders:
            for path, (when, _) in sorted(folder.waiting.items(), key=lambda item: item[1].until):
                if max(when, clock.monotonic()) < deadline and path in folder.waiting:
                    clock.sleep(max(0, when - clock.monotonic()))
                    self.steps.resume(folder, path, no_heartbeat)
            self.steps.abandon(folder)

    def heartbeat(self, _: int) -> None:
        self._beat()
        self._tailer.run_urgent(self.folders)
        began = clock.monotonic()
        if began >= self._reserved_until:
            self._tailer.run(self.folders, _TAILING_TURN)
            now = clock.monotonic()
            self._reserved_until = now + max(0.005, min(now - began, 1) / 2)

    def _chores(self, folder: Folder) -> Iterator[Callable[[], bool]]:
        """Each does one piece of its kind of work if any is due, and says whether it did."""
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
                    sweep(listing, partial(editor_for, watch=folder.watch), wait=False)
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
