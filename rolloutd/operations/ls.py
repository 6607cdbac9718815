"""Lists sessions, and what has been deleted. Read-only."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolloutd.changes.methods import terms_for
from rolloutd.errors import RolloutdError
from rolloutd.history.attachments import attachments_size
from rolloutd.history.deletions import Deletion, read_deletions
from rolloutd.history.gaps import Gaps
from rolloutd.history.names import distinct_ids
from rolloutd.history.reader import History
from rolloutd.history.siblings import Siblings
from rolloutd.history.title import title_of
from rolloutd.history.vault import original_of
from rolloutd.operations.targets import Target
from rolloutd.planning.facts import Condition, Facts
from rolloutd.planning.inventory import facts_of, inspect, listings
from rolloutd.profiles.profile import Profile
from rolloutd.units import MiB
from rolloutd.watch import Watch

_COUNTED_FOR_FREE = 256 * MiB  # of lines that are not archived yet, in the whole listing


@dataclass
class Row:
    facts: Facts
    profile: Profile | None = None
    id: str = ""
    title: str = ""
    lines: int | None = None
    first_line: int = 1
    gaps: Gaps | None = None
    unexplained_lean: bool = False

    @property
    def agent(self) -> str:
        return self.profile.name if self.profile else self.facts.profile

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
            "disk_size": facts.disk_bytes,
            "source_size": facts.source_bytes,
            "archive_size": facts.archive_bytes,
            "state": facts.condition,
            "pinned": facts.pinned,
            "generations": facts.generation,
            "gap": self.has_gap,
            "missing_size": self.missing_size,
            "left_behind": self.left_behind,
            "unexplained_lean": self.unexplained_lean,
            "unfinished": facts.pending_change,
            "diverted": facts.diverted,
            "problem": facts.problem or None,
        }


ORDERS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: -row.facts.last_written,
    "size": lambda row: -row.facts.disk_bytes,
    "history": lambda row: -row.facts.history_size,
    "lines": lambda row: -(row.lines or 0),
    "name": lambda row: row.facts.path,
    "title": lambda row: row.title.casefold(),
}


@dataclass
class SessionList:
    rows: list[Row]
    attachments_size: int = 0

    @property
    def history_size(self) -> int:
        return sum(row.facts.history_size for row in self.rows)

    @property
    def disk_size(self) -> int:
        return sum(row.facts.disk_bytes for row in self.rows) + self.attachments_size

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
    for target in targets:
        for source, siblings in target.members():
            if row := _describe(source, siblings, budget):
                budget -= _to_count(row.facts) if row.lines is not None else 0
                rows.append(row)
    renamed = {row.facts.predecessor for row in rows}
    rows = [row for row in rows if row.facts.stamp or row.facts.path not in renamed]
    ids = distinct_ids(row.facts.path for row in rows)
    for row in rows:
        row.id = ids[row.facts.path]
    rows = [row for row in rows if agent in (None, row.agent)]
    whole = {each.watch.path for each in targets if not each.only} & {row.facts.path.parent for row in rows}
    return SessionList(sorted(rows, key=ORDERS[order], reverse=reverse), sum(map(attachments_size, whole)))


def _to_count(session: Facts) -> int:
    return session.history_size if session.is_packed else session.lag


def _describe(source: Path, siblings: Siblings, budget: float) -> Row | None:
    row = None
    with suppress(OSError, RolloutdError), History(source, siblings) as history:
        row = Row(facts_of(history.view), history.profile())
        row.title = title_of(history)
        row.first_line = history.first.lines + 1
        row.gaps = history.gaps()
        row.unexplained_lean = history.has_unexplained_lean()
        if _to_count(row.facts) <= budget and not row.facts.damaged:
            row.lines = history.count_lines() - history.first.lines
    if row is None and (facts := inspect(source, siblings)):
        return Row(facts)
    return row


def list_deletions(targets: Sequence[Target]) -> DeletionList:
    folders = {listing.store for target in targets for listing in listings(target.watch)}
    deletions = (each for folder in folders for each in read_deletions(folder))
    deletions = (each._replace(path=original_of(each.path)) for each in deletions)
    return DeletionList(sorted(deletions, key=lambda each: -each.time))
