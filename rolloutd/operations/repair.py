"""Heals a damaged session, or carries on with what is left of it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.repair import Repair
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Progress, no_heartbeat
from rolloutd.history.log import Log
from rolloutd.history.verify import Verdict, verify
from rolloutd.index.cache import forget
from rolloutd.operations.request import request
from rolloutd.operations.targets import session_at
from rolloutd.planning.actions import Step
from rolloutd.watch import Watch


class RepairReport(NamedTuple):
    verdict: Verdict  # from before
    repair: Repair | None = None


def repair(
    source: Path, watches: Sequence[Watch], progress: Progress, *, dry_run: bool
) -> Iterator[RepairReport]:
    """One for each of the session's logs that has something wrong, or else one for the session."""
    session = session_at(source, watches)
    verdicts = {log: verify(log, no_heartbeat) for log in session.logs}
    faulty = {log: each for log, each in verdicts.items() if not each.ok or each.parity_damaged}
    if not faulty:
        yield RepairReport(verdicts[session.log])
    for log, verdict in sorted(faulty.items(), key=lambda item: not _has_remedy(*item)):
        if not _has_remedy(log, verdict):
            raise RolloutdError(verdict.error)
        result = None
        if not dry_run:
            with progress("Repairing", verdict.history_size) as heartbeat:
                result = request(Step.REPAIR, log, session.watch, heartbeat)
            forget([log.source])
        assert isinstance(result, Repair | None)
        yield RepairReport(verdict, result)


def _has_remedy(log: Log, verdict: Verdict) -> bool:
    has_bad_lines = verdict.first_bad_line is not None and os.path.lexists(log.names.archive)
    return verdict.ok or verdict.healable or has_bad_lines
