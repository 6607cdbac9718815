"""Cuts text into the words that the index knows, and parses what the user is searching for."""

import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise, takewhile
from typing import NamedTuple

from rolloutd.errors import UsageError

# Chinese, Japanese and Korean, in which no space ends a word. Each pair of characters counts as one.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_LONGEST_WORD = 64
_ONLY_WORDS = bytes(each if chr(each).isalnum() and each < 128 else 32 for each in range(256)).lower()
MOST_WORDS = 64
_LONGEST_UNSPACED_WORD = 3
_FILLERS = "为什么|什么|怎么|怎样|如何|的"  # why, what, how, of


def normalised(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def runs_in(text: str) -> list[str]:
    """Its words, and its stretches of unspaced script, in lower case."""
    if text.isascii():
        return text.encode().translate(_ONLY_WORDS).decode().split()
    return re.findall(f"[{UNSPACED}]+|[^\\W_{UNSPACED}]+", text.lower())


def is_unspaced(run: str) -> bool:
    return not run.isascii() and re.match(f"[{UNSPACED}]", run) is not None


def words_of(run: str) -> list[str]:
    """The last character of an unspaced run stands alone too, so that every character starts a word."""
    return [run[at : at + 2] for at in range(len(run))] if is_unspaced(run) else [run[:_LONGEST_WORD]]


def count_words(text: str) -> Counter[str]:
    counts = Counter[str]()
    for paragraph in (text,) if text.isascii() else text.split("\n"):
        counts.update(runs_in(paragraph))
    for ending in re.finditer(r"\.([A-Za-z]{2})\b", text):  # Next.js is nextjs too
        if name := re.search(r"[A-Za-z]+\Z", text[max(0, ending.start() - 20) : ending.start()]):
            counts[f"{name[0]}{ending[1]}".lower()] += 1
    if text.isascii() and max(map(len, counts), default=0) <= _LONGEST_WORD:
        return counts
    for run in [each for each in counts if len(each) > _LONGEST_WORD or not each.isascii()]:
        count = counts.pop(run)
        for word in words_of(run):
            counts[word] += count
    return counts


class Term(NamedTuple):
    words: list[str]  # as FTS5 is asked for them
    pattern: re.Pattern[str]  # finds it in a text in lower case
    is_phrase: bool  # so a log that has its words must match `pattern` too
    runs: list[str]


def parse_query(arguments: Sequence[str]) -> list[Term]:
    """An argument with a space in it was quoted in the shell, and is a phrase."""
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
    """Chinese is typed without spaces, so what looks like one word may be several, or a whole question."""
    parts = re.findall(f"[{UNSPACED}]+|[^{UNSPACED}]+", word)
    split = (re.split(_FILLERS, each) if len(each) > _LONGEST_UNSPACED_WORD else [each] for each in parts)
    return [each for found in split for each in found if each] or [word]


def _unspaced_words(run: str) -> Term:
    """Where its words end is not known, so each character must stand beside one of its two neighbours."""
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
        root, dot = _root_of(runs[0]), max(3, len(runs[0]) - 2)  # nextjs is Next.js too
        return Term(asked, re.compile(rf"{root[:dot]}\.?{root[dot:]}"), False, runs)
    pattern = r"(?:[^\w\n]|_)*".join(map(re.escape, runs))
    before, after = (
        "" if is_unspaced(each) else look
        for each, look in ((runs[0], "(?<![a-z0-9])"), (runs[-1], "(?![a-z0-9])"))
    )
    return Term(asked, re.compile(before + pattern + after), len(words) > 1, runs)


def _root_of(word: str) -> str:
    """The start that it shares with its stem, and so with most of the words that the index takes for it."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE word USING fts5(text, tokenize='porter unicode61')")
        database.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(word, row)")
        database.execute("INSERT INTO word VALUES (?)", [word])
        stem: str = next(database.execute("SELECT term FROM stems"), [word])[0]
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(word, stem.removesuffix("i"), strict=False))
    shared = "".join(letter for letter, _ in pairs)
    return shared if len(shared) > 2 else word
