"""Deletes a session from every folder and store, or leaves all of it."""

from dataclasses import dataclass
from pathlib import Path

from rolloutd.changes.batch import Job
from rolloutd.errors import RefusedError, explain
from rolloutd.fs import disk, writers
from rolloutd.history.facts import Facts
from rolloutd.planning.actions import Action, Step
from rolloutd.sessions.session import Session
from rolloutd.stores.methods import editor_on_request, method_of, watch_on_request
from rolloutd.text import quoted


@dataclass
class Deletion:
    session: Session
    title: str
    files: list[Path]
    size: int
    job: Job

    def to_json(self) -> dict[str, object]:
        about = {"path": self.session.log.source, "title": self.title, "disk_size": self.size}
        error = self.job.error and explain(self.job.error)
        return about | {"companions": len(self.job.along), "files": self.files, "error": error}


def plan_deletion(session: Session, *, is_watched: bool) -> Deletion:
    """It changes nothing, and raises for a session that may not go."""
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
    _require_free([facts for _, facts in logs])
    first, *others = (
        Job(editor_on_request(log, watch), Action.requested(Step.DELETE, facts)) for log, facts in logs
    )
    first.along, files = others, session.files()
    return Deletion(
        session, session.title(), files, sum(disk.allocated(disk.lstat(each)) for each in files), first
    )


def _require_free(logs: list[Facts]) -> None:
    for path, held in writers.held_among(each.path for each in logs).items():
        raise RefusedError(f"{path}: it is {held}. Quit the agent first.")
    for each in logs:
        if each.problem and not each.damaged:
            raise RefusedError(each.problem.message)
