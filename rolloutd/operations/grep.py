"""Searches all the files of sessions. Read-only."""

from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rolloutd.errors import RolloutdError, about
from rolloutd.history.hits import Quotation, Quoter
from rolloutd.history.search import Hit, Pattern, search
from rolloutd.sessions.session import Session


class MatchingSession(NamedTuple):
    path: Path
    id: str
    title: str
    mtime: float
    matches: int | None  # None where they were not counted


class Found(NamedTuple):
    source: Path
    hit: Hit
    quoter: Quoter

    def quotation(self) -> Quotation:
        """It is worked out only for a row that is shown."""
        return self.quoter.quote(self.hit)

    def to_json(self, name: str) -> dict[str, object]:
        hit, said = self.hit, self.quotation()
        return {
            "path": self.source,
            "id": name,
            "line": hit.line,
            "before": hit.before,
            "match": hit.match,
            "after": hit.after,
            "role": said.role or None,
            "time": said.time or None,
            "text": said.before + said.match + said.after,
        }


Hits = Generator[Found, None, None]


def hits_in(session: Session, pattern: Pattern, on_error: Callable[[Exception], None]) -> Hits:
    """Each distinct match once. A file that cannot be read does not hide the others."""
    seen: set[int] = set()
    for log in session.logs:
        try:
            with about(log.source), log.history() as history:
                quoter = Quoter(history)
                yield from (Found(log.source, hit, quoter) for hit in search(history, pattern, seen))
        except (OSError, RolloutdError) as error:
            on_error(error)


def matching_sessions(
    hits: dict[Session, Hits], ids: dict[Path, str], *, count: bool, are_all: bool
) -> list[MatchingSession]:
    """The latest first. The index has their titles, if they `are_all` that are watched."""
    from rolloutd.index.cache import using_index  # a plain grep starts sooner without these
    from rolloutd.index.entries import Entry, entries_of
    from rolloutd.index.summary import Summary, summarise

    counts = {}
    for session, found in hits.items():
        with closing(found):
            if next(found, None):
                counts[session] = 1 + sum(1 for _ in found) if count else None

    def describe(summary_of: Callable[[Entry, float], Summary | None]) -> list[MatchingSession]:
        summaries = ((each, summary_of(entries_of(each)[0], 0)) for each in counts)
        return [
            MatchingSession(each.log.source, ids[each.log.source], own.title, own.mtime, counts[each])
            for each, own in summaries
            if own
        ]

    listed = using_index(lambda index: describe(index.summary)) if are_all else describe(summarise)
    return sorted(listed, key=lambda each: -each.mtime)
