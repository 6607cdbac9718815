"""Lists sessions, and what has been deleted. Read-only."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolloutd import stores
from rolloutd.agents.agent import Agent
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.history.deletions import Deletion, read_deletions
from rolloutd.history.facts import Condition, Facts
from rolloutd.history.gaps import Gaps
from rolloutd.history.title import title_of
from rolloutd.operations.targets import Target, sessions_for
from rolloutd.sessions.inventory import listings
from rolloutd.sessions.session import Session, ids_of
from rolloutd.stores.methods import terms_for
from rolloutd.units import MiB
from rolloutd.watch import Watch

_COUNTED_FOR_FREE = 256 * MiB  # of lines that are not archived yet, in the whole listing


@dataclass
class Row:
    session: Session
    facts: Facts  # of its own log
    others: list[Facts] = field(default_factory=list)
    disk_size: int = 0  # of all its files
    profile: Agent | None = None
    id: str = ""
    title: str = ""
    lines: int | None = None
    first_line: int = 1
    gaps: Gaps | None = None
    unexplained_lean: bool = False
    has_older_version: bool = False
    unarchived: int = 0  # bytes that had to be read, to count its lines

    @property
    def agent(self) -> str:
        return self.profile.name if self.profile else self.facts.archive.profile

    @property
    def every(self) -> list[Facts]:
        return [self.facts, *self.others]

    @property
    def history_size(self) -> int:
        return sum(each.history_size for each in self.every)

    @property
    def pinned(self) -> bool:
        return any(each.pinned for each in self.every)

    @property
    def left_behind(self) -> bool:
        """Its conversation was deleted in the app."""
        if self.facts.condition != Condition.ORPHAN or self.profile is None:
            return False
        return not terms_for(Watch.with_defaults(self.facts.path.parent, self.profile)).source_may_go

    @property
    def has_gap(self) -> bool:
        return bool(self.gaps and self.gaps.any) or self.unexplained_lean

    @property
    def missing_size(self) -> int:
        return self.gaps.missing if self.gaps else 0

    def to_json(self) -> dict[str, object]:
        facts = self.facts
        return {
            "path": facts.path,
            "id": self.id,
            "title": self.title,
            "profile": self.profile and self.profile.name,
            "mtime": facts.last_written,
            "lines": self.lines,
            "first_line": self.first_line,
            "history_size": facts.history_size,
            "disk_size": self.disk_size,
            "source_size": sum(each.source_bytes for each in self.every),
            "archive_size": sum(each.archive.allocated for each in self.every),
            "state": facts.condition,
            "pinned": self.pinned,
            "generations": facts.archive.generation,
            "gap": self.has_gap,
            "missing_size": self.missing_size,
            "left_behind": self.left_behind,
            "unexplained_lean": self.unexplained_lean,
            "unfinished": facts.change is not None,
            "diverted": facts.diverted,
            "problem": next((each.problem.message for each in self.every if each.problem), None),
            "older_version": self.has_older_version,
            "other_files": [
                {"path": each.path, "state": each.condition, "history_size": each.history_size}
                for each in self.others
            ],
        }


ORDERS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: -row.facts.last_written,
    "size": lambda row: -row.disk_size,
    "history": lambda row: -row.history_size,
    "lines": lambda row: -(row.lines or 0),
    "name": lambda row: row.facts.path,
    "title": lambda row: row.title.casefold(),
}


@dataclass
class SessionList:
    rows: list[Row]
    attachments_size: int
    all_ids: list[tuple[Path, str]]  # also of those that a filter has left out

    @property
    def history_size(self) -> int:
        return sum(row.history_size for row in self.rows)

    @property
    def disk_size(self) -> int:
        return sum(row.disk_size for row in self.rows) + self.attachments_size

    def to_json(self) -> dict[str, object]:
        return {
            "sessions": [row.to_json() for row in self.rows],
            "totals": {
                "sessions": len(self.rows),
                "history_size": self.history_size,
                "disk_size": self.disk_size,
                "attachments_size": self.attachments_size,
            },
        }


@dataclass
class DeletionList:
    deletions: list[Deletion]  # newest first

    def to_json(self) -> dict[str, object]:
        return {"deleted": [each.to_json() for each in self.deletions]}


def list_sessions(
    targets: Sequence[Target], order: str, *, reverse: bool, count_all: bool, agent: str | None = None
) -> SessionList:
    rows = []
    budget = float("inf") if count_all else _COUNTED_FOR_FREE
    for session in sessions_for(targets):
        if session.is_conversation and (row := _describe(session, budget)):
            budget -= row.unarchived
            rows.append(row)
    renamed = {row.facts.archive.renamed_from for row in rows}
    rows = [row for row in rows if row.facts.stamp or row.facts.path not in renamed]
    ids = ids_of(row.session for row in rows)
    for row in rows:
        row.id = ids[row.facts.path]
    rows = [row for row in rows if agent in (None, row.agent)]
    whole = {each.watch.path for each in targets if not each.only} & {row.facts.path.parent for row in rows}
    return SessionList(
        sorted(rows, key=ORDERS[order], reverse=reverse),
        sum(map(stores.shared_size, whole)),
        list(ids.items()),
    )


def _describe(session: Session, budget: float) -> Row | None:
    row, log = None, session.log
    with suppress(OSError, RolloutdError), log.history() as history:
        row = Row(session, log.facts_of(history.view), profile=history.profile())
        row.title = title_of(history)
        row.first_line = history.first.lines + 1
        row.gaps = history.gaps()
        row.unexplained_lean = history.has_unexplained_lean()
        row.has_older_version = history.has_older_version
        if (unarchived := sum(tail.size for tail in history.tails)) <= budget and not row.facts.damaged:
            row.lines, row.unarchived = history.count_lines() - history.first.lines, unarchived
    if row is None and (facts := log.facts()):
        row = Row(session, facts)
    if row:
        row.others = [facts for each in session.logs[1:] if (facts := each.facts())]
        # Its archive's parts are counted with that, and its other leftovers are not.
        leftovers = (path for each in session.members for path in each.log.leftovers(each.listing))
        row.disk_size = sum(each.disk_bytes - each.archive.in_parts for each in row.every)
        row.disk_size += sum(disk.allocated(disk.lstat(path)) for path in leftovers)
    return row


def list_deletions(targets: Sequence[Target]) -> DeletionList:
    folders = {(each.folder, each.archive_folder) for target in targets for each in listings(target.watch)}
    deletions = (each for folder in folders for each in read_deletions(*folder))
    return DeletionList(sorted(deletions, key=lambda each: -each.time))
