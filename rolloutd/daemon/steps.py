"""Runs single steps for the worker and logs them.

A log whose step fails has to wait before the next try, while the others go on.

A step is also held back if its log may be part of a backup that is being copied in. An archive made too early
would be a stub, which `cp -u` or `cp -n` would then keep in place of the real one. And a log that is half
copied next to its archive looks like a file that was started anew.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rolloutd import clock
from rolloutd.actions.executor import PATIENCE, Answer, abandon, advance, still_in_use
from rolloutd.archive.diff import after_newlines
from rolloutd.daemon.folder import DATED_BACK, Backoff, Folder, Tracked, Waiting, editor_at
from rolloutd.daemon.log import log
from rolloutd.errors import BusyError, LockedError, RolloutdError, about
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.identity import says_it_is_lean
from rolloutd.log.reading.listing import RECORD_NAME
from rolloutd.log.writing.edit import Editor
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.log.writing.remove import Removal
from rolloutd.platform import disk, writers
from rolloutd.platform.process import release_memory
from rolloutd.policy.actions import REMOVALS, Action, Step
from rolloutd.policy.quotas import is_due_for_trim
from rolloutd.watch import Watch

_FOR_ANY_FILE = 0.5  # `cp -p` sets the old mtime only once it has written the file
_AFTER_THE_LAST_COPY = 5.0
_WHILE_IT_IS_OPEN = 10.0
_FOR_A_LEAN_FILE = 600.0
_MOST_READ = 32 << 20
_SLOW = 1.0
_PLAN_WHILE_DIVERTED = 10.0
_LOCK_RETRY = 0.25
_KEEP_LINES_FOR = 20.0  # seconds
_MOST_WARM_SESSIONS = 8


def hold_off(folder: Folder, tracked: Tracked) -> float:
    """Return the seconds to wait in case a new log is still being copied in, or 0 to go ahead.

    After that wait, the caller should ask again.
    """
    if tracked.arrived_at is None or tracked.facts.change:
        return 0
    waited = clock.monotonic() - tracked.arrived_at
    if waited < _FOR_ANY_FILE:
        return _FOR_ANY_FILE - waited
    with suppress(OSError, RolloutdError):  # the step will report it
        if file := disk.open_file(tracked.facts.path):
            with file:
                if tracked.facts.archive.allocated:
                    return _FOR_ANY_FILE if waited < _WHILE_IT_IS_OPEN and writers.is_open(file) else 0
                return _for_its_archive(folder, file, waited)
    return 0


def _for_its_archive(folder: Folder, file: disk.File, waited: float) -> float:
    """Return the seconds to wait in case this file's archive is yet to be copied in, or 0 to go ahead."""
    status = file.stat()
    copied = status.st_ctime - status.st_mtime > DATED_BACK
    if waited > _FOR_A_LEAN_FILE:
        return 0
    if says_it_is_lean(file) or (copied and _has_only_last_lines(file, folder.watch)):
        return _AFTER_THE_LAST_COPY
    return max(0, folder.last_copy_at + _AFTER_THE_LAST_COPY - clock.monotonic()) if copied else 0


def _has_only_last_lines(file: disk.File, watch: Watch) -> bool:
    """Return whether the file has exactly as many lines as are left when a generic log is shrunk.

    Such a file has no mark in its content, and not every copy keeps its extended attribute.
    """
    return (
        not watch.profile.writing.lean
        and after_newlines(file.chunks(0, _MOST_READ), watch.keep_lines) == file.size()
    )


class Steps:
    """Passes the daemon's actions to the executor, and handles the waits and failures that come back."""

    def __init__(self) -> None:
        self.activity: dict[str, object] | None = None
        self.busy: set[str] = set()  # sessions that a step further up the stack has open
        self._warm: list[Tracked] = []
        self._untidy = True

    @contextmanager
    def timed(self, operation: str, path: object, size: int) -> Iterator[None]:
        """Show an operation as the daemon's current activity while it runs, and log it if it is slow."""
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

    def tail(self, folder: Folder, path: str, heartbeat: Heartbeat) -> bool:
        """Archive a log's new lines. Return False if that failed or had to be put off."""
        return self._run(folder, path, Action.tail(folder.sessions[path].facts), heartbeat)

    def resume(self, folder: Folder, path: str, heartbeat: Heartbeat) -> None:
        """Carry on with the action that is waiting for this log."""
        action = folder.waiting.pop(path).action
        try:
            if path in folder.sessions:
                self._run(folder, path, action, heartbeat)
        finally:
            _release_along(folder, action)
        tracked = folder.sessions.get(path)
        # A diverted writer is looked at all the time, and mostly that changes nothing for the plan.
        routine = tracked and tracked.facts.diverted and not is_due_for_trim(tracked.facts, folder.policy)
        folder.plan_soon(_PLAN_WHILE_DIVERTED if routine else 0)

    def start(self, folder: Folder, action: Action, heartbeat: Heartbeat) -> None:
        """Begin a planned action, unless its log is gone or another action is waiting on one of its logs.

        A trim goes ahead even if another action is waiting.
        """
        path = str(action.facts.path)
        paths = [str(each.facts.path) for each in (action, *action.along)]
        is_taken = any(each in folder.waiting or each in folder.going_along for each in paths)
        if folder.refresh(path) and (not is_taken or action.step == Step.TRIM):
            try:
                self._run(folder, path, action, heartbeat)
            finally:
                _release_along(folder, action)
            folder.plan_soon()

    def abandon(self, folder: Folder) -> None:
        """Give up the folder's waiting actions, and put back any file that a removal has set aside."""
        for path, (_, action) in folder.waiting.items():
            abandon(editor_at(Path(path), folder.watch), action, by_daemon=True, along=_along(folder, action))

    def _run(self, folder: Folder, path: str, action: Action, heartbeat: Heartbeat) -> bool:
        """Advance an action by one step. Return False if the step failed or had to be put off."""
        tracked = folder.sessions[path]
        stored = tracked.facts.archive.names
        stored_under = str(stored.folder / stored.stored_as) if stored and stored.stored_as else ""
        if not (action.begun or tracked.is_ready_for(action)) or stored_under in self.busy:
            return False
        if not action.begun and (wait := hold_off(folder, tracked)):
            folder.waiting.setdefault(path, Waiting(clock.monotonic() + wait, action))
            return False
        facts, began, answer = tracked.facts, clock.monotonic(), None
        editor = tracked.editor = tracked.editor or editor_at(
            facts.path, folder.watch_for(tracked), tracked.finder
        )
        self._keep_warm(tracked)
        self.busy.add(path)
        try:
            with (
                self.timed("remove" if action.step in REMOVALS else action.step, path, facts.size),
                about(facts.path),
            ):
                answer = advance(editor, action, heartbeat, by_daemon=True, along=_along(folder, action))
            folder.locked_since = None
            tracked.backoffs.pop(action.step, None)
        except Exception as error:
            _back_off(folder, tracked, action.step, error, clock.monotonic() - began)
            if action.begun and isinstance(error, LockedError):
                folder.waiting[path] = Waiting(clock.monotonic() + _LOCK_RETRY, action)
        finally:
            self.busy.discard(path)
        if answer:
            _take_answer(folder, editor, action, answer)
        key = tracked.key
        folder.refresh(path, force=True)
        finished = answer and not answer.then and action.step != Step.FINISH
        tracked.attempted = (action.step, action.idle, key) if finished else ()
        is_rewritten_whole = not (folder.policy.terms.rotates or folder.watch.profile.appends_to(facts.path))
        if tracked.facts.archive.generation > facts.archive.generation and not is_rewritten_whole:
            log.warning("new generation", session=path, reason="it was overwritten or re-created")
        if stored_under:
            folder.refresh(stored_under)
        return answer is not None

    def _keep_warm(self, tracked: Tracked) -> None:
        tracked.used_at = clock.monotonic()
        self._warm = [each for each in self._warm if each is not tracked] + [tracked]
        while len(self._warm) > _MOST_WARM_SESSIONS:
            _let_go(self._warm.pop(0))

    def cool_down(self) -> None:
        """Free the recent lines that are held in memory for logs that have gone quiet.

        They are rebuilt from the archive if they are needed again.
        """
        while self._warm and clock.monotonic() - self._warm[0].used_at > _KEEP_LINES_FOR:
            _let_go(self._warm.pop(0))
            self._untidy = True
        if self._untidy and not any(each.editor and each.editor.encoder for each in self._warm):
            self._untidy = False
            release_memory()


def _along(folder: Folder, action: Action) -> list[Removal]:
    """Return the removals of the other logs that are deleted together with this action's log.

    Their editors are kept until the removal is over, and meanwhile nothing else opens these logs.
    """
    for path in (each.facts.path for each in action.along):
        if str(path) not in folder.going_along:
            folder.going_along[str(path)] = editor_at(path, folder.watch)
    return [Removal(folder.going_along[str(each.facts.path)], each) for each in action.along]


def _release_along(folder: Folder, action: Action) -> None:
    if str(action.facts.path) not in folder.waiting:
        for path in (str(each.facts.path) for each in action.along):
            folder.going_along.pop(path, None)
            folder.refresh(path, force=True)


def _take_answer(folder: Folder, editor: Editor, action: Action, answer: Answer) -> None:
    path = editor.names.source
    if answer.then:
        folder.waiting[str(path)] = Waiting(clock.monotonic() + answer.wait, answer.then)
        if isinstance(result := answer.result, Rewrite):
            log.info(
                "rotated",
                session=path,
                rule=answer.then.rule,
                before=result.size_before,
                after=result.size_after,
            )
        if editor.waits == PATIENCE + 1:
            log.warning("rotation unfinished", reason=str(still_in_use(editor)))
    elif action.step == Step.TRIM and isinstance(result := answer.result, Rewrite):
        log.warning("trimmed", session=path, size=result.size_before - result.size_after, rule=action.rule)
        folder.read_deletions_in(path.parent, [editor.names.archive_folder / RECORD_NAME])
    elif action.step == Step.FREE:
        log.info("freed", session=path, size=action.frees, rule=action.rule)
    elif action.step in REMOVALS:
        log.warning(
            "removed",
            action=action.step,
            session=path,
            size=action.frees,
            rule=action.rule,
            reason=action.reason,
        )
        folder.scan_soon()


def _back_off(folder: Folder, tracked: Tracked, step: Step, error: Exception, seconds: float) -> None:
    if isinstance(error, LockedError):
        folder.locked_since = folder.locked_since or clock.monotonic()
        folder.agenda.clear()
        folder.plan_soon(_LOCK_RETRY)
        return
    failures = tracked.backoffs[step].failures + 1 if step in tracked.backoffs else 1
    is_error = not isinstance(error, BusyError)
    delay = min(2 ** min(failures - 1, 6), 60) + (10 * seconds if is_error else 0)
    message = folder.failed(f"{step.value} failed", error) if is_error else str(error)
    tracked.backoffs[step] = Backoff(failures, clock.monotonic() + delay, message, is_error)
    folder.plan_soon()


def _let_go(tracked: Tracked) -> None:
    if tracked.editor and tracked.facts.change:
        tracked.editor.encoder = None  # The editor stays, since it is timing the grace period.
    else:
        tracked.editor = None
