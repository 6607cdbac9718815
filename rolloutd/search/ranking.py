"""Ranks the sessions for a query: first those that hold all of it, and then those that come close.

The query's words, less the commonest English ones, are scored by BM25. The best sessions are then read, and
gain by how much of the query their best single passage holds. A word that hardly any session has also stands
for its likely spellings.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rolloutd.catalog.sessions import distinct_ids
from rolloutd.search.entries import Summary, hash_of
from rolloutd.search.passages import Kind, Part, Passage
from rolloutd.search.query import (
    Term,
    is_unspaced,
    misspellings_of,
    root_of,
    runs_in,
    stems_of,
    telling_words,
)
from rolloutd.search.tables import ROWS_PER_PART, Index

_COUNTS = (8, *(1 << each for each in range(ROWS_PER_PART - 1)))  # A word in the title counts as 8 mentions.
_RARE = 3  # A word that fewer sessions hold may be misspelt.
_GUESSED = 0.8  # Another spelling counts for so much of the word itself.
_LOOKED_AT_CLOSELY, _PARTS_READ, _MOST_PLACES = 24, 2, 100
_PLACES_WHILE_TYPING = 25  # The next key is about to replace these results, so less of each is read.
_PASSAGE_COUNTS = 1.5
_WORTH = {Kind.TITLE: 1, Kind.PROMPT: 1, Kind.REPLY: 0.9, Kind.ERROR: 0.9, Kind.COMMAND: 0.6, Kind.FILE: 0.6}
# A close match must hold so much of the query, by the rarity of its words, and so much in one passage.
_CLOSE, _CLOSE_TOGETHER = 0.5, 0.45

Wanted = Callable[[Summary], bool]


class Match(NamedTuple):
    path: Path
    id: str
    summary: Summary
    passage: Passage | None = None  # This is the best passage, with one of the words at offset `at`.
    at: int = 0
    file: Path | None = None  # This log has the best passage: the session's own, or a subagent's.
    part: int = 0
    score: float = 0
    missing: tuple[str, ...] = ()  # These are the query's words that the session does not have as typed.
    is_the_searcher: bool = False  # It has run this very search, which is why it holds the words.

    @property
    def snippet(self) -> str:
        return self.passage.snippet(self.at) if self.passage else ""

    @property
    def line(self) -> int:
        return max(1, self.passage.line) if self.passage else 1


class Results(NamedTuple):
    matches: list[Match]  # These hold every term, and the best comes first.
    near: list[Match]
    has_more: bool


class _Word(NamedTuple):
    """One of the words of a query that tell sessions apart, with what the index says of it."""

    text: str
    pattern: re.Pattern[str]  # This finds it, or its other spellings, in a text in lower case.
    rarity: float
    parts: dict[int, int]  # This has its count in each part that holds any of its spellings.
    scores: dict[int, float]  # This has BM25's factor for each session that holds any.
    as_typed: set[int]


class Searcher:
    """Answers queries from an index that does not change meanwhile, and remembers what it has looked up."""

    def __init__(self, index: Index) -> None:
        self.index = index
        rows = index.rows(
            "SELECT parts.number, log, session, length FROM parts JOIN logs ON logs.number = log"
        )
        self._owners = {part: (log, session) for part, log, session, _ in rows}
        self._lengths = defaultdict[int, float](float)
        for _, log, _, length in rows:
            self._lengths[log] += length
        self._usual_length = sum(self._lengths.values()) / max(1, len(self._lengths)) or 1
        self._sessions = len({session for _, session in self._owners.values()})
        self._counted: dict[str, dict[int, int]] = {}
        self._words: dict[tuple[str, bool], _Word] = {}
        self._parts: dict[int, Part] = {}
        self.describe = lru_cache(1000)(self._describe)

    def find(
        self, terms: list[Term], wanted: Wanted, limit: int | None, *, is_being_typed: bool = False
    ) -> Results:
        """Return the best sessions that hold every term, then those that come close, up to `limit` in all.

        With `is_being_typed`, the query's last word may be only the start of a word.
        """
        for cache in (self._counted, self._words, self._parts):
            if len(cache) > 100:
                cache.clear()
        telling = telling_words(terms)
        words = [self._word(each, is_being_typed and each == terms[-1].runs[-1]) for each in telling]
        scores, held = defaultdict[int, float](float), defaultdict[int, float](float)
        whole = sum(each.rarity for each in words)
        for word in words:
            for session, score in word.scores.items():
                scores[session] += word.rarity * score
                held[session] += word.rarity / whole
        complete = set(scores)
        for asked in dict.fromkeys(each for term in terms for each in term.words):
            complete &= self._holders(self._counts(asked)) if complete else set()
        ranked = sorted(scores, key=lambda session: (-scores[session], session))
        query = _Query(self, terms, words, scores, wanted)
        query.most_places = _PLACES_WHILE_TYPING if is_being_typed else _MOST_PLACES
        matches = _best(query.matches(each for each in ranked if each in complete), limit)
        if limit and len(matches) > limit:
            return Results(matches[:limit], [], True)
        close = (each for each in ranked if each not in query.matched and held[each] >= _CLOSE)
        near = sorted(query.near(islice(close, 10 * _LOOKED_AT_CLOSELY)), key=_rank)
        return Results(matches, near[: limit and limit - len(matches)], False)

    def _counts(self, asked: str) -> dict[int, int]:
        """Return roughly how often the FTS5 query `asked` matches in each block of indexed text.

        The result is keyed by the number of the block's `Part`.
        """
        if asked not in self._counted:
            counts = self._counted[asked] = {}
            for (row,) in self.index.rows("SELECT rowid FROM words WHERE words MATCH ?", asked):
                if (part := row // ROWS_PER_PART) in self._owners:
                    counts[part] = counts.get(part, 0) + _COUNTS[row % ROWS_PER_PART]
        return self._counted[asked]

    def _holders(self, parts: dict[int, int]) -> set[int]:
        return {self._owners[each][1] for each in parts}

    def _word(self, text: str, may_go_on: bool) -> _Word:
        if (text, may_go_on) in self._words:
            return self._words[text, may_go_on]
        parts = self._counts(f'"{text}"*' if len(text) == 1 and is_unspaced(text) else f'"{text}"')
        as_typed, roots, scores = self._holders(parts), [root_of(text)], self._scores(parts, 1)
        if (len(as_typed) < _RARE or may_go_on) and len(text) >= 4 - may_go_on and not is_unspaced(text):
            others = self._other_spellings(text) if len(as_typed) < _RARE else []
            guessed = self._counts(
                " OR ".join(
                    [f'"{roots[0] if len(roots[0]) > 5 else text}"*', *(f'"{each}"' for each in others)]
                )
            )
            # The word as typed stays the rarer one, so a session that has it is not outranked by the guesses.
            scores = self._scores(guessed, _GUESSED if not may_go_on else 1) | scores
            parts, roots = guessed | parts, [*roots, *map(root_of, others)]
        rarity = math.log(1 + (self._sessions - len(scores) + 0.5) / (len(scores) + 0.5))
        pattern = re.compile("|".join(map(_with_any_dot, roots)))
        return self._words.setdefault(
            (text, may_go_on), _Word(text, pattern, rarity, parts, scores, as_typed)
        )

    def _other_spellings(self, word: str) -> list[str]:
        """Return the commonest words in the index that are one slip of the fingers from this one."""
        if not (word.isascii() and word.isalpha() and 5 <= len(word) <= 20):
            return []
        guesses = sorted(misspellings_of(word))
        stems = dict(zip(stems_of(guesses), guesses, strict=True))
        self.index.rows(
            "CREATE VIRTUAL TABLE IF NOT EXISTS temp.vocabulary USING fts5vocab(main, words, row)"
        )
        query = "SELECT term FROM vocabulary WHERE term IN (SELECT value FROM json_each(?))"
        return [
            stems[term]
            for (term,) in self.index.rows(f"{query} ORDER BY doc DESC LIMIT 2", json.dumps(list(stems)))
        ]

    def _scores(self, parts: dict[int, int], worth: float) -> dict[int, float]:
        """Return each session's BM25 factor for a word, given its count in each block of indexed text.

        A session takes the factor of its best log, multiplied by `worth`. BM25 has its usual constants.
        """
        counts, scores = defaultdict[tuple[int, int], int](int), dict[int, float]()
        for part, count in parts.items():
            counts[self._owners[part]] += count
        for (log, session), count in counts.items():
            score = worth * count * 2.2 / (count + 0.3 + 0.9 * self._lengths[log] / self._usual_length)
            if score > scores.get(session, 0):
                scores[session] = score
        return scores

    def part(self, number: int) -> Part:
        if number not in self._parts:
            if len(self._parts) > 100:
                self._parts.clear()
            self._parts[number] = self.index.part(number)
        return self._parts[number]

    def parts_with_all(self, parts: list[int], asked: list[str]) -> list[int]:
        return [part for part in parts if all(part in self._counts(each) for each in asked)]

    def _describe(self, session: int) -> tuple[Match, dict[int, Path], list[str]] | None:
        """Return what the index knows of a session, or None if it has no such session.

        That is a match with no passage, the path of the log that each part is from, and the commands by which
        the session ran rolloutd's own search.
        """
        query = "SELECT number, path, id, standing, summary, searches FROM logs WHERE session = ?"
        if not (rows := self.index.rows(query, session)):
            return None
        highest = max(row[3] for row in rows)
        standing = ((Summary.decode(row[4]), row[1], row[2]) for row in rows if row[3] == highest)
        summary, path, name = min(standing, key=lambda each: (-each[0].mtime, each[1]))
        source = Path(os.fsdecode(path))
        files = {part: Path(os.fsdecode(row[1])) for row in rows for part in self.index.parts_of(row[0])}
        searches = [command for row in rows for command in json.loads(row[5] or "[]")]
        return Match(source, self._distinct_id(source, name or path), summary), files, searches

    def _distinct_id(self, source: Path, name: bytes) -> str:
        namesakes = self.index.rows("SELECT session, path FROM logs WHERE id = ? AND standing > 1", name)
        paths = [Path(os.fsdecode(path)) for _, path in namesakes] if len(dict(namesakes)) > 1 else []
        return distinct_ids(dict.fromkeys([source, *paths], os.fsdecode(name)))[source]

    def recent(self, wanted: Wanted) -> list[Match]:
        """Return every wanted session in which the user asked something, the latest first."""
        query = "SELECT path, id, summary, max(standing) FROM logs WHERE standing > 1 GROUP BY session"
        found = ((path, name, Summary.decode(summary)) for path, name, summary, _ in self.index.rows(query))
        listed = (
            Match(Path(os.fsdecode(path)), os.fsdecode(name), summary)
            for path, name, summary in found
            if summary.has_conversation and wanted(summary)
        )
        return sorted(listed, key=lambda each: -each.summary.mtime)

    def passages_near(self, match: Match, count: int) -> list[Passage]:
        """Return a match's passage and the turns after it, or a session's last turns if it has no passage."""
        if match.part:
            passages = self.part(match.part).passages
            start = next((at for at, each in enumerate(passages) if each.line == match.line), 0)
            return [each for each in passages[start:] if each.line == match.line or each.kind in _SPOKEN][
                :count
            ]
        logs = self.index.rows("SELECT number FROM logs WHERE place = ?", hash_of(str(match.path)))
        last = [part for (log,) in logs for part in self.index.parts_of(log)][-1:]
        return [each for part in last for each in self.part(part).passages if each.kind in _SPOKEN][-count:]


_SPOKEN = (Kind.PROMPT, Kind.REPLY)


class _Query:
    """Reads the passages of the sessions that the words' scores have put first."""

    def __init__(
        self,
        searcher: Searcher,
        terms: list[Term],
        words: list[_Word],
        scores: dict[int, float],
        wanted: Wanted,
    ) -> None:
        self._searcher, self._terms, self._words, self._scores, self._wanted = (
            searcher,
            terms,
            words,
            scores,
            wanted,
        )
        self._whole = sum(each.rarity for each in words)
        self.matched: set[int] = set()
        self.most_places = _MOST_PLACES  # So many places of each word are looked at in one part.

    def matches(self, sessions: Iterator[int]) -> Iterator[Match]:
        """Yield a match for each of these sessions that is wanted and has the query's phrases.

        The sessions are already known to have all of the query's words.
        """
        for session in sessions:
            found = self._searcher.describe(session)
            if found and self._wanted(found[0].summary) and not self._missing_phrases(list(found[1])):
                self.matched.add(session)
                yield self._with_passage(session, *found)[0]

    def near(self, sessions: Iterator[int]) -> Iterator[Match]:
        described = ((each, found) for each in sessions if (found := self._searcher.describe(each)))
        wanted = ((each, found) for each, found in described if self._wanted(found[0].summary))
        for session, found in islice(wanted, _LOOKED_AT_CLOSELY):
            match, together = self._with_passage(session, *found)
            guesses = sum(session in each.scores and session not in each.as_typed for each in self._words)
            # Some word is one slip away from almost any other, so several guesses are no sign of a match.
            if together >= _CLOSE_TOGETHER and guesses <= max(1, len(self._words) // 3):
                missing = [each.text for each in self._words if session not in each.as_typed]
                yield match._replace(missing=tuple(missing or self._missing_phrases(list(found[1]))))

    def _missing_phrases(self, parts: list[int]) -> list[str]:
        def has(term: Term) -> bool:
            likely = self._searcher.parts_with_all(parts, term.words)
            return any(term.pattern.search(self._searcher.part(each).lowered) for each in likely)

        return [" ".join(each.runs) for each in self._terms if each.is_phrase and not has(each)]

    def _with_passage(
        self, session: int, match: Match, files: dict[int, Path], searches: list[str]
    ) -> tuple[Match, float]:
        """Add to a matching session its final score, and the passage that best fits the query.

        Return that match, with the largest share of the query that any one of its passages holds.
        """
        likely = sorted(
            files, key=lambda part: -sum(each.rarity for each in self._words if part in each.parts)
        )
        found = [each for part in likely[:_PARTS_READ] for each in self._passages_in(part)]
        asked = {run for term in self._terms for run in term.runs}
        match = match._replace(is_the_searcher=any(asked <= set(runs_in(each)) for each in searches))
        if not found:
            return match._replace(score=self._scores[session], file=match.path), 0
        score = self._scores[session] + _PASSAGE_COUNTS * max(each.worth for each in found)
        # The title is on the row already, so any other passage is shown before it.
        best = max(found, key=lambda each: (each.passage.kind != Kind.TITLE, each.worth))
        match = match._replace(
            passage=best.passage, at=best.at, file=files[best.part], part=best.part, score=score
        )
        return match, max(each.rarity for each in found) / self._whole

    def _passages_in(self, number: int) -> Iterator["_Hit"]:
        part, hits = self._searcher.part(number), defaultdict[int, dict[int, int]](dict)
        text = part.lowered
        for index, word in enumerate(self._words):
            at = line = counted = 0
            for _ in range(self.most_places if number in word.parts else 0):
                if not (found := word.pattern.search(text, at)):
                    break
                start, at = found.span()
                if (
                    start
                    and text[start - 1].isascii()
                    and text[start - 1].isalnum()
                    and text[start].isascii()
                ):
                    continue  # It is the end of another word.
                line, counted = line + text.count("\n", counted, start), start
                hits[line][index] = start - text.rfind("\n", 0, start) - 1
                at = text.find("\n", start) % (len(text) + 1)
        for line, places in hits.items():
            passage, rarity = part.passages[line], sum(self._words[each].rarity for each in places)
            rarest = max(places, key=lambda each: self._words[each].rarity)
            # A very long passage holds many words by chance.
            worth = rarity * _WORTH[passage.kind] / (1 + len(passage.text) / 10_000)
            yield _Hit(passage, number, places[rarest], rarity, worth)


class _Hit(NamedTuple):
    passage: Passage
    part: int
    at: int  # This is where the rarest of its words stands in the passage.
    rarity: float
    worth: float


def _rank(match: Match) -> tuple[bool, float]:
    return match.is_the_searcher, -match.score


def _best(matches: Iterator[Match], limit: int | None) -> list[Match]:
    """Return the best matches, with one beyond `limit` if there is one, to show that there are more.

    Only the first matches are ranked again by their final scores. Those that ran this very search go last.
    """
    found = sorted(islice(matches, _LOOKED_AT_CLOSELY), key=_rank)
    found += islice(matches, limit and max(0, limit + 1 - len(found)))
    return sorted(found, key=lambda each: each.is_the_searcher)


def _with_any_dot(root: str) -> str:
    """Return a pattern for a word's root that allows a dot before its last letters: nextjs is Next.js too."""
    dot = max(3, len(root) - 2)
    return rf"{re.escape(root[:dot])}\.?{re.escape(root[dot:])}" if root[dot:] else re.escape(root)
