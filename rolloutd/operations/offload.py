"""Moves a PI-Desktop transcript's images to files, or back."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.attachments import ATTACHMENTS
from rolloutd.changes.batch import carry_out_one
from rolloutd.changes.edit import Session
from rolloutd.changes.methods.offload import Offload, preview
from rolloutd.changes.swap import Rewrite
from rolloutd.errors import RefusedError
from rolloutd.history.reader import History
from rolloutd.operations.request import facts_for
from rolloutd.planning.actions import Action, Step
from rolloutd.profiles import owner_of, pi_desktop
from rolloutd.pulse import Progress
from rolloutd.watch import Watch


class OffloadReport(NamedTuple):
    path: Path
    undo: bool
    dry_run: bool
    rewrite: Rewrite

    @property
    def attachments(self) -> Path:
        return self.path.parent / ATTACHMENTS

    def to_json(self) -> dict[str, object]:
        return {
            "path": self.path,
            "attachments": self.attachments,
            "undo": self.undo,
            "dry_run": self.dry_run,
            "images": self.rewrite.images,
            "size_before": self.rewrite.size_before,
            "size_after": self.rewrite.size_after,
        }


def require_transcript(source: Path) -> None:
    with History(source) as history:
        ours = owner_of(source.parent) in (None, pi_desktop.PROFILE) and history.view.archive is None
        if not (ours and Offload().suits(history.profile())):
            raise RefusedError(
                f"{source}: this is not a PI-Desktop transcript. For other logs, see `rolloutd scan`."
            )


def offload(source: Path, progress: Progress, *, undo: bool, dry_run: bool) -> OffloadReport:
    facts = facts_for(source)
    with progress("Rewriting", facts.size) as pulse:
        if dry_run:
            return OffloadReport(source, undo, dry_run, preview(source, undo=undo, pulse=pulse))
        watch = replace(Watch.with_defaults(source.parent, pi_desktop.PROFILE), method=Offload.name)
        action = Action.requested(Step.RESTORE if undo else Step.ROTATE, facts)
        result = carry_out_one(Session(source, watch), action, pulse)
    unchanged = Rewrite(facts.size, facts.size)
    return OffloadReport(source, undo, dry_run, result if isinstance(result, Rewrite) else unchanged)
