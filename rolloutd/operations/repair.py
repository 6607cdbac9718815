"""Carries on with a damaged session."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.repair import Repair
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Progress, no_heartbeat
from rolloutd.history.verify import verify
from rolloutd.index.cache import forget
from rolloutd.operations.request import request
from rolloutd.operations.targets import session_at
from rolloutd.planning.actions import Step
from rolloutd.watch import Watch


class RepairReport(NamedTuple):
    first_bad_line: int | None  # None where it is not damaged
    repair: Repair | None = None


def repair(source: Path, watches: Sequence[Watch], progress: Progress, *, dry_run: bool) -> RepairReport:
    session = session_at(source, watches)
    verdict = verify(session.log, no_heartbeat)
    if not verdict.ok and (verdict.first_bad_line is None or not os.path.lexists(session.log.names.archive)):
        raise RolloutdError(verdict.error)
    if verdict.ok or dry_run:
        return RepairReport(verdict.first_bad_line)
    with progress("Repairing", verdict.history_size) as heartbeat:
        result = request(Step.REPAIR, session.log, session.watch, heartbeat)
    forget([source])
    assert isinstance(result, Repair)
    return RepairReport(verdict.first_bad_line, result)
