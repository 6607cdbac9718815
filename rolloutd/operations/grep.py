"""Searches all the files of sessions. Read-only."""

from collections.abc import Callable, Iterator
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


def hits_in(session: Session, pattern: Pattern, on_error: Callable[[Exception], None]) -> Iterator[Found]:
    """Each distinct match once. A file that cannot be read does not hide the others."""
    seen: set[int] = set()
    for log in session.logs:
        try:
            with about(log.source), log.history() as history:
                quoter = Quoter(history.profile())
                yield from (Found(log.source, hit, quoter) for hit in search(history, pattern, seen))
        except (OSError, RolloutdError) as error:
            on_error(error)


def summed_up(session: Session, name: str, hits: Iterator[object], *, count: bool) -> list[MatchingSession]:
    """This session, or none."""
    if next(hits, None) is None:
        return []
    matches, facts = 1 + sum(1 for _ in hits) if count else None, session.log.facts()
    return [
        MatchingSession(
            session.log.source, name, session.title(), facts.last_written if facts else 0, matches
        )
    ]
