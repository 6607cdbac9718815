"""Brings a session's full file back, in place or elsewhere."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.restore import check_restorable, restore_to
from rolloutd.history.full_file import full_file, has_fresh_edit, is_whole
from rolloutd.history.reader import EDITED, History
from rolloutd.operations.request import request
from rolloutd.planning.actions import Step
from rolloutd.pulse import Progress
from rolloutd.watch import Watch


class RestoreReport(NamedTuple):
    size: int
    was_whole: bool
    stays_whole: bool  # until `compact` names it
    warnings: list[str]


def restore(
    source: Path,
    output: Path | None,
    watches: Callable[[], Sequence[Watch]],
    progress: Progress,
    *,
    dry_run: bool,
) -> RestoreReport:
    with History(source) as history:
        size = check_restorable(history, output)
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
                "the agent has overwritten this file before. "
                "This is its latest content; `rolloutd cat` has all of it"
            )
        in_place = not (output or dry_run) and history.view.archive is not None
        report = RestoreReport(size, not output and is_whole(history), in_place, warnings)
        if output and not dry_run:
            with progress("Restoring", size) as pulse:
                restore_to(history, output, pulse)
    if in_place:
        with progress("Restoring", size) as pulse:
            request(Step.RESTORE, source, watches(), pulse)
    return report
