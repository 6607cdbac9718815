"""Cuts text into the words that the index knows, and parses what the user is searching for."""

import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from itertools import pairwise, takewhile
from string import ascii_lowercase
from typing import NamedTuple

from rolloutd.errors import UsageError

# These are the scripts of Chinese, Japanese and Korean, in which no space ends a word. The index takes each
# pair of their characters for one word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_LONGEST_WORD = 64
_ASCII_WORDS = bytes(each if each > 127 or chr(each).isalnum() else 32 for each in range(256)).lower()
_SHORT_ENDING, _LAST_WORD = re.compile(r"\.([A-Za-z]{2})\b"), re.compile(r"(?<![A-Za-z])[A-Za-z]+\Z")
MOST_WORDS = 64
_LONGEST_UNSPACED_WORD = 3
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about after an and any are as at be been but by can could did do does for from had has have "
        "how i if in into is it its me my of on one or our should so some that the their them then there "
        "these they this to up us was we were what when where which while who why will with would you your",
    )
)
_FILLERS = "为什么|什么|怎么|怎样|如何|的"  # why, what, how, of


def normalised(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def runs_in(text: str) -> list[str]:
    """Split a text into runs, in lower case. A run is a word, or a stretch of a script that has no spaces."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    return re.findall(f"[{UNSPACED}]+|[^\\W_{UNSPACED}]+", text.lower())


def is_unspaced(run: str) -> bool:
    return not run.isascii() and re.match(f"[{UNSPACED}]", run) is not None


def words_of(run: str) -> list[str]:
    """Return the words under which the index stores a run.

    An ordinary run is one word. In a script without spaces, every character starts a word of two characters.
    """
    return [run[at : at + 2] for at in range(len(run))] if is_unspaced(run) else [run[:_LONGEST_WORD]]


def count_words(text: str) -> Counter[str]:
    """Count how often each of the index's words occurs in a text.

    For speed, only the pieces that are not ASCII are split by a regular expression.
    """
    pieces = Counter(text.encode(errors="replace").translate(_ASCII_WORDS).decode().split(" "))
    counts = Counter(
        {each: count for each, count in pieces.items() if each.isascii() and 0 < len(each) <= _LONGEST_WORD}
    )
    for piece in pieces.keys() - counts.keys():
        counts.update([word for run in runs_in(piece) for word in words_of(run)] * pieces[piece])
    for ending in _SHORT_ENDING.finditer(text):  # Next.js is nextjs too.
        if name := _LAST_WORD.search(text, max(0, ending.start() - 20), ending.start()):
            counts[f"{name[0]}{ending[1]}".lower()] += 1
    return counts


class Term(NamedTuple):
    """A word or a phrase that a session must hold to count as a match."""

    words: list[str]  # These are in the syntax of FTS5 queries.
    pattern: re.Pattern[str]  # This finds the term in a text in lower case.
    is_phrase: bool  # If so, a log that has the words must match `pattern` too.
    runs: list[str]


def split_query(text: str) -> list[str]:
    """Cut a query that was typed as one line into what a shell would give as arguments."""
    return [quoted or word for quoted, word in re.findall(r'("[^"]*")|(\S+)', text)]


def parse_query(arguments: Sequence[str]) -> list[Term]:
    """Return a query's terms. An argument with a space in it was quoted in the shell, and is a phrase."""
    pieces: list[tuple[str, bool]] = []  # each with whether it was quoted
    for argument in map(normalised, arguments):
        parts = re.findall(r'"([^"]*)"|([^\s"]+)', argument)
        if argument.count('"') < 2:
            parts = [(argument, "") if len(argument.split()) > 1 else ("", argument)]
        for quoted, word in parts:
            pieces += [(quoted, True), *((each, False) for each in _split_unspaced(word))]
    pieces = [(text.strip().lower(), is_quoted) for text, is_quoted in pieces if runs_in(text)]
    if not pieces:
        raise UsageError("Give some words to look for. For punctuation alone, use `rolloutd grep -F`.")
    if sum(len(words_of(run)) for each, _ in pieces for run in runs_in(each)) > MOST_WORDS:
        raise UsageError(f"A search can have {MOST_WORDS} words. For a long passage, use `rolloutd grep -F`.")
    return [_term(*each) for each in dict.fromkeys(pieces)]


def _split_unspaced(word: str) -> list[str]:
    """Split an argument where its script changes, and at Chinese filler words such as "why" and "how".

    Chinese is typed without spaces, so what looks like one word may be a whole question.
    """
    parts = re.findall(f"[{UNSPACED}]+|[^{UNSPACED}]+", word)
    split = (re.split(_FILLERS, each) if len(each) > _LONGEST_UNSPACED_WORD else [each] for each in parts)
    return [each for found in split for each in found if each] or [word]


def _unspaced_words(run: str) -> Term:
    """Return the term for a stretch of unspaced script, in which it is not known where the words end.

    A session matches if it has each of the characters beside one of its neighbours in the stretch.
    """
    pairs = words_of(run)[:-1]
    inner = (f'"{one}" OR "{other}"' for one, other in pairwise(pairs[1:-1]))
    return Term(
        [f'"{pairs[0]}"', *inner, f'"{pairs[-1]}"'], re.compile("|".join([run, *pairs])), False, [run]
    )


def _term(text: str, is_quoted: bool) -> Term:
    runs = runs_in(text)
    if is_unspaced(text) and len(text) > _LONGEST_UNSPACED_WORD and not is_quoted:
        return _unspaced_words(text)
    # The last character of an unspaced run may be the first of a longer word in the log.
    words = [
        word
        for run in runs
        for word in (words_of(run)[:-1] if is_unspaced(run) and run[1:] else words_of(run))
    ]
    asked = [f'"{each}"*' if len(each) == 1 and is_unspaced(each) else f'"{each}"' for each in words]
    if len(runs) == 1 and re.search(r"[+#]", text):  # c++, f#
        return Term(asked, re.compile(rf"(?<![a-z0-9]){re.escape(text)}"), True, runs)
    if len(runs) == 1 and not is_unspaced(runs[0]):
        root, dot = root_of(runs[0]), max(3, len(runs[0]) - 2)  # nextjs is Next.js too
        return Term(asked, re.compile(rf"{root[:dot]}\.?{root[dot:]}"), False, runs)
    pattern = r"(?:[^\w\n]|_)*".join(map(re.escape, runs))
    before, after = (
        "" if is_unspaced(each) else look
        for each, look in ((runs[0], "(?<![a-z0-9])"), (runs[-1], "(?![a-z0-9])"))
    )
    return Term(asked, re.compile(before + pattern + after), len(words) > 1, runs)


def stems_of(words: Sequence[str]) -> list[str]:
    """Return each word as the index has it, with no English ending and no accents."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(
            "CREATE VIRTUAL TABLE word USING fts5(text, tokenize='porter unicode61 remove_diacritics 2')"
        )
        database.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(word, instance)")
        database.executemany("INSERT INTO word(rowid, text) VALUES (?, ?)", enumerate(words))
        stems = dict(database.execute("SELECT doc, term FROM stems"))
    return [stems.get(at, word) for at, word in enumerate(words)]


@lru_cache(256)
def root_of(word: str) -> str:
    """Return the start that a word shares with its stem, or the whole word if that is under three letters.

    Most words that the index treats as the same word have this start too.
    """
    (stem,) = stems_of([word])
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(word, stem.removesuffix("i"), strict=False))
    shared = "".join(letter for letter, _ in pairs)
    return shared if len(shared) > 2 else word


def misspellings_of(word: str) -> set[str]:
    """Return every spelling that is one slip of the fingers away from this word."""
    halves = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    return {
        *(start + end[1:] for start, end in halves),
        *(start + end[1::-1] + end[2:] for start, end in halves),
        *(
            start + letter + end[skip:]
            for start, end in halves
            for letter in ascii_lowercase
            for skip in (0, 1)
        ),
    } - {word}


def telling_words(terms: Sequence[Term]) -> list[str]:
    """Return the words of a query that tell sessions apart, which leaves out such words as "the".

    If none would be left, all are returned. Each pair of unspaced characters counts as one word.
    """
    runs = (run for term in terms for run in term.runs)
    words = [
        word
        for run in runs
        for word in (words_of(run)[:-1] if is_unspaced(run) and run[1:] else words_of(run))
    ]
    return list(dict.fromkeys([each for each in words if each not in _STOP_WORDS] or words))
