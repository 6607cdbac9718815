"""Searches all the files of sessions for a pattern, and says who wrote each match and when."""

import json
import re
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents.conversation.messages import LEFT_OUT, Message
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError, about
from rolloutd.log.reading.glance import time_in
from rolloutd.log.reading.reader import History
from rolloutd.search.expressions import TooSlowError
from rolloutd.search.matches import Hit, Pattern, search, within_string

_CONTEXT = 40  # characters on each side
_LONGEST_PARSED = 256 << 10  # a longer line mostly holds a whole conversation
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_ROLE = re.compile(rb'"role": ?"(\w{1,20})"')


class Quotation(NamedTuple):
    role: str  # This and `time` are empty where the line does not give them.
    time: str
    before: str
    match: str
    after: str


class Quoter:
    """Turns the hits in one log into readable quotations. It must be given the hits in their order."""

    def __init__(self, history: History) -> None:
        self._start = 0
        self._history, self._line, self._time, self._messages = history, 0, "", list[Message]()

    def quote(self, hit: Hit) -> Quotation:
        data, at = hit.place
        if hit.line != self._line:
            self._start = data.rfind(b"\n", 0, at) + 1
            line = data[self._start : data.find(b"\n", at) + 1 or None]
            self._line, self._time = hit.line, time_in(line)
            messages = self._history.profile().read_messages([line]) if len(line) <= _LONGEST_PARSED else ()
            self._messages = [each for each in messages if each.role != LEFT_OUT]
        before, after = map(_unescaped, within_string(*hit.around))
        before, match, after = before[-_CONTEXT:], _unescaped(hit.match), after[:_CONTEXT]
        role = self._role(before + match + after, match) or self._nearest_role(data, at)
        return Quotation(role, self._time, *(re.sub(r"\s+", " ", each) for each in (before, match, after)))

    def _role(self, *texts: str) -> str:
        holders = (
            each
            for text in texts
            for each in self._messages
            if text in f"{each.text}{each.thinking}{each.tool_calls}"
        )
        return next((each.role for each in (*holders, *self._messages)), "")

    def _nearest_role(self, data: bytes, at: int) -> str:
        found = _ROLE.match(data, max(0, data.rfind(b'"role":', self._start, at)))
        return found[1].decode() if found else ""


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda each: json.loads(f'"{each[0]}"'), text).encode(errors="replace").decode()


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
        """Return the match as a quotation, with who wrote it and when.

        This is costly, so it is called only for a row that is shown.
        """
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
    """Yield each distinct match in a session once. A file that cannot be read does not hide the others."""
    seen: set[int] = set()
    for log in session.logs:
        try:
            with about(log.source), log.history() as history:
                quoter = Quoter(history)
                yield from (Found(log.source, hit, quoter) for hit in search(history, pattern, seen))
        except TooSlowError:
            raise
        except (OSError, RolloutdError) as error:
            on_error(error)


def matching_sessions(
    hits: dict[Session, Hits], ids: dict[Path, str], *, count: bool, are_all: bool
) -> list[MatchingSession]:
    """Return the sessions that have a match, the latest first.

    `are_all` says that these are all the watched sessions, in which case the index on disk gives the titles.
    """
    from rolloutd.search.entries import entries_of
    from rolloutd.search.index import using_index  # a plain grep starts sooner without these
    from rolloutd.search.tables import Index

    counts = {}
    for session, found in hits.items():
        with closing(found):
            if next(found, None):
                counts[session] = 1 + sum(1 for _ in found) if count else None

    def describe(index: Index) -> list[MatchingSession]:
        found = []
        for session, matches in counts.items():
            with closing(entries_of(session)[0]) as entry:
                own = index.summary(entry)
            if own:
                found.append(
                    MatchingSession(
                        session.log.source, ids[session.log.source], own.title, own.mtime, matches
                    )
                )
        return found

    listed = using_index(describe, cached=are_all)
    return sorted(listed, key=lambda each: -each.mtime)
