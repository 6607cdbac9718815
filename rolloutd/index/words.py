"""Cuts text into the words that the index knows. SQLite then stems them, and drops their accents."""

import re
import unicodedata
from collections import Counter

# Chinese, Japanese and Korean, in which no space ends a word. Each pair of characters counts as one.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_LONGEST_WORD = 64
_ONLY_WORDS = bytes(each if chr(each).isalnum() and each < 128 else 32 for each in range(256)).lower()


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
