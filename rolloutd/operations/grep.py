"""Which sessions match a pattern. Read-only."""

from pathlib import Path
from typing import NamedTuple

from rolloutd.history.reader import History
from rolloutd.history.search import Pattern, search
from rolloutd.history.title import title_of
from rolloutd.planning.inventory import facts_of


class MatchingSession(NamedTuple):
    path: Path
    id: str
    title: str
    mtime: float
    matches: int | None  # None where they were not counted


def matching(history: History, name: str, pattern: Pattern, *, count: bool) -> list[MatchingSession]:
    """This session, or none."""
    hits = search(history, pattern)
    if next(hits, None) is None:
        return []
    matches = 1 + sum(1 for _ in hits) if count else None
    facts = facts_of(history.view)
    return [MatchingSession(facts.path, name, title_of(history), facts.last_written, matches)]
