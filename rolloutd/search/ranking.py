"""Finds the sessions that hold every term, best first."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rolloutd.catalog.sessions import distinct_ids
from rolloutd.search.entries import Summary
from rolloutd.search.query import Term, runs_in
from rolloutd.search.tables import ROWS_PER_LOG, Index

_TITLE_COUNTS_AS = 8  # mentions
_LOOKED_AT_CLOSELY = 30  # so many of the best are ranked again, by how near their words stand to each other
_MOST_PLACES = 50  # of one term in one log
_SNIPPET_BEFORE, _SNIPPET = 30, 200
# BM25's term for one word, with its usual constants, in the best of each session's logs.
_SCORES = f"""
WITH counts AS MATERIALIZED (
    SELECT rowid / {ROWS_PER_LOG} AS log, total(
        CASE rowid % {ROWS_PER_LOG} WHEN 0 THEN {_TITLE_COUNTS_AS} ELSE (1 << rowid % {ROWS_PER_LOG}) / 2 END
    ) AS count FROM words WHERE words MATCH ?1 GROUP BY 1
)
SELECT session, max(count * 2.2 / (count + 0.3 + 0.9 * length / ?2))
FROM counts CROSS JOIN logs ON number = log GROUP BY session
"""


class Match(NamedTuple):
    path: Path
    id: str
    summary: Summary
    snippet: str
    score: float
    is_the_searcher: bool  # it has run this very search, which is why it holds the words


def find(
    index: Index, terms: list[Term], wanted: Callable[[Summary], bool], limit: int | None
) -> tuple[list[Match], bool]:
    """Also whether there are more."""
    scores = _scores(index, list(dict.fromkeys(word for term in terms for word in term.words)))
    ranked = sorted(scores.items(), key=lambda each: (-each[1], each[0]))
    matches = filter(None, (_examine(index, session, score, terms, wanted) for session, score in ranked))
    found = sorted(islice(matches, _LOOKED_AT_CLOSELY), key=lambda each: -each.score)
    found += islice(matches, limit and max(0, limit + 1 - len(found)))
    found.sort(key=lambda each: each.is_the_searcher)
    return found[:limit], len(found) > (limit or len(found))


def _scores(index: Index, words: list[str]) -> dict[bytes, float]:
    """Of the sessions that hold every word."""
    ((logs, usual_length),) = index.rows("SELECT count(length), avg(length) FROM logs")
    found = [dict(index.rows(_SCORES, word, usual_length)) for word in words]
    rarities = [math.log(1 + (logs - len(each) + 0.5) / (len(each) + 0.5)) for each in found]
    scores = dict.fromkeys(set(found[0]).intersection(*found), 0.0)
    for rarity, each in zip(rarities, found, strict=True):
        scores = {session: score + rarity * each[session] for session, score in scores.items()}
    return scores


def _examine(
    index: Index, session: bytes, score: float, terms: list[Term], wanted: Callable[[Summary], bool]
) -> Match | None:
    rows = index.rows(
        "SELECT number, path, id, standing, summary, searches "
        "FROM logs LEFT JOIN texts ON log = number WHERE session = ?",
        session,
    )
    rows.sort(key=lambda row: (-row[3], -Summary(*json.loads(row[4])).mtime, row[1]))
    (_, path, name, _, cached, _), texts = rows[0], (index.text_of(row[0]) for row in rows)
    if not wanted(summary := Summary(*json.loads(cached))):
        return None
    text = "\n".join(texts)
    lowered = text.lower() if len(text.lower()) == len(text) else "".join(each.lower()[0] for each in text)
    places = [
        [match.start() for match in islice(term.pattern.finditer(lowered), _MOST_PLACES)] for term in terms
    ]
    if any(term.is_phrase and not found for term, found in zip(terms, places, strict=True)):
        return None
    together, at = _closest(text, places)
    asked = {run for term in terms for run in term.runs}
    searches = (command for row in rows for command in json.loads(row[5] or "[]"))
    source = Path(os.fsdecode(path))
    return Match(
        source,
        _distinct_id(index, source, name),
        summary,
        _snippet(text, at),
        score * (1 + together / len(terms)),
        any(asked <= set(runs_in(each)) for each in searches),
    )


def _closest(text: str, places: list[list[int]]) -> tuple[int, int]:
    """How many of the terms one message has at most, and where the first of them stands in it."""
    by_line: dict[int, dict[int, int]] = defaultdict(dict)
    for term, found in enumerate(places):
        for at in found:
            by_line[text.rfind("\n", 0, at)].setdefault(term, at)
    # The title is on the row already, so a message that is as good goes before it.
    best = max(by_line, key=lambda start: (len(by_line[start]), start >= 0, -start), default=None)
    return (0, text.find("\n") + 1) if best is None else (len(by_line[best]), min(by_line[best].values()))


def _snippet(text: str, at: int) -> str:
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) % (len(text) + 1)
    if is_cut := at - start > _SNIPPET_BEFORE:
        start = text.find(" ", at - _SNIPPET_BEFORE, at) + 1 or at - _SNIPPET_BEFORE // 2
    shown = " ".join(text[start : min(end, start + _SNIPPET)].split())
    return f"{'…' if is_cut else ''}{shown}{'…' if end > start + _SNIPPET else ''}"


def _distinct_id(index: Index, source: Path, name: bytes) -> str:
    namesakes = index.rows("SELECT session, path FROM logs WHERE id = ? AND standing > 1", name)
    paths = [Path(os.fsdecode(path)) for _, path in namesakes] if len(dict(namesakes)) > 1 else []
    return distinct_ids(dict.fromkeys([source, *paths], os.fsdecode(name)))[source]
