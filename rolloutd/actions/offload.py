"""Moves a PI-Desktop transcript's images to files, or back."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd.actions.batch import carry_out_one
from rolloutd.agents import owner_of, pi_desktop
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.targets import Target
from rolloutd.errors import RefusedError
from rolloutd.heartbeat import Progress
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.policy.actions import Action, Step
from rolloutd.policy.facts import Facts
from rolloutd.stores.methods import editor_of
from rolloutd.stores.offloaded.read import ATTACHMENTS, unused_images
from rolloutd.stores.offloaded.write import Offload, delete_if_unused, preview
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
            "base64_left": self.rewrite.base64_left,
        }


def is_transcript(source: Path) -> bool:
    """Return whether this is a PI-Desktop transcript whose images may be offloaded."""
    with log_at(source).history() as history:
        ours = owner_of(source.parent) in (None, pi_desktop.AGENT) and history.view.archive is None
        return ours and Offload().suits(history.profile())


def require_transcript(source: Path) -> Path:
    if not is_transcript(source):
        raise RefusedError(
            f"{source}: this is not a PI-Desktop transcript. For other logs, see `rolloutd scan`."
        )
    return source


def offload_images(source: Path, progress: Progress, *, undo: bool, dry_run: bool) -> OffloadReport:
    """Move one transcript's images to files, or with `undo` put them back, and report the sizes."""
    watch = replace(Watch.with_defaults(source.parent, pi_desktop.AGENT), method=Offload.name)
    editor = editor_of(log_at(source, watch), watch)
    facts = editor.log.facts() or Facts(source)
    with progress("Rewriting", facts.size) as heartbeat:
        if dry_run:
            return OffloadReport(source, undo, dry_run, preview(source, undo=undo, heartbeat=heartbeat))
        action = Action.requested(Step.RESTORE if undo else Step.ROTATE, facts)
        result = carry_out_one(editor, action, heartbeat)
        if not isinstance(result, Rewrite):
            result = preview(source, undo=undo, heartbeat=heartbeat)
    return OffloadReport(source, undo, dry_run, result)


def transcripts_in(folder: Path) -> list[Path]:
    """Return the PI-Desktop transcripts in a folder, and raise if there are none.

    Given the app's data folder, it looks in the `sessions` folder inside that.
    """
    profile, folder = pi_desktop.AGENT, Path(os.path.abspath(folder))
    folder = folder / profile.folder if (folder / profile.folder).is_dir() else folder
    logs = Catalog([]).logs(Target(Watch.with_defaults(folder, profile)))
    found = [log.source for log in logs if is_transcript(log.source)]
    if not found:
        raise RefusedError(
            f"{folder}: it holds no PI-Desktop transcript. For other logs, see `rolloutd scan`."
        )
    return found


def orphaned_images(paths: Sequence[Path], watches: Sequence[Watch]) -> dict[Path, list[Path]]:
    """Return the offloaded images that no transcript refers to any more, by folder.

    It looks in `paths`, or in the watched PI-Desktop folders if there are none.
    """
    named = (each.absolute() / inner for each in paths for inner in ("", pi_desktop.AGENT.folder))
    folders = named if paths else (each.path for each in watches if each.profile is pi_desktop.AGENT)
    return {each: unused_images(each) for each in folders if (each / ATTACHMENTS).is_dir()}


def delete_images(images: dict[Path, list[Path]]) -> None:
    """Delete these offloaded images, except any that a transcript has come to refer to."""
    for folder, unused in images.items():
        delete_if_unused(folder, unused)
