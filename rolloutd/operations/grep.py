"""Searches all the files of sessions. Read-only."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rolloutd.errors import RolloutdError, about
from rolloutd.history.log import Log
from rolloutd.history.search import Hit, Pattern, search
from rolloutd.sessions.session import Session


class MatchingSession(NamedTuple):
    path: Path
    id: str
    title: str
    mtime: float
    matches: int | None  # None where they were not counted


def hits_in(
    session: Session, pattern: Pattern, on_error: Callable[[Exception], None]
) -> Iterator[tuple[Log, Hit]]:
    """Each distinct match once. A file that cannot be read does not hide the others."""
    seen: set[int] = set()
    for log in session.logs:
        try:
            with about(log.source), log.history() as history:
                yield from ((log, hit) for hit in search(history, pattern, seen))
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
