"""Brings sessions' full files back, in place or elsewhere."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.changes.batch import Job, carry_out
from rolloutd.changes.methods.offload import preview
from rolloutd.changes.restore import check_restorable, require_space, restore_to
from rolloutd.errors import RolloutdError, explain
from rolloutd.fs import disk
from rolloutd.heartbeat import Progress, no_heartbeat
from rolloutd.history.full_file import full_file, has_fresh_edit, is_whole
from rolloutd.history.names import companions_of, names_for
from rolloutd.history.reader import EDITED, History
from rolloutd.operations.offload import is_offloaded, offloading
from rolloutd.operations.request import facts_for, session_to_change
from rolloutd.planning.actions import Action, Step
from rolloutd.watch import Mode, Watch


@dataclass
class Restoral:
    source: Path
    size: int = 0
    was_whole: bool = False
    stays_whole: bool = False  # until `compact` names it
    companions: int = 0
    warnings: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    refusal: Exception | None = None

    @property
    def error(self) -> Exception | None:
        return self.refusal or next((job.error for job in self.jobs if job.error), None)

    def to_json(self) -> dict[str, object]:
        return {
            "path": self.source,
            "size": self.size,
            "was_whole": self.was_whole,
            "companions": self.companions,
            "warnings": self.warnings,
            "error": self.error and explain(self.error),
        }


@dataclass
class RestoreReport:
    restorals: list[Restoral]
    output: Path | None
    dry_run: bool
    passed_over: list[Path] = field(default_factory=list)

    def to_json(self) -> dict[str, object]:
        sessions = [each.to_json() for each in self.restorals]
        return {
            "dry_run": self.dry_run,
            "output": self.output,
            "sessions": sessions,
            "passed_over": self.passed_over,
        }


def copy_out(source: Path, output: Path, progress: Progress, *, dry_run: bool) -> RestoreReport:
    with History(source) as history:
        restoral = Restoral(source, check_restorable(history, output), warnings=_warnings(history))
        if not dry_run:
            with progress("Restoring", restoral.size) as heartbeat:
                restore_to(history, output, heartbeat)
    return RestoreReport([restoral], output, dry_run)


def restore(
    sources: Sequence[Path], watches: Callable[[], Sequence[Watch]], progress: Progress, *, dry_run: bool
) -> RestoreReport:
    """One session that cannot be restored does not stop the rest. Too little space for them all does."""
    restorals = [_plan(source, watches) for source in sources]
    _require_space_for(restorals)
    if not dry_run:
        with progress("Restoring", sum(each.size for each in restorals if not each.was_whole)) as heartbeat:
            # Companions first, so that a transcript is never there without them.
            for turn in (slice(1, None), slice(1)):
                carry_out([job for each in restorals if not each.error for job in each.jobs[turn]], heartbeat)
    return RestoreReport(restorals, None, dry_run)


def _plan(source: Path, watches: Callable[[], Sequence[Watch]]) -> Restoral:
    try:
        if is_offloaded(source):
            size = preview(source, undo=True, heartbeat=no_heartbeat).size_after
            undo = Job(offloading(source), Action.requested(Step.RESTORE, facts_for(source)))
            return Restoral(source, size, jobs=[undo])
        with History(source) as history:
            restoral = Restoral(source, check_restorable(history, None), is_whole(history))
            restoral.warnings = _warnings(history)
            has_work = history.view.archive or history.view.packed
        paths = [source] if has_work else []
        if names_for(source).is_vaulted:
            missing = [each for each in map(facts_for, companions_of(source)) if each.stamp is None]
            restoral.size = restoral.size * (not restoral.was_whole) + sum(
                each.history_size for each in missing
            )
            restoral.companions, restoral.was_whole = len(missing), restoral.was_whole and not missing
            paths = [source, *(each.path for each in missing)]
        restoral.jobs = [
            Job(session_to_change(path, watches()), Action.requested(Step.RESTORE, facts_for(path)))
            for path in paths
        ]
    except (OSError, RolloutdError) as error:
        return Restoral(source, refusal=error)
    restoral.stays_whole = any(
        job.session.watch.mode != Mode.OBSERVE and not job.session.watch.uses_vault for job in restoral.jobs
    )
    return restoral


def _require_space_for(restorals: list[Restoral]) -> None:
    needed, places = Counter[int](), {}
    for each in restorals:
        if not (each.was_whole or each.error):
            folder = disk.nearest_existing(each.source.parent)
            needed[folder.stat().st_dev] += each.size
            places[folder.stat().st_dev] = folder
    for device, size in needed.items():
        require_space(places[device], size, "the full files need")


def _warnings(history: History) -> list[str]:
    warnings = [EDITED] if EDITED in history.warnings() else []
    if history.state.lean_edit or has_fresh_edit(history):
        warnings.append(
            "its lean file was edited, and the full file does not have that edit: "
            "the archive still holds the text as it was"
        )
    if full_file(history)[0][0] == history.first.size > 0:
        warnings.append(f"max_archive_size took the lines before line {history.first.lines + 1}")
    elif full_file(history)[0][0]:
        warnings.append(
            "the agent has overwritten this file before. This is its latest content; "
            "`rolloutd cat` has all of it"
        )
    return warnings
