"""Checks a log end to end: every frame, every record, and the source against its archive."""

from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.archive.lines import count_newlines
from rolloutd.errors import DamagedError, RolloutdError, about, explain
from rolloutd.heartbeat import Heartbeat
from rolloutd.history.identity import matches
from rolloutd.history.log import Log
from rolloutd.history.reader import EDITED, History


@dataclass
class Verdict:
    path: Path
    ok: bool = True
    archived: bool = False
    lines: int = 0
    history_size: int = 0
    first_bad_line: int | None = None
    error: str | None = None
    may_lack_lines: bool = False
    missing_size: int = 0
    notes: list[str] = field(default_factory=list)


def verify(log: Log, heartbeat: Heartbeat) -> Verdict:
    verdict = Verdict(log.source)
    try:
        with about(log.source), log.history() as history:
            _check(history, verdict, heartbeat)
    except (OSError, RolloutdError) as error:
        verdict.ok, verdict.error = False, explain(error)
        verdict.first_bad_line = error.line if isinstance(error, DamagedError) else None
    return verdict


def _check(history: History, verdict: Verdict, heartbeat: Heartbeat) -> None:
    view, archive = history.view, history.view.archive
    verdict.notes = [] if view.damage else history.warnings()
    gaps = history.gaps()
    verdict.may_lack_lines, verdict.missing_size = gaps.any or history.has_unexplained_lean(), gaps.missing
    verdict.archived = history.is_stored
    if archive is None:
        if history.is_stored:  # in a form that is checked as it is read
            verdict.history_size, verdict.lines = history.size, history.count_lines()
            heartbeat(history.size)
        return
    for piece in history.pieces():
        if count_newlines(piece.data) != piece.record.lines:
            raise archive.damage(piece.start, "a record miscounts its lines")
        verdict.lines += piece.record.lines
        verdict.history_size += len(piece.data)
        heartbeat(len(piece.data))
    verdict.lines += view.state.mid_line
    if archive.is_torn or archive.is_short:
        verdict.notes.append(
            f"its end is torn from line {view.state.end.lines + 1} on, but the source still holds those lines"
        )
    unchecked = (
        view.source if view.source and history.tails[-1].continues and not view.may_be_edited() else None
    )
    if unchecked and not matches(archive, unchecked, view.state.source, lambda _: heartbeat(0)):
        verdict.notes.append(EDITED)
