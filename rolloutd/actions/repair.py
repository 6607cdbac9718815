"""Heals a damaged session, or carries on with what is left of it."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError, about
from rolloutd.heartbeat import Heartbeat, Progress, no_heartbeat
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.verify import Verdict, verify
from rolloutd.log.writing.edit import Editor
from rolloutd.log.writing.repair import HEALED, Repair, heal, start_anew
from rolloutd.search.index import forget
from rolloutd.stores.mending import Mending, mend, needs_mending
from rolloutd.stores.methods import editor_on_request
from rolloutd.stores.packing import packs_holding, packs_lock


class RepairReport(NamedTuple):
    """What was wrong with one log, and how it was repaired. `repair` is None if nothing was done."""

    verdict: Verdict  # what `verify` found before the repair
    repair: Repair | None = None


def repair_packs(session: Session, progress: Progress, *, dry_run: bool) -> list[Mending]:
    """Repair each damaged pack (many logs in one file) with any of the session's files, and report on it."""
    with packs_lock():
        damaged = [each for each in packs_holding(session.logs) if needs_mending(each)]
        with progress("Repairing", len(damaged)) as heartbeat:
            return [mend(each, heartbeat, dry_run=dry_run) for each in damaged]


def repair_session(session: Session, progress: Progress, *, dry_run: bool) -> Iterator[RepairReport]:
    """Repair each of the session's logs that needs it, and yield a report on each.

    If none needs it, yield one report on the session's own log. Raise for a log that cannot be repaired, once
    the others are done.
    """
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
                result = _repair_log(editor_on_request(log, session.watch), heartbeat)
            forget([log.source])
        yield RepairReport(verdict, result)


def _repair_log(editor: Editor, heartbeat: Heartbeat) -> Repair:
    with about(editor.names.source):
        if heal(editor, heartbeat):
            return HEALED
        with editor.edit(heartbeat, damaged_too=True) as edit:
            result = start_anew(edit)
            edit.reopen()
            editor.method.archive(edit, to_end=False)  # The log may be all that has the lost lines.
            return result


def _has_remedy(log: Log, verdict: Verdict) -> bool:
    has_bad_lines = verdict.first_bad_line is not None and os.path.lexists(log.names.archive)
    return verdict.ok or verdict.healable or has_bad_lines
