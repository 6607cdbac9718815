"""Brings sessions' full files back, in place or elsewhere."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd import stores
from rolloutd.changes.batch import carry_out
from rolloutd.changes.restore import require_real_place, require_space, write_copy
from rolloutd.errors import RefusedError
from rolloutd.fs import disk
from rolloutd.heartbeat import Progress
from rolloutd.operations.targets import Target, sessions_for
from rolloutd.sessions.restoration import (
    Restoration,
    copies_with_other_lines,
    is_shrunk,
    keep_order_of_dates,
    plan_restoration,
    was_deleted_in_the_app,
)
from rolloutd.sessions.session import Session


@dataclass
class RestoreReport:
    restorations: list[Restoration]
    output: Path | None
    dry_run: bool
    passed_over: dict[Path, str] = field(default_factory=dict)  # each with why

    def to_json(self) -> dict[str, object]:
        sessions = [each.to_json() for each in self.restorations]
        return {
            "dry_run": self.dry_run,
            "output": self.output,
            "sessions": sessions,
            "passed_over": list(self.passed_over),
        }


def copy_out(session: Session, output: Path, progress: Progress, *, dry_run: bool) -> RestoreReport:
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


def restore(targets: Sequence[Target], progress: Progress, *, dry_run: bool) -> RestoreReport:
    """One session that cannot be restored does not stop the rest. Too little space for them all does."""
    report = RestoreReport([], None, dry_run)
    named = {os.path.realpath(path) for target in targets for path in target.only or ()}
    for session in sessions_for(targets):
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
