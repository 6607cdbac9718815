"""Runs a command's actions to their end, in batches and on several cores.

The locks of a batch's folders are held for that batch, and forked workers share them. Old files that were
swapped out wait out their grace period (a pause for last writes) while the next batch runs.

Changes that are not planned actions, such as imports and redactions, are written as tasks. `see_through`
interleaves those, so that they too wait out their grace periods at the same time.
"""

import heapq
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

from rolloutd import clock
from rolloutd.actions.executor import DONE, PATIENCE, Answer, abandon, advance, still_in_use
from rolloutd.archive.names import EXCHANGED
from rolloutd.errors import RolloutdError, about, is_disk_full
from rolloutd.heartbeat import Heartbeat, no_heartbeat, pause
from rolloutd.log.reading.log import Log, list_again
from rolloutd.log.writing.edit import Edit, Editor
from rolloutd.log.writing.exchange import Rewrite, is_diverted, settle_named
from rolloutd.log.writing.remove import Removal
from rolloutd.platform.descriptors import shared_scans
from rolloutd.platform.disk import Stamp
from rolloutd.platform.process import usable_cores
from rolloutd.policy.actions import REMOVALS, Action, Rule, Step
from rolloutd.stores.method import Method
from rolloutd.stores.methods import method_of
from rolloutd.watch import Watch

_BATCH_BYTES, _BATCH_SESSIONS = 1 << 30, 250
_WORTH_FORKING = 32 << 20
_LONGEST_TURN = 2.0  # seconds, after which a daemon that waits for the lock is let in
_LETTING_IN = 0.3
_MOST_WORKERS = 4
# With logs under this size a worker often waits for the disk, so twice as many are started.
_SMALL = 32 << 20
# After these steps, derived files such as token counts are updated. For other steps, `compact` does that.
_CHANGE_FORM = (Step.DELETE, Step.RESTORE)
_MOST_LOCKS = 100  # Each lock takes a file descriptor.


@dataclass(eq=False)
class Job:
    """One action on one log, with its progress and, once it has run, its result or error."""

    editor: Editor
    action: Action
    along: Sequence["Job"] = ()  # the removals that happen together with this one, or not at all
    result: Rewrite | None = None
    error: Exception | None = None
    next: Action | None = field(init=False)
    due: float = 0

    def __post_init__(self) -> None:
        self.next = self.action

    @cached_property
    def method(self) -> Method:
        return method_of(self.editor.watch)

    @cached_property
    def folder(self) -> Path:
        """Return the folder whose lock the job needs."""
        return self.method.lock_folder(self.editor.names)

    @property
    def is_tailed_by_a_daemon(self) -> bool:
        """Return whether a daemon, if one is running, archives this log as it grows."""
        return self.method.terms(self.editor.watch.profile).archives_live

    @property
    def size(self) -> int:
        return max(self.action.facts.size, self.action.facts.history_size)

    @property
    def removals_along(self) -> list[Removal]:
        return [Removal(each.editor, each.action) for each in self.along]

    def take(self, answer: Answer, error: Exception | None) -> None:
        """Record the outcome of one step, and what is to be done next and when."""
        self.next, self.due = answer.then, clock.monotonic() + answer.wait
        self.result, self.error = self.result or answer.result, error


def carry_out_one(editor: Editor, action: Action, heartbeat: Heartbeat = no_heartbeat) -> Rewrite | None:
    """Run one action to its end, and return the result of rewriting the log, if it did. Raise if it fails."""
    carry_out([job := Job(editor, action)], heartbeat)
    if job.error:
        raise job.error
    return job.result


def carry_out(jobs: Sequence[Job], heartbeat: Heartbeat = no_heartbeat) -> None:
    """Run the jobs to their end, and store each one's result or error in it.

    One job that fails does not stop the rest.
    """
    removals = sorted((job for job in jobs if job.action.step in REMOVALS), key=lambda job: job.folder)
    with shared_scans():
        _run_lossless([job for job in jobs if job.action.step not in REMOVALS], heartbeat)
        for group in _sharing_locks(removals):
            _run_removals(group, heartbeat)
    changing = (each for job in jobs if job.action.step in _CHANGE_FORM for each in (job, *job.along))
    after_changing(each.editor for each in changing)


def after_changing(editors: Iterable[Editor]) -> None:
    """Bring up to date whatever is derived from these logs, such as their token counts."""
    changed = defaultdict[Watch, list[Log]](list)
    for each in editors:
        changed[each.watch].append(each.log)
    for watch, logs in changed.items():
        method_of(watch).after_changing(watch, logs)


def _run_lossless(jobs: list[Job], heartbeat: Heartbeat) -> None:
    waiting: list[Job] = []
    turn_began = clock.monotonic()
    folders = set[Path]()
    for batch in _batches(jobs):
        tailed = {each.folder for each in batch if each.is_tailed_by_a_daemon}
        goes_on, folders = not folders.isdisjoint(tailed), tailed
        if goes_on and clock.monotonic() - turn_began > _LONGEST_TURN:
            pause(_LETTING_IN, heartbeat)
            goes_on = False
        turn_began = turn_began if goes_on else clock.monotonic()
        _run_batch(batch, heartbeat)
        waiting = _advance_those_due([*waiting, *batch], heartbeat)
        for job in batch:
            if is_disk_full(job.error):
                # Free the space that the displaced files still hold, and try again.
                _drain(waiting, heartbeat)
                job.next = job.action
                waiting = _advance_those_due([job], heartbeat)
    _drain(waiting, heartbeat)


def _sharing_locks(jobs: list[Job]) -> Iterator[list[Job]]:
    """Yield the jobs in groups that hold their locks at once, and wait together for agents' last writes."""
    group, folders = list[Job](), set[Path]()
    for job in jobs:
        if len(folders) > _MOST_LOCKS or (len(group) >= _BATCH_SESSIONS and job.folder not in folders):
            yield group
            group, folders = [], set()
        group.append(job)
        folders.update(each.folder for each in (job, *job.along))
    yield group


@contextmanager
def _locked(jobs: list[Job]) -> Iterator[None]:
    """Hold the locks of all the jobs' folders.

    They are always taken in the same order, so that no two commands wait for each other.
    """
    by_folder = {each.folder: each.editor for job in jobs for each in (job, *job.along)}
    with ExitStack() as locks:
        for folder in sorted(by_folder):
            locks.enter_context(by_folder[folder].lock())
        yield


def _run_removals(jobs: list[Job], heartbeat: Heartbeat) -> None:
    # The locks are held throughout, since a daemon that found a source aside would put it back.
    with _locked(jobs):
        try:
            requests = (job for job in jobs if job.action.rule == Rule.REQUEST)
            list_again(each.editor.log for job in requests for each in (job, *job.along))
            _drain(jobs, heartbeat)
        finally:
            for job in jobs:
                abandon(job.editor, job.action, along=job.removals_along)
    # A log that resumed in a new file now has two, which a rotation joins.
    called_off = (each.editor for job in jobs if job.error for each in (job, *job.along))
    resumed = [
        Job(editor, Action(Step.FINISH, facts, Rule.RECOVERY, "it resumed"))
        for editor in called_off
        if (facts := editor.log.facts()) and facts.change
    ]
    _drain(resumed, heartbeat)


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Yield the jobs in batches, file swaps first so that their wait for last writes passes as others run.

    Within a folder, logs of like size run together, so that no core waits long for another.
    """

    def kind(job: Job) -> tuple[bool, Path, bool]:
        is_alone = job.size > job.method.largest_in_parallel
        return not job.method.terms(job.editor.watch.profile).rotates, job.editor.watch.path, is_alone

    ordered = sorted(jobs, key=lambda job: (kind(job), job.folder, -job.action.facts.size))
    for _, group in groupby(ordered, kind):
        batch, folders, size = list[Job](), set[Path](), 0
        for job in group:
            batch.append(job)
            folders.add(job.folder)
            is_large = (size := size + job.action.facts.size) >= _BATCH_BYTES and len(batch) % _workers() == 0
            if is_large or len(batch) >= _BATCH_SESSIONS or len(folders) >= _MOST_LOCKS:
                yield batch
                batch, folders, size = [], set(), 0
        if batch:
            yield batch


def _workers() -> int:
    return min(usable_cores(), _MOST_WORKERS)


def _attempt(job: Job, heartbeat: Heartbeat) -> tuple[Answer, Exception | None]:
    assert job.next
    try:
        with about(job.editor.names.source):
            answer = advance(job.editor, job.next, heartbeat, along=job.removals_along)
    except (OSError, RolloutdError) as error:
        return DONE, error.with_traceback(None)
    finally:
        job.editor.encoder = None
    if job.editor.waits > PATIENCE:
        return Answer(result=answer.result), still_in_use(job.editor)
    return answer, None


def _run_batch(batch: list[Job], heartbeat: Heartbeat) -> None:
    heavy = len(batch) > 50 or sum(job.action.facts.size for job in batch[1:]) > _WORTH_FORKING
    if _workers() == 1 or not heavy or batch[0].size > batch[0].method.largest_in_parallel:
        _advance_those_due(batch, heartbeat)
        return
    with ExitStack() as held:
        try:
            held.enter_context(_locked(batch))
        except (OSError, RolloutdError):
            # Run them one by one, so that a folder that cannot be locked fails only its own jobs.
            _advance_those_due(batch, heartbeat)
        else:
            _run_forked(batch, heartbeat)


def _run_forked(batch: list[Job], heartbeat: Heartbeat) -> None:
    from rolloutd.platform.workers import map_forked

    def attempt(job: Job, heartbeat: Heartbeat) -> tuple[Answer, Exception | None, dict[Path, Stamp | None]]:
        return *_attempt(job, heartbeat), job.editor.checked

    workers = _workers() * (2 if all(job.size < _SMALL for job in batch) else 1)
    for job, outcome in zip(batch, map_forked(attempt, batch, workers, heartbeat), strict=True):
        killed = f"{job.editor.names.source}: its worker was killed. Nothing is lost; try again."
        answer, error, job.editor.checked = outcome or (DONE, RolloutdError(killed), {})
        job.take(answer, error)
        job.due = 0  # a grace period counts only once this process has seen it begin


def _advance_those_due(jobs: list[Job], heartbeat: Heartbeat) -> list[Job]:
    """Take the next step of each job that is due, and return the jobs that are still unfinished."""
    for job in jobs:
        if job.next and clock.monotonic() >= job.due:
            job.take(*_attempt(job, heartbeat))
    return [job for job in jobs if job.next]


def _drain(jobs: list[Job], heartbeat: Heartbeat) -> None:
    """Advance the jobs, sleeping through their waits, until all have finished."""
    while jobs:
        pause(min(job.due for job in jobs) - clock.monotonic(), heartbeat)
        jobs = _advance_those_due(jobs, heartbeat)


Task = Generator[float, None, None]
"""A change to one log, which yields the seconds that it must wait before it goes on."""


def see_through(tasks: Sequence[Task], heartbeat: Heartbeat = no_heartbeat) -> list[Exception | None]:
    """Run every task to its end, and return the error of each. One that fails does not stop the rest."""
    errors: list[Exception | None] = [None] * len(tasks)
    waiting = [(0.0, number) for number in range(len(tasks))]
    with shared_scans():
        while waiting:
            due, number = heapq.heappop(waiting)
            pause(due - clock.monotonic(), heartbeat)
            try:
                if (wait := next(tasks[number], None)) is not None:
                    heapq.heappush(waiting, (clock.monotonic() + wait, number))
            except (OSError, RolloutdError) as error:
                errors[number] = error.with_traceback(None)
    return errors


def time_to_settle(edit: Edit, method: Method) -> float:
    """Finish any swap of this log's file if that is safe by now, or return the seconds until it may be."""
    wait = method.settle(edit) or settle_named(edit, EXCHANGED)
    edit.editor.waits = edit.editor.waits + 1 if wait else 0
    if wait and (edit.editor.waits > PATIENCE or is_diverted(edit)):
        raise still_in_use(edit.editor)
    return wait
