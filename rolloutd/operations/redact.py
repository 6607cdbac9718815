"""Takes secrets out of sessions, and then searches them again to say what is left."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd import stores
from rolloutd.archive.lines import split_lines
from rolloutd.changes.batch import carry_out
from rolloutd.changes.redact import overwrite_in_place, redact_record
from rolloutd.errors import RolloutdError, explain
from rolloutd.fs import disk
from rolloutd.heartbeat import Progress
from rolloutd.history.contents import text_in
from rolloutd.index.cache import forget
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.operations.targets import (
    Target,
    merged,
    sessions_for,
    target_for,
    targets_to_read,
    unwatched_sessions,
)
from rolloutd.redaction.patches import Patches, patched, within
from rolloutd.redaction.redactor import Redactor
from rolloutd.redaction.structure import Effect, effects_on
from rolloutd.sessions.elsewhere import other_sides_of
from rolloutd.sessions.inventory import listings
from rolloutd.sessions.other_files import OtherFile, other_files_of
from rolloutd.sessions.redacted import note_as_redacted
from rolloutd.sessions.redaction import Exposure, may_hold, search_session
from rolloutd.sessions.resolver import Twins
from rolloutd.sessions.session import Session, twins_left_by
from rolloutd.watch import Watch

REMINDER = "Your backups keep their copies, and so may whoever has seen the session. Revoke the key."

_NOT_TEXT = r"\.(db|sqlite3?)(-\w+)?$|\.zst$"
_HEAD = 8192


@dataclass
class Redaction:
    redactor: Redactor
    searched: int  # sessions
    exposures: list[Exposure]
    records: list[Path]  # of deletions, that hold a secret
    left: dict[Path, str] = field(default_factory=dict)  # each with why
    other_files: dict[Path, int] = field(default_factory=dict)  # to overwrite, each with its matches
    done: list[Exposure] = field(default_factory=list)

    def title_of(self, exposure: Exposure) -> str:
        return self.redactor.hidden_in_title(exposure.session.title())

    def to_json(self) -> dict[str, object]:
        sessions = [
            {
                "path": each.session.log.source,
                "id": each.session.id,
                "title": self.title_of(each),
                "files": [{"path": path, "matches": count} for path, count in each.counts.items()],
                "signed_thinking": each.is_in_signed_thinking,
                "redacted": each in self.done,
            }
            for each in self.exposures
        ]
        others = [{"path": path, "matches": count} for path, count in self.other_files.items()]
        left = [{"path": path, "reason": why} for path, why in self.left.items()]
        return {
            "searched": self.searched,
            "sessions": sessions,
            "other_files": others,
            "left": left,
            "notes": [REMINDER],
        }


def targets_to_search(paths: Sequence[Path], watches: Sequence[Watch], *, recursive: bool) -> list[Target]:
    targets = targets_to_read(paths, watches, recursive=recursive, twins=Twins.NONE)
    if not paths:
        return merged(targets + unwatched_sessions(watches))
    sides = (side for each in targets for side in other_sides_of(each.watch, each.only))
    return merged(targets + [target_for(each, watches) for each in sides])


def plan_redaction(targets: Sequence[Target], redactor: Redactor, progress: Progress) -> Redaction:
    """It changes nothing, and raises if a secret is part of a log's structure."""
    sessions, searched = sessions_for(targets), []
    with progress("Searching", len(sessions)) as heartbeat:
        for session in sessions:
            searched.append(search_session(session, redactor))
            heartbeat(1)
    count = sum(each.is_conversation for each in sessions)
    plan = Redaction(redactor, count, [each for each in searched if each.counts], [])
    plan.records = [each for each in _records_of(targets) if _holds(each, redactor)]
    for each in searched:
        plan.left |= each.beyond_reach
        if each.counts and (why := each.why_open()):
            plan.left[each.session.log.source] = why
    for other, why in _related_to(searched):
        if may_hold(other, redactor):
            plan.left[other.log.source] = f"{why}. Name it too."
    own = {log.source for each in sessions for log in each.logs}
    others = [each for each in other_files_of(each.watch for each in targets) if each.path not in own]
    with progress("Searching other files", len(others)) as heartbeat:
        for file in others:
            _search_other_file(file, plan)
            heartbeat(1)
    return plan


def _search_other_file(file: OtherFile, plan: Redaction) -> None:
    real = Path(os.path.realpath(file.path))
    try:
        if os.path.isfile(real) and (patches := plan.redactor.patches_in(text_in(real))):
            if why := _why_it_stays(file, real, patches):
                plan.left[file.path] = why
            else:
                plan.other_files[file.path] = len(patches)
    except (OSError, RolloutdError) as error:
        plan.left[file.path] = f"it could not be searched: {explain(error)}"


def _why_it_stays(file: OtherFile, real: Path, patches: Patches) -> str:
    label = file.agent.label
    with real.open("rb") as opened:
        if b"\0" in opened.read(_HEAD) or re.search(_NOT_TEXT, real.name):
            return f"{label} keeps a copy in this database or binary file, which rolloutd never changes."
        if not file.may_be_overwritten:
            return f"it may be a setting or a credential of {label}'s, so it is for you to change."
        if reason := disk.why_not_ours(real.stat()):
            return f"{reason}."
        at, size = opened.seek(0), LONGEST_PARSED_LINE
        records = {".jsonl": split_lines(text_in(real), size), ".json": [opened.read(size)]}
        for record in records.get(real.suffix, ()):
            if (own := within(patches, at, len(record))) and (
                effects := effects_on(record, patched(record, own)) - {Effect.SIGNED_THINKING}
            ):
                return (
                    f"here the secret is part of {effects.pop().value}, which {label} needs to read the file."
                )
            at += len(record)
    return ""


def _related_to(searched: Sequence[Exposure]) -> Iterator[tuple[Session, str]]:
    """The sessions that were not searched, though the user may well think so. Each with why."""
    sessions = [each.session for each in searched]
    for twin in twins_left_by(sessions):
        yield twin, "it is the same chat, in another project"
    sources = {each.log.source for each in sessions}
    for each in searched:
        for renamed in (other for other in each.successors if other.log.source not in sources):
            yield renamed, f"it was renamed from {each.session.log.source.name}"


def carry_out_redaction(plan: Redaction, progress: Progress) -> None:
    closed = [each for each in plan.exposures if not each.why_open()]
    jobs = [job for each in closed for job in each.jobs(plan.redactor)]
    for job in jobs:
        note_as_redacted(job.editor.log.source)
    try:
        with progress("Redacting", sum(job.action.facts.history_size for job in jobs)) as heartbeat:
            carry_out(jobs, heartbeat)
        for path in plan.records:
            redact_record(path, stores.lock_folder_of(path.parent), plan.redactor)
    finally:
        forget((job.editor.log.source for job in jobs), and_any_with=plan.redactor.may_be_cut_short_in)
    for path in plan.other_files:
        try:
            overwrite_in_place(path.resolve(), plan.redactor)
            if _holds(path, plan.redactor):
                plan.left[path] = "it has gained the secret again meanwhile. Run this again."
        except (OSError, RolloutdError) as error:
            plan.left[path] = explain(error).removeprefix(f"{path}: ")
    errors = {job.editor.log.source: explain(job.error) for job in jobs if job.error}
    for before in plan.exposures:
        after = search_session(before.session.looked_at_again(), plan.redactor)
        plan.left |= after.beyond_reach
        for source in (each.log.source for each in after.members):
            why = errors.get(source, "").removeprefix(f"{source}: ") or after.why_open()
            plan.left.setdefault(source, why or "it has gained the secret again meanwhile. Run this again.")
        plan.done += [] if after.counts else [before]


def _holds(path: Path, redactor: Redactor) -> bool:
    try:
        return bool(redactor.patches_in(text_in(Path(os.path.realpath(path)))))
    except (OSError, RolloutdError):
        return False


def _records_of(targets: Sequence[Target]) -> Iterator[Path]:
    for listing in (each for target in targets for each in listings(target.watch, lambda _: False)):
        yield from listing.records
