"""Brings back the files that a session would have without rolloutd."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.changes.batch import Job
from rolloutd.changes.restore import check_in_place
from rolloutd.errors import RolloutdError, explain
from rolloutd.history.facts import Condition, Facts
from rolloutd.history.log import Log
from rolloutd.planning.actions import Action, Step
from rolloutd.sessions.session import Session, has_other_lines
from rolloutd.stores.methods import editor_on_request, policy_for, terms_for


@dataclass
class Restoration:
    session: Session
    size: int = 0
    was_whole: bool = True
    warnings: list[str] = field(default_factory=list)
    job: Job | None = None  # for its own log
    other_jobs: list[Job] = field(default_factory=list)
    refusal: Exception | None = None

    @property
    def source(self) -> Path:
        return self.session.log.source

    @property
    def error(self) -> Exception | None:
        return self.refusal or next(
            (job.error for job in (self.job, *self.other_jobs) if job and job.error), None
        )

    @property
    def stays_whole(self) -> bool:
        """Until `compact` names it."""
        return self.job is not None and policy_for(self.job.editor.watch).rotates

    def to_json(self) -> dict[str, object]:
        return {
            "path": self.source,
            "size": self.size,
            "was_whole": self.was_whole,
            "companions": len(self.other_jobs),
            "warnings": self.warnings,
            "error": self.error and explain(self.error),
        }


def plan_restoration(session: Session) -> Restoration:
    """One file that cannot be restored does not hold back the rest."""
    plan, sizes = Restoration(session), dict[Log, int]()
    for log in session.current_logs():
        is_own = log is session.log
        try:
            with log.history() as history:
                full, is_stored = log.full_file(history), history.is_stored
            if is_own:
                plan.size = full.size
            elif full.is_in_place or full.obstacle:
                plan.warnings += [f"in {log.source.name}, {full.obstacle}"] if full.obstacle else []
                continue
            check_in_place(full, log.source)
            plan.warnings += [each if is_own else f"in {log.source.name}, {each}" for each in full.warnings]
            if not full.is_in_place:
                sizes[log] = full.size
            if is_stored or not full.is_in_place:
                job = Job(
                    editor_on_request(log, session.watch),
                    Action.requested(Step.RESTORE, log.facts() or Facts(log.source)),
                )
                if is_own:
                    plan.job = job
                else:
                    plan.other_jobs.append(job)
        except (OSError, RolloutdError) as error:
            plan.refusal, plan.was_whole = plan.refusal or error, False
    if sizes:
        plan.size, plan.was_whole = sum(sizes.values()), False
    return plan


def copies_with_other_lines(session: Session, copies: Iterable[Log]) -> dict[Path, str]:
    """Those of them with lines that the file of that name, or else its own log, lacks. Each with why."""
    why = "this file of the session has lines that are not restored. Write it out with `restore -o FILE`"
    if not (copies := list(copies)):
        return {}
    current = {log.source.name: log for log in reversed(session.current_logs()) if log not in copies}
    return {
        each.source: why
        for each in copies
        if has_other_lines(each, current.get(each.source.name, session.log))
    }


def was_deleted_in_the_app(session: Session) -> bool:
    """Most likely so, if an app would show its log, and that is gone."""
    facts = None if terms_for(session.watch).source_may_go else session.log.facts()
    return facts is not None and facts.condition == Condition.ORPHAN


def is_shrunk(session: Session) -> bool:
    """Whether `restore --all` takes it. An agent's single notes are missing only on purpose."""
    if not session.is_conversation:
        return not any(os.path.lexists(log.source) for log in session.logs)
    with suppress(OSError, RolloutdError):  # one that cannot be read must be reported, not passed over
        for log in session.current_logs():
            with log.history() as history:
                if log.is_shrunk(history):
                    return True
        return False
    return True
