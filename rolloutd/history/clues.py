"""A clue is a piece of text that every match of a pattern holds. Where there is none, grep need not look.

It has no character that JSON escapes, so it can be sought in an archive's records before they are decoded.
"""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import re2  # type: ignore[import-untyped]

_UNESCAPED = re.compile(rb'[^"\\\x00-\x1f]+')
_IN_ANY_ENCODING = re.compile(r"[ !#-%\'-;=?-\[\]-~]+")  # printable ASCII but for " & < > and the backslash
_SHORTEST = 2  # a shorter one is found everywhere
# Python takes these for other cases of ASCII's letters.
_OTHER_CASES = {"i": "\u0130\u0131", "s": "\u017f", "k": "\u212a"}


class Clue:
    def __init__(self, alternatives: Iterable[bytes], ignore_case: bool) -> None:
        """They are in RE2's syntax, which reads many times faster than Python's own."""
        options = re2.Options()
        options.encoding, options.case_sensitive = re2.Options.Encoding.LATIN1, not ignore_case
        self._compiled = re2.compile(b"|".join(sorted(set(alternatives))), options)

    def find(self, data: bytes, start: int = 0, stop: int | None = None) -> int:
        found = self._compiled.search(data, start, stop)
        return int(found.start()) if found else -1


def _quoted(text: bytes) -> bytes:
    return b"".join(b"\\x%02x" % each for each in text[:32])


def clue_to_text(text: str, encodings: list[bytes], ignore_case: bool) -> Clue | None:
    if ignore_case:  # each character may then be in an encoding of its own
        runs = [max(_IN_ANY_ENCODING.findall(text), key=len, default="").encode()]
    else:
        runs = [max(_UNESCAPED.findall(each), key=len, default=b"") for each in encodings]
    return Clue(map(_quoted, runs), ignore_case) if min(map(len, runs)) >= _SHORTEST else None


def clue_to_expression(expression: re.Pattern[str]) -> Clue | None:
    """It takes Python's own parser to know what Python means by a pattern."""
    ignore_case = bool(expression.flags & re.IGNORECASE)
    needed = _needed(import_module("re._parser").parse(expression.pattern, expression.flags), ignore_case)
    if not needed or min(map(len, needed)) < _SHORTEST or len(needed) > 100:
        return None

    def encoded(letter: str) -> bytes:
        forms = letter + (_OTHER_CASES.get(letter.lower(), "") if ignore_case else "")
        return b"(?:%b)" % b"|".join(_quoted(each.encode()) for each in forms)

    return Clue((b"".join(map(encoded, each[:32])) for each in needed), ignore_case)


def _needed(parsed: Any, ignore_case: bool) -> list[str]:
    """Every match holds one of these. Empty where nothing can be said."""
    choices, run = list[list[str]](), ""
    for operation, value in parsed:
        if operation.name == "LITERAL" and _is_plain(chr(value), ignore_case):
            run += chr(value)
            continue
        choices.append([run])
        run = ""
        if operation.name == "SUBPATTERN" and not value[1] and not value[2]:  # with no flags of its own
            choices.append(_needed(value[3], ignore_case))
        elif operation.name in ("MAX_REPEAT", "MIN_REPEAT") and value[0]:
            choices.append(_needed(value[2], ignore_case))
        elif operation.name == "BRANCH" and all(
            branches := [_needed(each, ignore_case) for each in value[1]]
        ):
            choices.append([each for branch in branches for each in branch])
    best = max([*choices, [run]], key=lambda each: min(map(len, each), default=0))
    return best if all(best) else []


def _is_plain(letter: str, ignore_case: bool) -> bool:
    """U+FFFD stands for any bytes that are not UTF-8."""
    return letter.isprintable() and letter not in '"\\\ufffd' and (letter.isascii() or not ignore_case)
