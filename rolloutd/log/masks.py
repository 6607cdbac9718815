"""Recognises a mask, which is the text that redaction writes over a secret."""

import re

from rolloutd.archive.patching import Patch, patched

WORD, FILLER = b"REDACTED", b"*"
SHORTEST = 8  # characters of a secret

# What `Redactor` writes: its word and then stars, among escaped stars and the quotes and escapes that it
# leaves. A short secret with many escapes has no room for all of the word. A second word is another secret's.
_ESCAPED_STAR = rb"\\+u002a"
_KEPT = rb'["\t]|\\+(?:u00[02][0-9a-fA-F]|[/bfnrt])?'
_MASK = re.compile(rb"(?:R|%b)(?:(?!%b)[%b*]|%b){6,}" % (_ESCAPED_STAR, WORD, WORD, _KEPT))
_KEPT_AT_THE_END = re.compile(rb'(?:["\t]|\\+[/bfnrt]?)+\Z')
_TOKEN = re.compile(rb"%b|(.)" % _KEPT)


def _shortest_mask(candidate: bytes) -> int:
    """Return the size of the start of `candidate` that would mask the shortest secret allowed.

    Return 0 for text that only looks like a mask, because it is too short or does not spell `WORD`.
    """
    letters = characters = 0
    for token in _TOKEN.finditer(candidate):
        if token[1] and token[1] != WORD[letters : letters + 1]:
            return 0
        letters, characters = letters + bool(token[1]), characters + 1
        if characters == SHORTEST:
            return token.end()
    return 0


def masks_in(line: bytes) -> list[Patch]:
    """Return the masks that redaction has left in a line, each with its offset.

    A mask may come out too long, by including letters and stars that merely follow it.
    """
    found = (each for each in _MASK.finditer(line) if _shortest_mask(each[0]))
    return [Patch(each.start(), _KEPT_AT_THE_END.sub(b"", each[0])) for each in found]


def starts_with(line: bytes, start: bytes) -> bool:
    """Return whether `line` starts with `start`, allowing for redaction.

    If `start` is cut off within a secret, then that secret was redacted in `line` alone. This still counts as
    a match.
    """
    return line.startswith((start, start if start.endswith(b"\n") else patched(start, masks_in(line))))
