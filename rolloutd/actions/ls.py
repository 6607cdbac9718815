"""Lists sessions, and what has been deleted."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolloutd import stores
from rolloutd.actions.sync.state import Origins
from rolloutd.agents import AGENTS
from rolloutd.agents.places import Use
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.sessions import Session, ids_of
from rolloutd.catalog.targets import Target
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.listing import Deletion, read_deletions
from rolloutd.platform import disk
from rolloutd.search.entries import Entry, Summary, entries_of
from rolloutd.search.filters import Filter
from rolloutd.search.index import using_index
from rolloutd.search.tables import Index
from rolloutd.units import MiB

_COUNTED_FOR_FREE = 256 * MiB  # A listing reads so many unarchived bytes in all, to count lines.


@dataclass
class Row:
    session: Session
    own: Summary
    others: dict[str, Summary]  # its side files and copies, by path
    id: str = ""
    machine: str = ""  # This names the machine on which the session began, if that is another one.

    def __post_init__(self) -> None:
        self.path, self.every = self.session.log.source, [self.own, *self.others.values()]
        self.history_size = sum(each.history_size for each in self.every)
        # These include the archives' parts, which is why `part_size` is subtracted below.
        others = (path for each in self.session.members for path in each.other_files())
        self.disk_size = sum(each.source_size + each.archive_size - each.part_size for each in self.every)
        self.disk_size += sum(disk.allocated(disk.lstat(path)) for path in others)

    @property
    def pinned(self) -> bool:
        return any(each.pinned for each in self.every)

    @property
    def has_conversation(self) -> bool:
        """Return whether the session is worth listing: the user asked something in it, or it has a problem.

        If the session's own log is missing, a subagent's task counts as something asked.
        """
        is_only_subagents = self.session.members[0].is_side_file
        return bool(self.own.title if is_only_subagents else self.own.has_conversation) or bool(
            self.own.problem
        )

    @property
    def left_behind(self) -> bool:
        """Return whether the conversation was deleted in the app, so that only its archive is left."""
        agent = AGENTS.get(self.own.profile)
        return self.own.was_deleted and agent is not None and agent.use == Use.SHOWN

    def to_json(self) -> dict[str, object]:
        own = self.own
        return {
            "path": self.path,
            "id": self.id,
            "title": own.title,
            "profile": own.profile or None,
            "project": own.project or None,
            "machine": self.machine or None,
            "mtime": own.mtime,
            "lines": own.lines,
            "first_line": own.first_line,
            "history_size": own.history_size,
            "disk_size": self.disk_size,
            "source_size": sum(each.source_size for each in self.every),
            "archive_size": sum(each.archive_size for each in self.every),
            "state": own.state,
            "pinned": self.pinned,
            "generations": own.generations,
            "gap": own.gap,
            "missing_size": own.missing_size,
            "left_behind": self.left_behind,
            "unexplained_lean": own.unexplained_lean,
            "unfinished": own.unfinished,
            "diverted": own.diverted,
            "problem": next((each.problem for each in self.every if each.problem), None),
            "older_version": own.older_version,
            "other_files": [
                {"path": path, "state": each.state, "history_size": each.history_size}
                for path, each in self.others.items()
            ],
        }


ORDERS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: -row.own.mtime,
    "size": lambda row: -row.disk_size,
    "history": lambda row: -row.history_size,
    "lines": lambda row: -(row.own.lines or 0),
    "name": lambda row: row.path,
    "title": lambda row: row.own.title.casefold(),
}


@dataclass
class SessionList:
    rows: list[Row]
    shared_sizes: dict[Path, int]  # of the images that a folder's sessions share
    all_ids: list[tuple[Path, str]]  # This includes the sessions that a filter has left out.

    @property
    def attachments_size(self) -> int:
        return sum(self.shared_sizes.get(folder, 0) for folder in {row.path.parent for row in self.rows})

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


def described(
    sessions: Sequence[Session], progress: Progress, *, are_all: bool, budget: float = 0
) -> list[Row]:
    """Return a row for each session.

    `are_all` says that these are all the watched sessions, in which case the index on disk is used. Counting
    lines may read `budget` bytes in all.
    """
    entries = list(map(entries_of, sessions))

    def describe(index: Index) -> list[Row]:
        def summary_of(entry: Entry, count_up_to: float, *, only_facts: bool = False) -> Summary | None:
            with closing(entry):
                return index.summary(entry, count_up_to, only_facts=only_facts)

        rows, left = [], budget
        with progress("Listing", len(sessions)) as heartbeat:
            for session, (first, *rest) in zip(sessions, entries, strict=True):
                if own := summary_of(first, left):
                    if own.unarchived <= left:
                        left -= own.unarchived
                    else:
                        own = own._replace(lines=None)  # as it would be with no index
                    others = {
                        each.path: found for each in rest if (found := summary_of(each, 0, only_facts=True))
                    }
                    rows.append(Row(session, own, others))
                heartbeat(1)
        return rows

    def from_index(index: Index) -> list[Row]:
        folders = {member.watch.path for each in sessions for member in each.members}
        index.forget_all_but((entry for each in entries for entry in each), only_in=folders)
        rows, titles = describe(index), index.tell_titles_apart()
        for row in rows if titles else ():
            row.own = row.own._replace(title=titles.get(str(row.path), row.own.title))
        return rows

    rows = using_index(from_index, cached=are_all)
    ids = ids_of(row.session for row in rows)
    for row in rows:
        row.id = ids[row.path]
    return rows


def list_sessions(
    catalog: Catalog,
    targets: Sequence[Target],
    wanted: Filter,
    progress: Progress,
    *,
    are_all: bool,
    count_all: bool,
) -> SessionList:
    budget = float("inf") if count_all else _COUNTED_FOR_FREE
    every = described(catalog.sessions(targets), progress, are_all=are_all, budget=budget)
    rows = [row for row in every if row.session.is_conversation and wanted.takes(row.own)]
    origins = Origins()
    for row in rows:
        row.machine = origins.of(row.own.profile, row.path)
    shared = {each.watch.path: stores.shared_size(each.watch.path) for each in targets if not each.only}
    return SessionList(rows, shared, [(row.path, row.id) for row in every])


def list_deletions(catalog: Catalog, targets: Sequence[Target]) -> DeletionList:
    records = {each.path: each.listing.records for one in targets for each in catalog.folders(one.watch)}
    deletions = (each for folder in records for each in read_deletions(folder, records[folder]))
    return DeletionList(sorted(deletions, key=lambda each: -each.time))
