"""Finds sessions by the words in them. It changes nothing but the index."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd.actions.sync.state import Origins
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.sessions import Session
from rolloutd.errors import NoSuchNameError, NotFoundError
from rolloutd.heartbeat import Progress
from rolloutd.search.entries import Summary
from rolloutd.search.index import bring_up_to_date, detached, using_index
from rolloutd.search.query import parse_query
from rolloutd.search.ranking import Match, Searcher, Wanted
from rolloutd.search.tables import Index
from rolloutd.watch import fingerprint

_MOST_CHOICES = 9


class SearchReport(NamedTuple):
    matches: list[Match]  # These hold all of the query, and the best comes first.
    near: list[Match]
    has_more: bool
    errors: list[str]
    origins: Origins

    def to_json(self) -> dict[str, object]:
        return {
            "sessions": [_match_json(each, self.origins) for each in self.matches],
            "near": [_match_json(each, self.origins) | {"missing": each.missing} for each in self.near],
            "has_more": self.has_more,
            "errors": self.errors,
        }


def _match_json(match: Match, origins: Origins) -> dict[str, object]:
    return {
        "path": match.path,
        "id": match.id,
        "title": match.summary.title,
        "profile": match.summary.profile,
        "project": match.summary.project or None,
        "machine": origins.of(match.summary.profile, match.path) or None,
        "mtime": match.summary.mtime,
        "snippet": match.snippet,
        "file": match.file,
        "line": match.line,
    }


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
        return SearchReport(
            *Searcher(index).find(terms, wanted, limit), sorted(index.errors.values()), Origins()
        )

    return using_index(answer)


def update_index(catalog: Catalog, socket: Path, progress: Progress, *, only_if_ours: bool) -> str | None:
    """Bring the index up to date, and return the id that it was built with, or None if it is not on disk.

    With `only_if_ours`, an index that was made for other watches is left as it is, and the result is None.
    """

    def update(index: Index) -> str | None:
        if only_if_ours and (
            index.setting("watches") not in ("", fingerprint(catalog.watches)) or not index.is_on_disk
        ):
            return None
        bring_up_to_date(index, catalog, socket, progress)
        return index.setting("build") if index.is_on_disk else None

    return using_index(update)


def open_searcher(catalog: Catalog, socket: Path, progress: Progress) -> Searcher:
    """Bring the index up to date, and return a searcher that answers many queries and holds no lock."""

    def update(index: Index) -> Index:
        bring_up_to_date(index, catalog, socket, progress)
        return detached(index)

    return Searcher(using_index(update))


def session_meant(
    catalog: Catalog, words: Sequence[str], wanted: Wanted, socket: Path, progress: Progress
) -> Session | list[Match]:
    """Return the one session that these words identify, or else the best few matches that have every word.

    The list is empty if no session has them all. A single word may also be an id or a path.
    """
    one = words[0] if len(words) == 1 else ""
    if re.search(r"[0-9a-f]{8}|\.jsonl", one):
        with suppress(NoSuchNameError):
            return catalog.find(one, by_title=False)
    found = search(catalog, words, wanted, _MOST_CHOICES, socket, progress).matches
    found = [each for each in found if not each.is_the_searcher] or found
    if len(found) == 1:
        return catalog.session_at(found[0].path)
    with suppress(NotFoundError):
        if one and not found and not os.path.isdir(one):
            return catalog.find(one, by_title=False)
    return found
