"""Runs single steps for the worker: logs them, and makes a failing session wait while the rest go on."""

from collections.abc import Iterator
from contextlib import contextmanager

from rolloutd import clock
from rolloutd.changes.edit import Edit, Pulse, Session
from rolloutd.changes.executor import SETTLE_ATTEMPTS, perform, still_open
from rolloutd.changes.remove import remove
from rolloutd.changes.swap import settle
from rolloutd.daemon.folder import Backoff, Folder, Tracked
from rolloutd.daemon.log import log
from rolloutd.errors import BusyError, LockedError
from rolloutd.planning.plan import REMOVALS, Action, Step
from rolloutd.system.process import release_memory

_SLOW = 1.0
_LOCK_RETRY = 0.25
_KEEP_LINES_FOR = 20.0  # seconds
_MOST_WARM_SESSIONS = 8


class Steps:
    def __init__(self) -> None:
        self.activity: dict[str, object] | None = None
        self.busy: set[str] = set()  # sessions that a step further up the stack has open
        self._warm: list[Tracked] = []
        self._untidy = True

    @contextmanager
    def timed(self, operation: str, path: object, size: int) -> Iterator[None]:
        outer, began = self.activity, clock.monotonic()
        self.activity = {"operation": operation, "path": str(path), "size": size}
        try:
            yield
        finally:
            self.activity, self._untidy = outer, True
            if (seconds := clock.monotonic() - began) > _SLOW:
                log.info(
                    "slow operation", operation=operation, path=path, size=size, seconds=round(seconds, 1)
                )

    def tail(self, folder: Folder, path: str, pulse: Pulse) -> bool:
        return self._run(
            folder, path, Action(Step.ARCHIVE, folder.sessions[path].facts, "", "", idle=False), pulse
        )

    def finish(self, folder: Folder, path: str, pulse: Pulse) -> None:
        folder.settling.pop(path, None)
        if tracked := folder.sessions.get(path):
            self._run(folder, path, Action(Step.FINISH, tracked.facts, "", ""), pulse)
        folder.plan_soon()

    def take(self, folder: Folder, action: Action, pulse: Pulse) -> None:
        path = str(action.session.path)
        tracked = folder.refresh(path)
        if tracked and path not in folder.settling:
            if not (action.idle and tracked.facts.stamp != action.session.stamp):
                self._run(folder, path, action, pulse)
            folder.plan_soon()

    def _run(self, folder: Folder, path: str, action: Action, pulse: Pulse) -> bool:
        tracked = folder.sessions[path]
        if not tracked.is_ready_for(action) or str(tracked.facts.former) in self.busy:
            return False
        facts, began, done = tracked.facts, clock.monotonic(), False
        session = tracked.session = tracked.session or Session(facts.path, folder.watch, tracked.orphans)
        self._keep_warm(tracked)
        self.busy.add(path)
        try:
            with self.timed(action.step.value, path, facts.size), session.edit(pulse, wait=False) as edit:
                folder.locked_since = None
                if wait := _perform(edit, action):
                    folder.settling[path] = clock.monotonic() + wait
                    tracked.waits += 1
                    if tracked.waits == SETTLE_ATTEMPTS + 1:
                        log.warning("rotation unfinished", reason=str(still_open(facts.path)))
                elif edit.state.swap is None:
                    tracked.waits = 0
            tracked.backoffs.pop(action.step, None)
            done = True
        except Exception as error:
            _back_off(folder, tracked, action.step, error, clock.monotonic() - began)
        finally:
            self.busy.discard(path)
        key = tracked.key
        folder.refresh(path, force=True)
        tracked.attempted = (action.step, action.idle, key) if done and action.step != Step.FINISH else ()
        if facts.former:
            folder.refresh(str(facts.former))
        return done

    def remove(self, folder: Folder, pulse: Pulse) -> None:
        actions = [each for each in folder.queue if each.step in REMOVALS]
        folder.queue.clear()
        paths = {str(each.session.path) for each in actions}
        self.busy |= paths
        try:
            with self.timed("remove", folder.watch.path, sum(each.frees for each in actions)):
                errors = [each.error for each in remove(folder.watch, actions, pulse, wait=False)]
        except Exception as failure:
            errors = [failure] * len(actions)
        finally:
            self.busy -= paths
        for action, error in zip(actions, errors, strict=True):
            path = action.session.path
            if error is None:
                log.warning(
                    "removed",
                    action=action.step,
                    session=path,
                    size=action.frees,
                    rule=action.rule,
                    reason=action.reason,
                )
            elif tracked := folder.sessions.get(str(path)):
                _back_off(folder, tracked, action.step, error, 0)
        folder.next_scan = folder.earliest_plan

    def _keep_warm(self, tracked: Tracked) -> None:
        tracked.used_at = clock.monotonic()
        self._warm = [each for each in self._warm if each is not tracked] + [tracked]
        while len(self._warm) > _MOST_WARM_SESSIONS:
            _let_go(self._warm.pop(0))

    def cool_down(self) -> None:
        """Let go of quiet sessions' recent lines. They are folded out of the archive if needed again."""
        while self._warm and clock.monotonic() - self._warm[0].used_at > _KEEP_LINES_FOR:
            _let_go(self._warm.pop(0))
            self._untidy = True
        if self._untidy and not any(each.session and each.session.encoder for each in self._warm):
            self._untidy = False
            release_memory()


def _perform(edit: Edit, action: Action) -> float:
    """Returns how long until its displaced file should be looked at, if it has one."""
    source, facts = edit.names.source, action.session
    tailing = action.step == Step.ARCHIVE and not action.idle
    wait = 0 if tailing else settle(edit)
    restored_since = action.step == Step.ROTATE and edit.state.restored
    limit = edit.session.watch.limits.max_file_size
    oversized = limit is not None and facts.size > limit
    if not wait and not restored_since and perform(edit, action, insist=oversized):
        log.info(
            "rotated", session=source, rule=action.rule, before=facts.size, after=edit.state.source.offset
        )
        wait = settle(edit)
    if edit.state.generation > facts.generation:
        log.warning(
            "new generation",
            session=source,
            line=edit.state.gaps[-1],
            reason="it was overwritten or re-created",
        )
    return wait


def _back_off(folder: Folder, tracked: Tracked, step: Step, error: Exception, seconds: float) -> None:
    if isinstance(error, LockedError):
        folder.locked_since = folder.locked_since or clock.monotonic()
        folder.queue.clear()
        folder.plan_soon(_LOCK_RETRY)
        return
    failures = tracked.backoffs[step].failures + 1 if step in tracked.backoffs else 1
    is_error = not isinstance(error, BusyError)
    delay = min(2 ** min(failures - 1, 6), 60) + (10 * seconds if is_error else 0)
    message = folder.failed(f"{step.value} failed", error) if is_error else str(error)
    tracked.backoffs[step] = Backoff(failures, clock.monotonic() + delay, message, is_error)
    folder.plan_soon()


def _let_go(tracked: Tracked) -> None:
    if tracked.session and tracked.facts.unfinished:
        tracked.session.encoder = None  # but keep the count of its grace period
    else:
        tracked.session = None
