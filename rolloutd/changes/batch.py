"""One pass of lossless steps over many sessions, on all cores, seen through to the end.

A folder's lock is held for one batch at a time, and forked workers share it. Displaced files wait out
their grace period while the next batch runs.
"""

import errno
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from rolloutd import clock
from rolloutd.changes.edit import Pulse, Session, no_pulse
from rolloutd.changes.executor import SETTLE_ATTEMPTS, perform, still_open
from rolloutd.changes.methods.lean import rotate
from rolloutd.changes.quiet import pause
from rolloutd.changes.seal import seal
from rolloutd.changes.swap import settle
from rolloutd.config import MANAGE
from rolloutd.errors import RolloutdError
from rolloutd.fs.lock import folder_lock
from rolloutd.planning.plan import Action, Step
from rolloutd.system.process import usable_cores

_BATCH_BYTES, _BATCH_SESSIONS = 1 << 30, 250
_WORTH_FORKING = 32 << 20
_LONGEST_TURN = 2.0  # seconds, after which a daemon that waits for the lock is let in
_MOST_WORKERS = 4


@dataclass(eq=False)
class Job:
    session: Session
    action: Action
    rotated: bool = False
    error: Exception | None = None
    waits: int = 0
    due: float = 0


def compact(jobs: Sequence[Job], pulse: Pulse = no_pulse) -> None:
    """Fills in each job's outcome. One bad session does not stop the rest."""
    settling: list[Job] = []
    turn_began = clock.monotonic()
    for batch in _batches(jobs):
        if clock.monotonic() - turn_began > _LONGEST_TURN:
            pause(0.3, pulse)
            turn_began = clock.monotonic()
        _run_batch(batch, pulse)
        settling = _advance([*settling, *(job for job in batch if not job.error)], pulse)
        for job in batch:
            if isinstance(job.error, OSError) and job.error.errno == errno.ENOSPC:
                _drain(settling, pulse)  # the displaced files hold the space that we have earned
                job.rotated, job.error = _attempt(job, pulse)
                settling = [] if job.error else _advance([job], pulse)
    _drain(settling, pulse)


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    def folder(job: Job) -> Path:
        return job.session.names.folder

    # Sessions of like size run together, so that no core waits long for another.
    for _, group in groupby(sorted(jobs, key=lambda job: (folder(job), -job.action.session.size)), folder):
        batch: list[Job] = []
        for job in group:
            batch.append(job)
            full = (
                sum(each.action.session.size for each in batch) >= _BATCH_BYTES
                and len(batch) % _workers() == 0
            )
            if full or len(batch) >= _BATCH_SESSIONS:
                yield batch
                batch = []
        if batch:
            yield batch


def _workers() -> int:
    return min(usable_cores(), _MOST_WORKERS)


def _attempt(job: Job, pulse: Pulse) -> tuple[bool, Exception | None]:
    try:
        with job.session.edit(pulse) as edit:
            return perform(edit, job.action), None
    except (OSError, RolloutdError) as error:
        return False, error.with_traceback(None)
    finally:
        job.session.encoder = None


def _run_batch(batch: list[Job], pulse: Pulse) -> None:
    heavy = len(batch) > 50 or sum(job.action.session.size for job in batch[1:]) > _WORTH_FORKING
    if _workers() == 1 or not heavy:
        for job in batch:
            job.rotated, job.error = _attempt(job, pulse)
        return
    try:
        with folder_lock(batch[0].session.names.folder):
            _run_forked(batch, pulse)
    except OSError as error:
        for job in batch:
            job.error = error


def _run_forked(batch: list[Job], pulse: Pulse) -> None:
    from rolloutd.system.workers import map_forked

    for job, outcome in zip(batch, map_forked(_attempt, batch, _workers(), pulse), strict=True):
        job.rotated, job.error = outcome or (
            False,
            RolloutdError(f"{job.session.names.source}: its worker was killed. Nothing is lost; try again."),
        )


def _advance(jobs: list[Job], pulse: Pulse) -> list[Job]:
    """Finish what is due, and return what must wait longer."""
    waiting = []
    for job in jobs:
        try:
            if clock.monotonic() < job.due or not _finish(job, pulse):
                waiting.append(job)
        except (OSError, RolloutdError) as error:
            job.error = error.with_traceback(None)
        job.session.encoder = None
    return waiting


def _finish(job: Job, pulse: Pulse) -> bool:
    with job.session.edit(pulse) as edit:
        wait = settle(edit)
        # Once more after a late write, or where an unfinished rotation stood in this one's way.
        blocked = job.action.step == Step.ROTATE and job.action.session.unfinished and not job.rotated
        watch = job.session.watch
        allowed = watch.mode == MANAGE and (job.action.idle or not watch.profile.idle_only)
        allowed &= job.action.step == Step.ROTATE or not edit.state.restored
        if not wait and allowed and (edit.state.late or blocked) and rotate(edit):
            job.rotated, wait = True, settle(edit)
        if not wait and (job.action.idle or job.rotated):
            seal(edit)
    job.waits, job.due = job.waits + 1, clock.monotonic() + wait
    if wait and job.waits > SETTLE_ATTEMPTS:
        raise still_open(job.session.names.source)
    return not wait


def _drain(jobs: list[Job], pulse: Pulse) -> None:
    while jobs:
        pause(min(job.due for job in jobs) - clock.monotonic(), pulse)
        jobs = _advance(jobs, pulse)
