"""Checks a log end to end: every frame, every record, and the agent's file against its archive."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd.archive.diff import count_newlines
from rolloutd.archive.parity import Parity
from rolloutd.errors import DamagedError, HealableError, RolloutdError, about, explain
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.identity import matches
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import EDITED, History
from rolloutd.log.reading.view import View, is_parity_for
from rolloutd.platform import disk
from rolloutd.platform.disk import File


@dataclass(slots=True)
class Verdict:
    """The result of verifying one log."""

    path: Path
    ok: bool = True
    archived: bool = False
    lines: int = 0
    history_size: int = 0
    first_bad_line: int | None = None
    error: str | None = None
    may_lack_lines: bool = False
    missing_size: int = 0
    missing_lines: list[tuple[int, int | None]] = field(default_factory=list)
    healable: bool = False  # it is not ok, but its parity gives every line
    parity_damaged: bool = False
    notes: list[str] = field(default_factory=list)


def verify(log: Log, heartbeat: Heartbeat) -> Verdict:
    """Check a log end to end, and return the result. Damage and I/O errors are reported in it, not raised."""
    verdict = Verdict(log.source)
    try:
        with about(log.source), log.history() as history:
            history.warns_of_healing = False
            _check(history, verdict, heartbeat)
    except HealableError as error:
        verdict.ok, verdict.healable, verdict.error = False, True, explain(error)
    except (OSError, RolloutdError) as error:
        verdict.ok, verdict.error = False, explain(error)
        if isinstance(error, DamagedError):
            verdict.first_bad_line, verdict.missing_lines = error.line, error.missing or []
    return verdict


def check_on_disk(log: Log, heartbeat: Heartbeat) -> bool:
    """Check every stored byte of a log, and return whether its parity should be written anew.

    Raise DamagedError if the archive or the pack is damaged.
    """
    try:
        with log.view() as view:
            if view.damage:
                raise view.damage_error()
            view.check_pack()
            for file in view.healable_files:
                file.forget()
            if view.archive:
                view.archive.check_frames(heartbeat)
                view.archive.require_unhealed()
            return bool(damaged_parity(view, heartbeat, outdated_too=True))
    except DamagedError as error:
        raise as_healable(log, error) from None


def as_healable(log: Log, error: DamagedError) -> DamagedError:
    """Return a HealableError if parity would heal all of the log's damage, and otherwise the given error."""
    with suppress(OSError, RolloutdError), log.view() as view:
        view.use_parity()
        if view.archive and not view.damage and all(each.is_whole() for each in view.healable_files):
            return next((HealableError(each.path, error.line) for each in view.archive.healed), error)
    return error


def damaged_parity(view: View, heartbeat: Heartbeat, *, outdated_too: bool = False) -> list[Path]:
    """Return the paths of a sound archive's damaged parity files.

    Missing parity is not reported, since the plan sees to that.
    """
    return [
        path
        for file, path in view.files_with_parity()
        if is_parity_for(disk.lstat(path), file.stat()) and not _is_sound(path, file, heartbeat, outdated_too)
    ]


def _is_sound(path: Path, archive: File, heartbeat: Heartbeat, must_be_current: bool) -> bool:
    with suppress(OSError, RolloutdError):
        if file := disk.open_file(path):
            with file:
                file.forget()
                if (parity := Parity.read(file)) and not (must_be_current and parity.is_outdated):
                    return parity.is_sound_for(archive, heartbeat)
    return False


def _check(history: History, verdict: Verdict, heartbeat: Heartbeat) -> None:
    view, archive = history.view, history.view.archive
    verdict.notes = [] if view.damage else history.warnings()
    gaps = history.gaps()
    verdict.may_lack_lines, verdict.missing_size = gaps.any or history.has_unexplained_lean(), gaps.missing
    verdict.archived = history.is_stored
    view.check_pack()
    if archive is None:
        if history.is_stored:  # Its store has no archive, but a form that is checked as it is read.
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
    archive.require_unhealed()
    if damaged_parity(view, heartbeat):
        verdict.parity_damaged = True
        verdict.notes.append("its parity is damaged, and `rolloutd repair` writes that anew")
