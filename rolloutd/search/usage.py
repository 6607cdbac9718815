"""Adds up tokens. Each response counts once, on the day and for the session that first spent them."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd.agents.conversation.tokens import Tokens
from rolloutd.catalog.sessions import Session, ids_of
from rolloutd.heartbeat import Progress
from rolloutd.search.entries import Entry, Summary, entries_of
from rolloutd.search.filters import Filter
from rolloutd.search.index import using_index
from rolloutd.search.tables import Index

GROUPINGS = ("session", "day", "month", "model", "project", "agent")
UNKNOWN = "unknown"
_DATES = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_SLOT = 900  # Times are grouped in slots of so many seconds. Every time zone's days begin with a slot.

# A fork, or a resumed session, may hold its parent's responses again. The one with most tokens counts, and of
# equals the one in the log that began first. Beside `max`, SQLite takes the other columns from that row.
_SUMS = """
SELECT log, {group}, count(*), total(input), total(output), total(cache_read), total(cache_write) FROM (
    SELECT *, max(input + output + cache_read + cache_write - age_rank / 1e7)
    FROM responses AS own CROSS JOIN counted USING (log)
    WHERE original IS NULL OR NOT EXISTS (SELECT 1 FROM responses WHERE id = own.original) GROUP BY id
) WHERE (?1 IS NULL OR time >= ?1) AND (?2 IS NULL OR time < ?2) GROUP BY 1, 2
"""
_GROUPS = {
    "day": f"time / {_SLOT}",
    "month": f"time / {_SLOT}",
    "model": "(SELECT name FROM models WHERE number = model)",
}


class Row(NamedTuple):
    key: str
    responses: int
    tokens: Tokens
    path: Path | None = None  # This and the next two are set only in a row for a session.
    agent: str = ""
    title: str = ""

    def to_json(self, by: str) -> dict[str, object]:
        about = {"path": self.path, "profile": self.agent, "title": self.title} if self.path else {}
        return {by: self.key, **about, "responses": self.responses, **self.tokens._asdict()}


@dataclass
class UsageReport:
    by: str
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def total(self) -> Row:
        return Row(
            "total", sum(row.responses for row in self.rows), Tokens.total_of(row.tokens for row in self.rows)
        )

    def to_json(self) -> dict[str, object]:
        return {
            "by": self.by,
            "rows": [row.to_json(self.by) for row in self.rows],
            "totals": {"responses": self.total.responses, **self.total.tokens._asdict()},
            "warnings": self.warnings,
            "errors": self.errors,
        }


def add_up(
    sessions: Sequence[Session], by: str, wanted: Filter, progress: Progress, *, are_all: bool
) -> UsageReport:
    """Add up the tokens that these sessions and their subagents have spent, grouped as `by` says.

    The filter's times apply to each response, and not to the session's last activity.
    """
    entries = {session: entries_of(session) for session in sessions}
    every = [entry for each in entries.values() for entry in each]

    def count(index: Index) -> UsageReport:
        index.forget_all_but(every)
        index.refresh(every, progress, with_words=are_all)
        report, owners = UsageReport(by), dict[int, tuple[Session, Summary]]()
        rows = index.rows("SELECT path, number, summary, notes, began FROM logs")
        cached = {
            os.fsdecode(path): (number, Summary.decode(summary), notes, began)
            for path, number, summary, notes, began in rows
        }
        ages = {}
        for session, found in entries.items():
            own = cached.get(found[0].path)
            for path in filter(cached.__contains__, _counted(session, found)):
                number, summary, notes, began = cached[path]
                ages[number] = (began or inf, summary.mtime, path)
                if own is None or not wanted._replace(since=None, until=None).takes(own[1]):
                    continue  # It still keeps its forks from counting its responses.
                owners[number] = session, own[1]
                report.warnings += [f"{path}: {each}." for each in json.loads(notes or "[]")]
                report.errors += filter(None, [index.errors.get(path)])
        index.rows("CREATE TEMP TABLE counted(log INTEGER PRIMARY KEY, age_rank)")
        index.database.executemany(
            "INSERT INTO counted VALUES (?, ?)",
            ((log, rank) for rank, log in enumerate(sorted(ages, key=ages.__getitem__))),
        )
        sums = index.rows(_SUMS.format(group=_GROUPS.get(by, "log")), wanted.since, wanted.until)
        report.rows = _rows(by, [each[1:] for each in sums if each[0] in owners], owners, ids_of(sessions))
        return report

    return using_index(count, cached=are_all)


def _counted(session: Session, entries: list[Entry]) -> list[str]:
    if len(entries) == 1:
        return [entries[0].path]
    return [
        str(log.source)
        for log in session.current_logs()
        if log is session.log or log.source.suffix == ".jsonl"
    ]


def _rows(
    by: str, sums: list[Any], owners: dict[int, tuple[Session, Summary]], ids: dict[Path, str]
) -> list[Row]:
    groups: dict[Row, list[list[float]]] = defaultdict(list)
    for group, *counts in sums:
        if by in _DATES:
            row = Row(_date_of(group, _DATES[by]), 0, Tokens())
        elif by == "model":
            row = Row(group or UNKNOWN, 0, Tokens())
        elif by == "session":
            session, own = owners[group]
            row = Row(ids[session.log.source], 0, Tokens(), session.log.source, own.profile, own.title)
        else:
            own = owners[group][1]
            row = Row((own.project if by == "project" else own.profile) or UNKNOWN, 0, Tokens())
        groups[row].append(counts)
    totals = {row: [round(sum(each)) for each in zip(*parts, strict=True)] for row, parts in groups.items()}
    rows = [row._replace(responses=count, tokens=Tokens(*tokens)) for row, (count, *tokens) in totals.items()]
    return sorted(rows, key=lambda row: (0 if by in _DATES else -sum(row.tokens), row.key))


def _date_of(slot: int | None, layout: str) -> str:
    return UNKNOWN if slot is None else time.strftime(layout, time.localtime(slot * _SLOT))
