"""Finds sessions by the words in them. Read-only, but for the index."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd.catalog.catalog import Catalog
from rolloutd.heartbeat import Progress
from rolloutd.search.entries import Summary
from rolloutd.search.index import bring_up_to_date, using_index
from rolloutd.search.query import parse_query
from rolloutd.search.ranking import Match, find
from rolloutd.search.tables import Index
from rolloutd.watch import fingerprint


class SearchReport(NamedTuple):
    matches: list[Match]  # best first
    has_more: bool
    errors: list[str]

    def to_json(self) -> dict[str, object]:
        sessions = [
            {
                "path": each.path,
                "id": each.id,
                "title": each.summary.title,
                "profile": each.summary.profile,
                "project": each.summary.project or None,
                "mtime": each.summary.mtime,
                "snippet": each.snippet,
            }
            for each in self.matches
        ]
        return {"sessions": sessions, "has_more": self.has_more, "errors": self.errors}


def search(
    catalog: Catalog,
    words: Sequence[str],
    wanted: Callable[[Summary], bool],
    limit: int | None,
    socket: Path,
    progress: Progress,
) -> SearchReport:
    terms = parse_query(words)

    def answer(index: Index) -> SearchReport:
        bring_up_to_date(index, catalog, socket, progress)
        return SearchReport(*find(index, terms, wanted, limit), sorted(index.errors.values()))

    return using_index(answer)


def update_index(catalog: Catalog, socket: Path, progress: Progress, *, only_if_ours: bool) -> str | None:
    """Returns the index's own id. With `only_if_ours`, one made for other watches is left as it is."""

    def update(index: Index) -> str | None:
        if only_if_ours and (
            index.setting("watches") not in ("", fingerprint(catalog.watches)) or not index.is_on_disk
        ):
            return None
        bring_up_to_date(index, catalog, socket, progress)
        return index.setting("build") if index.is_on_disk else None

    return using_index(update)
