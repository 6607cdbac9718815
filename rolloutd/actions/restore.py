"""Brings back the full files that sessions would have without rolloutd, in place or as a copy elsewhere."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd import clock, stores
from rolloutd.actions.batch import Job, carry_out
from rolloutd.archive.names import is_source_name
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import belonging_of
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.sessions import Session, has_other_lines
from rolloutd.catalog.targets import Target
from rolloutd.errors import RefusedError, RolloutdError, explain
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.glance import paths_under
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.rotate import check_in_place, require_real_place, require_space, write_copy
from rolloutd.platform import disk
from rolloutd.policy.actions import Action, Step
from rolloutd.policy.facts import Condition, Facts
from rolloutd.stores.methods import editor_on_request, policy_for, terms_for
from rolloutd.units import DAY

_LATEST_DATED_BACK = 7 * DAY


@dataclass
class Restoration:
    """The plan for restoring one session, and afterwards its outcome."""

    session: Session
    size: int = 0
    was_whole: bool = True
    warnings: list[str] = field(default_factory=list)
    job: Job | None = None  # the job for the session's own log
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
        """Return whether the log would normally be shrunk, but now stays whole until `compact` names it."""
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


def plan_restoration(session: Session, leaving_out: Collection[Log] = ()) -> Restoration:
    """Plan the jobs that bring back a session's files, and other sessions' files that it names as a fork.

    If one file cannot be restored, the error is noted in the plan, and the rest go ahead.
    """
    plan, sizes = Restoration(session), dict[Log, int]()
    for log in (
        each for each in (*session.current_logs(), *_borrowed_by(session)) if each not in leaving_out
    ):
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


def pointed_to_by(session: Session) -> set[Path]:
    """Return the paths in its agent's folder that the session's transcript names."""
    agent = session.watch.profile
    with suppress(OSError, RolloutdError), session.log.history() as history:
        if agent.uses_vault and (root := agent.nearest_root(session.log.source.parent)):
            return paths_under(root, history.chunks())
    return set()


def _borrowed_by(session: Session) -> list[Log]:
    """Return other sessions' deleted tool results and subagent logs that this transcript names.

    A fork names such files. Only those that have an archive are returned.
    """
    paths = pointed_to_by(session).difference(each.source for each in session.logs)
    gone = (
        each
        for each in sorted(paths)
        if not os.path.lexists(each) and belonging_of(session.watch, each).is_side_file
    )
    return [log for each in gone if (log := log_at(each, session.watch)).has_archive()]


def deleted_on_purpose(session: Session) -> list[Log]:
    """Return the tool results and other extra files that a session lost while in use, and can do without.

    An agent's cleanup also takes old tool results from a recent session. Those that the transcript names are
    needed.
    """
    kept = {
        log: facts
        for log in session.current_logs()
        if (facts := log.facts()) and facts.form == Condition.KEPT
    }
    if session.log in kept:
        return []  # The whole session was deleted, so nothing tells which of its files went before that.
    gone = [log for log, facts in kept.items() if not facts.archive.imported]
    needed = pointed_to_by(session) if gone and session.watch.profile.cleanup else set()
    return [log for log in gone if log.source not in needed]


def keep_order_of_dates(plans: list[Restoration]) -> None:
    """Date restored sessions so that an agent's `--continue`, which takes the newest file, picks as before.

    With its own date, an old session would fall to the agent's next cleanup. So none is dated more than a
    week back, unless that would make it newer than the session that was last worked on in its project.
    """
    by_project = defaultdict[tuple[Path, str], list[tuple[float, Restoration]]](list)
    for plan in plans:
        if plan.job and not plan.was_whole:
            by_project[_project_of(plan.session)].append((plan.job.action.facts.last_written, plan))
    for (folder, pattern), restored in by_project.items():
        in_place = (disk.lstat(each) for each in folder.glob(pattern) if is_source_name(each.name))
        newest = max((each.st_mtime for each in in_place if each), default=0)
        floor = clock.now() - _LATEST_DATED_BACK
        for written, plan in sorted(restored, key=lambda each: each[0], reverse=True):
            floor = min(floor, newest if written < newest else floor) - 2
            for job in filter(None, (plan.job, *plan.other_jobs)):
                job.editor.restored_date = max(written, floor)


def _project_of(session: Session) -> tuple[Path, str]:
    """Return a folder, and the pattern in it of the logs among which the agent picks the newest."""
    log = session.log.source
    return (log.parent.parent, f"*/{log.name}") if log.parent.name == session.id else (log.parent, "*.json*")


def copies_with_other_lines(session: Session, copies: Iterable[Log]) -> dict[Path, str]:
    """Return the copies that have lines which restoring the session leaves out, each with a message.

    A copy is compared with the session's current file of the same name, or else with its own log.
    """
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
    """Return whether the user most likely deleted this session in its app.

    That is assumed if the log is one that the app would show, and it is gone.
    """
    facts = None if terms_for(session.watch).source_may_go else session.log.facts()
    return facts is not None and facts.condition == Condition.ORPHAN


def is_shrunk(session: Session) -> bool:
    """Return whether `restore --all` should take this session. One that cannot be read is taken.

    Files that are no conversation, such as an agent's notes, are taken only if all are gone, since single
    ones go missing only on purpose.
    """
    if not session.is_conversation:
        return not any(os.path.lexists(log.source) for log in session.logs)
    with suppress(OSError, RolloutdError):  # one that cannot be read must be reported, not passed over
        for log in session.current_logs():
            with log.history() as history:
                if log.is_shrunk(history):
                    return True
        return False
    return True


@dataclass
class RestoreReport:
    restorations: list[Restoration]
    output: Path | None
    dry_run: bool
    # files that were not restored, each with the reason
    passed_over: dict[Path, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        sessions = [each.to_json() for each in self.restorations]
        return {
            "dry_run": self.dry_run,
            "output": self.output,
            "sessions": sessions,
            "passed_over": list(self.passed_over),
        }


def copy_out(session: Session, output: Path, progress: Progress, *, dry_run: bool) -> RestoreReport:
    """Write the full file of a session's own log to `output`. Raise if that name is taken."""
    require_real_place(output)
    if (taken := stores.log_for(output)).exists() or os.path.lexists(taken.names.pin):
        raise RefusedError(
            f"{output}: it or its archive exists, and restore never replaces a file. "
            "Choose another name, or leave out -o."
        )
    with session.log.history() as history:
        full = session.log.full_file(history)
        require_space(output, full.size)
        if not dry_run:
            with progress("Restoring", full.size) as heartbeat:
                write_copy(history, full, output, heartbeat)
    others = copies_with_other_lines(
        session, (each.log for each in session.members[1:] if not each.is_side_file)
    )
    return RestoreReport([Restoration(session, full.size, False, full.warnings)], output, dry_run, others)


def restore_sessions(
    catalog: Catalog, targets: Sequence[Target], progress: Progress, *, dry_run: bool
) -> RestoreReport:
    """Restore in place the sessions in these folders or files that were named or are shrunk.

    One session that cannot be restored does not stop the rest. If there is too little space for them all,
    this raises before anything is changed.
    """
    report = RestoreReport([], None, dry_run)
    named = {os.path.realpath(path) for target in targets for path in target.only or ()}
    for session in catalog.sessions(targets):
        is_named = bool(named) and os.path.realpath(session.log.source) in named
        if not is_named and was_deleted_in_the_app(session):
            report.passed_over[session.log.source] = (
                "it may have been deleted in the app. Name it to restore it"
            )
        elif is_named or is_shrunk(session):
            report.restorations.append(plan_restoration(session))
        gone = (log for log in session.superseded_logs() if not os.path.lexists(log.source))
        report.passed_over |= copies_with_other_lines(session, gone)
        for log in session.other_sides():
            if not os.path.lexists(log.source):
                report.passed_over[log.source] = (
                    "it is another machine's side of a file that is here. Write it out with `restore -o FILE`"
                )
    plans = report.restorations
    _require_space_for(plans)
    if len(named) != 1 or len(plans) > 1:  # A session that is named alone is the one to go on with.
        keep_order_of_dates(plans)
    if not dry_run:
        with progress("Restoring", sum(each.size for each in plans if not each.was_whole)) as heartbeat:
            # A session's own log comes last, so that it is never there without its side files.
            carry_out([job for each in plans for job in each.other_jobs], heartbeat)
            carry_out([each.job for each in plans if each.job], heartbeat)
    return report


def _require_space_for(restorations: list[Restoration]) -> None:
    needed, places = Counter[int](), {}
    for each in restorations:
        if not (each.was_whole or each.error):
            folder = disk.nearest_existing(each.source.parent)
            needed[folder.stat().st_dev] += each.size
            places[folder.stat().st_dev] = folder
    for device, size in needed.items():
        require_space(places[device], size, "the full files need")
