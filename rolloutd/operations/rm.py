"""Deletes the sessions that the user names, whole."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.changes.batch import Job, carry_out
from rolloutd.errors import RefusedError, RolloutdError, explain
from rolloutd.fs import writers
from rolloutd.history.names import companions_of, names_for, transcript_of
from rolloutd.history.reader import History
from rolloutd.history.title import title_of
from rolloutd.operations.request import facts_for, session_to_change
from rolloutd.operations.targets import target_for
from rolloutd.planning.actions import Action, Step
from rolloutd.planning.facts import Facts
from rolloutd.profiles import claude_code, codex
from rolloutd.profiles.claude_code.home import is_running
from rolloutd.text import quoted
from rolloutd.watch import Watch


@dataclass
class Removal:
    source: Path
    title: str = ""
    jobs: list[Job] = field(default_factory=list)  # its own, then its companions'

    @property
    def size(self) -> int:
        return sum(job.action.frees for job in self.jobs)

    @property
    def error(self) -> Exception | None:
        return next((job.error for job in self.jobs if job.error), None)

    def to_json(self) -> dict[str, object]:
        about = {"path": self.source, "title": self.title, "disk_size": self.size}
        return about | {"companions": len(self.jobs) - 1, "error": self.error and explain(self.error)}


def plan_removal(source: Path, watches: Sequence[Watch]) -> Removal:
    """It changes nothing, and raises for a session that may not go."""
    (watch, _, is_known), removal = target_for(source, watches), Removal(source)
    files = [facts_for(each) for each in (source, *companions_of(source) * watch.profile.has_companions)]
    transcript = transcript_of(source.parent) if watch.profile.has_companions else None
    if not (files[0].archive_bytes or transcript or (is_known and watch.matches(source.name))):
        raise RefusedError(
            f"{source}: this is no watched log and has no archive, so it is left alone. "
            "If you meant a session, give more of its id or title."
        )
    _require_ours(files, watch)
    if transcript and facts_for(transcript).pinned:
        raise RefusedError(
            f"{source}: its session is pinned. Run `rolloutd unpin {quoted(transcript)}` first."
        )
    for facts in files:
        _require_free(facts)
        removal.jobs.append(Job(session_to_change(facts.path, watches), Action.requested(Step.DELETE, facts)))
    with suppress(OSError, RolloutdError), History(source) as history:
        removal.title = title_of(history)
    return removal


def _require_ours(files: list[Facts], watch: Watch) -> None:
    source, profile = files[0].path, codex.PROFILE if files[0].is_packed else watch.profile
    only_in_vault = names_for(source).is_vaulted and not any(each.stamp for each in files)
    if profile is codex.PROFILE or (
        profile.default_method is None and not (watch.uses_vault or only_in_vault)
    ):
        raise RefusedError(f"{source}: rolloutd leaves {profile.label}'s sessions alone. {profile.to_delete}")
    root = profile is claude_code.PROFILE and profile.root_of(source.parent)
    if root and any(is_running(root.parent, each.stem) for each in (source, *source.parents)):
        raise RefusedError(f"{source}: Claude Code has this session open. Quit it first.")


def _require_free(facts: Facts) -> None:
    path = facts.path
    if facts.pinned:
        raise RefusedError(f"{path}: it is pinned. Run `rolloutd unpin` on it first.")
    if held := writers.held_among([path]).get(path):
        raise RefusedError(f"{path}: it is {held}. Quit the agent first.")
    if facts.pending_change and not facts.damaged:
        raise RefusedError(f"{path}: a change to it is under way. Run `rolloutd compact` on it first.")
    if facts.problem and not facts.damaged:
        raise RefusedError(facts.problem)


def remove(removals: Sequence[Removal]) -> None:
    """Companions first, so that after a crash the session can still be named."""
    for turn in (slice(1, None), slice(1)):
        carry_out([job for each in removals if not each.error for job in each.jobs[turn]])
