"""Deletes the sessions that the user names, and their archives. Each goes whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rolloutd import clock
from rolloutd.actions.batch import Job, carry_out
from rolloutd.actions.recorded import removals_of, try_recording
from rolloutd.catalog.folders import covers
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.sessions import Session
from rolloutd.catalog.targets import target_for
from rolloutd.errors import RefusedError, RolloutdError, explain
from rolloutd.heartbeat import no_heartbeat
from rolloutd.platform import disk, writers
from rolloutd.policy.actions import Action, Step
from rolloutd.policy.facts import Facts
from rolloutd.search.index import forget
from rolloutd.stores.mending import damaged_packs_naming
from rolloutd.stores.methods import editor_on_request, method_of, watch_on_request
from rolloutd.stores.packing import packs_lock, require_rewritable, take_out_of_packs
from rolloutd.stores.record import Return
from rolloutd.text import quoted
from rolloutd.watch import Watch


@dataclass
class PlannedDeletion:
    """The plan for deleting one session. Its `job` holds the outcome afterwards."""

    session: Session
    title: str
    files: list[Path]
    size: int
    job: Job

    def to_json(self) -> dict[str, object]:
        about = {"path": self.session.log.source, "title": self.title, "disk_size": self.size}
        error = self.job.error and explain(self.job.error)
        return about | {"companions": len(self.job.along), "files": self.files, "error": error}


def plan_deletion(session: Session, *, is_watched: bool) -> PlannedDeletion:
    """Plan the deletion of one session, without changing anything. Raise if it may not be deleted."""
    source, watch = session.log.source, watch_on_request(session.log, session.watch)
    logs = [(log, facts) for log in session.logs if (facts := log.facts())]
    is_stored = any(facts.is_stored for _, facts in logs)
    if not (is_stored or (logs and is_watched)):
        raise RefusedError(
            f"{source}: this is no watched log and has no archive, so it is left alone. "
            "If you meant a session, give more of its id or title."
        )
    if not (watch.method and method_of(watch).may_delete and (session.watch.method or is_stored)):
        agent = watch.profile
        raise RefusedError(
            f"{source}: rolloutd leaves {agent.label}'s sessions alone. {session.watch.how_to_delete}"
        )
    if watch.profile.is_running(session.members[0].owner):
        raise RefusedError(f"{source}: {watch.profile.label} has this session open. Quit it first.")
    for log in (session.whole or session).logs:
        if (facts := log.facts()) and facts.pinned:
            raise RefusedError(f"{source}: it is pinned. Run `rolloutd unpin {quoted(log.source)}` first.")
    for rolled in session.rolled_files():
        raise RefusedError(
            f"{source}: its archive may hold the only full lines of {rolled.name}, which was rolled from it. "
            "`rolloutd cat` gives them. Delete or move that file first."
        )
    _require_free([facts for _, facts in logs])
    in_packs = sum(facts.archive.allocated for _, facts in logs if facts.archive.is_packed)
    first, *others = (
        Job(editor_on_request(log, watch), Action.requested(Step.DELETE, facts)) for log, facts in logs
    )
    first.along, files = others, session.files()
    return PlannedDeletion(
        session,
        session.title(),
        files,
        in_packs + sum(disk.allocated(disk.lstat(each)) for each in files),
        first,
    )


def _require_free(logs: list[Facts]) -> None:
    """Raise if a log is open for writing or mounted, or has any problem other than damage."""
    for path, held in writers.held_among(each.path for each in logs).items():
        raise RefusedError(f"{path}: it is {held}. Quit the agent first.")
    for each in logs:
        if each.problem and not each.damaged:
            raise RefusedError(each.problem.message)


def plan_removal(sessions: Iterable[Session], watches: Sequence[Watch]) -> list[PlannedDeletion]:
    """Work out what deleting these sessions would take. Raise if one of them may not go."""
    deletions, taken = [], set[Path]()
    for session in sorted(sessions, key=lambda each: each.whole is not None):
        if (source := session.log.source) not in taken:
            taken.update(log.source for log in session.logs)
            is_watched = target_for(source, watches).known and covers(session.watch, source)
            deletions.append(plan_deletion(session, is_watched=is_watched))
    require_rewritable(log for each in deletions for log in each.session.logs)
    return deletions


@contextmanager
def _recording(deletions: Sequence[PlannedDeletion]) -> Iterator[None]:
    """Record the removals first, so that no kill can hide one, and afterwards cancel those that failed."""
    entries = [removals_of(each.session) for each in deletions]
    is_recorded = try_recording([one for own in entries for one in own])
    yield
    failed = (own[0] for each, own in zip(deletions, entries, strict=True) if each.job.error)
    returns = [Return(each.agent, each.session, float(clock.now())) for each in failed]
    try_recording([*(() if is_recorded else chain(*entries)), *returns])


def remove(deletions: Sequence[PlannedDeletion], *, is_recorded: bool = False) -> None:
    """Carry out the deletions and clear the sessions from the index. A failure is noted in its job.

    They are added to the record of deletions and redactions, unless `is_recorded` says that it has them
    already.
    """
    try:
        with packs_lock():  # Otherwise a session could be packed just as it is deleted.
            require_rewritable(log for each in deletions for log in each.session.logs)
            with nullcontext() if is_recorded else _recording(deletions):
                carry_out([each.job for each in deletions])
            take_out_of_packs(
                [log for each in deletions if not each.job.error for log in each.session.logs], no_heartbeat
            )
    finally:
        forget(log.source for each in deletions for log in each.session.logs)
    for each in (each for each in deletions if not each.job.error):
        for pack in damaged_packs_naming(each.session.logs):
            each.job.error = RolloutdError(
                f"{pack}: this damaged pack may still hold its text. Delete it yourself."
            )
        for log, source in ((log, log.source) for log in each.session.logs):
            # One store hides another's archive, for as long as it has one itself.
            if log.store == "beside" and not os.path.lexists(source) and log_at(source).exists():
                each.job.error = RolloutdError(
                    f"{source}: it had a second archive, which is left. Run this again."
                )
