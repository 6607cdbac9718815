"""Finds each distinct match of a pattern in a log's full content once.

Two matches are the same if they read the same, with their context, inside their JSON string. An archive
stores a line as a delta: new text, and copies of earlier text. For a fixed string, what is copied was
searched when it first appeared, so only the bytes around the new text and the seams between the copies are
searched again.
"""

import json
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

import re2  # type: ignore[import-untyped]

from rolloutd.archive.diff import count_newlines
from rolloutd.archive.record import Record
from rolloutd.errors import UsageError
from rolloutd.log.reading.reader import History
from rolloutd.search.expressions import Expression, escaped, unescaped

_UNESCAPED = re.compile(rb'[^"\\\x00-\x1f]+')
_IN_ANY_ENCODING = re.compile(r"[ !#-%\'-;=?-\[\]-~]+")  # printable ASCII but for " & < > and the backslash
_SHORTEST = 2  # A shorter clue would be found everywhere.
# Python takes these for other cases of ASCII's letters.
_OTHER_CASES = {"i": "\u0130\u0131", "s": "\u017f", "k": "\u212a"}
_CONTEXT = 40  # characters on each side
_CONTEXT_BYTES = 4 * _CONTEXT + 4
_LONGEST_BATCH = 32 << 20
_STRETCH = 1024  # So many bytes after a clue are searched in one go.
_OVERLAP = 64 << 10
_BOUNDARY = re.compile(r'\\.|["\r\n]', re.DOTALL)


class Clue:
    """A piece of text that every match of a pattern holds, so that grep can skip whatever lacks it.

    It has no character that JSON must escape, so it can be sought in records before they are decoded.
    """

    def __init__(self, alternatives: Iterable[bytes], ignore_case: bool) -> None:
        """Compile a quick prefilter that matches wherever any of the alternatives does.

        They are in the syntax of RE2, which searches many times faster than Python's own engine.
        """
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
    """Return a prefilter of literal text that every match of a regex holds, or None if none would serve.

    The expression is taken apart by Python's own parser.
    """
    ignore_case = bool(expression.flags & re.IGNORECASE)
    needed = _needed(import_module("re._parser").parse(expression.pattern, expression.flags), ignore_case)
    if not needed or min(map(len, needed)) < _SHORTEST or len(needed) > 100:
        return None

    def encoded(letter: str) -> bytes:
        forms = letter + (_OTHER_CASES.get(letter.lower(), "") if ignore_case else "")
        spellings = {each for form in forms for each in _encodings(form)}
        if not letter.isascii():
            spellings |= {each.upper().replace(b"\\U", b"\\u") for each in spellings if b"\\u" in each}
        return b"(?:%b)" % b"|".join(map(_quoted, sorted(spellings)))

    return Clue((b"".join(map(encoded, each[:32])) for each in needed), ignore_case)


def _needed(parsed: Any, ignore_case: bool) -> list[str]:
    """Return texts of which every match of a parsed expression holds at least one.

    The list is empty if no such texts are known.
    """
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
    """Return whether this character may be part of the literal text by which grep prefilters a log.

    U+FFFD is ruled out because it stands for any bytes that are not UTF-8.
    """
    return letter.isprintable() and letter not in '"\\\ufffd' and (letter.isascii() or not ignore_case)


class Hit(NamedTuple):
    line: int
    before: str
    match: str
    after: str
    around: tuple[str, str]  # more of what stands before and after it
    place: tuple[bytes, int]  # These are the lines that were searched, and an offset within the hit's line.


class _Batch(NamedTuple):
    line: int
    data: bytes  # whole lines, where they are not too long
    record: Record | None


class Pattern:
    def __init__(self, pattern: str, *, fixed: bool = False, ignore_case: bool = False) -> None:
        if not pattern:
            raise UsageError("The pattern is empty. Give some text to look for.")
        self._encodings: list[bytes] = []
        self._bytes: re.Pattern[bytes] | None = None
        self._expression: Expression | None = None
        self.clue: Clue | None
        if not fixed and re.search(r"[\\.^$*+?{}\[\]|()]", pattern):
            self._expression = Expression(pattern, ignore_case=ignore_case)
            self.clue = clue_to_expression(self._expression.compiled)
            return
        self._encodings = _encodings(pattern)
        self.clue = clue_to_text(pattern, self._encodings, ignore_case)
        if ignore_case:
            self._bytes = re.compile(b"".join(map(_any_case, pattern)), re.IGNORECASE)

    def hits(self, batch: _Batch) -> Iterator[Hit]:
        data, number, counted = batch.data, batch.line, 0
        found = self._matches(data, self._expression) if self._expression else self._occurrences(batch)
        for at, before, match, after in found:
            if not (batch.record and batch.record.lines == 1):
                number, counted = number + data.count(b"\n", counted, at), at
            context = within_string(before[-_CONTEXT:], after[:_CONTEXT])
            yield Hit(number, context[0], match, context[1], (before, after), (data, at))

    def _matches(self, data: bytes, expression: Expression) -> Iterator[tuple[int, str, str, str]]:
        """Yield each match of the expression as (offset, text before, match, text after).

        The texts are escaped as in JSON. The offset lies in the match's line, but may not be exact.
        """
        end = 0
        while end < len(data) and (at := self.clue.find(data, end) if self.clue else end) >= 0:
            begin = data.rfind(b"\n", 0, at) + 1
            end = (data.find(b"\n", at) + 1 if self.clue else 0) or len(data)
            text, line = unescaped(data[begin:end]), 0
            for start, stop in expression.spans_in(text):
                while (newline := text.find(b"\n", line, start)) >= 0:
                    line, begin = newline + 1, data.find(b"\n", begin) + 1
                edges = (max(line, start - _CONTEXT_BYTES), start, stop, stop + _CONTEXT_BYTES)
                before, match, after = (escaped(text[a:b]) for a, b in pairwise(edges))
                yield begin + start - line, before, match, after

    def _occurrences(self, batch: _Batch) -> Iterator[tuple[int, str, str, str]]:
        for start, stop in sorted(set(self._spans(batch))):
            edges = (max(0, start - _CONTEXT_BYTES), start, stop, stop + _CONTEXT_BYTES)
            before, found, after = (batch.data[a:b].decode(errors="replace") for a, b in pairwise(edges))
            yield start, before, found, after

    def _worth_a_look(self, batch: _Batch) -> Iterator[tuple[int, int]]:
        """Yield the ranges of a batch of lines that need searching, within text that is no earlier copy.

        Each includes the margins that a match and its context may reach into.
        """
        margin = 3 * max(map(len, self._encodings)) + _CONTEXT_BYTES
        for start, stop in _new_parts(batch):
            start, stop = max(0, start - margin), min(stop + margin, len(batch.data))
            if not self.clue or stop - start < _STRETCH:
                yield start, stop
                continue
            at = start - _STRETCH
            while at + _STRETCH < stop and (at := self.clue.find(batch.data, at + _STRETCH, stop)) >= 0:
                yield max(start, at - margin), min(stop, at + _STRETCH + margin)

    def _spans(self, batch: _Batch) -> Iterator[tuple[int, int]]:
        data = batch.data
        for start, stop in self._worth_a_look(batch):
            if self._bytes:
                while match := self._bytes.search(data, start, stop):
                    yield match.span()
                    start = match.start() + 1
                continue
            for encoding in self._encodings:
                at = start - 1
                while (at := data.find(encoding, at + 1, stop)) >= 0:
                    yield at, at + len(encoding)


def _encodings(text: str) -> list[bytes]:
    """Return each form that a text may have in a log.

    It may stand as it is, be escaped as JavaScript, Python or Go would write it in JSON, or be escaped twice.
    """
    once = json.dumps(text, ensure_ascii=False)[1:-1]
    html_safe = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", once)
    spellings = (once, json.dumps(text)[1:-1], html_safe)
    forms = dict.fromkeys(
        [text, *spellings, *(json.dumps(each, ensure_ascii=False)[1:-1] for each in spellings)]
    )
    return [form.encode(errors="surrogateescape") for form in forms]


def _any_case(character: str) -> bytes:
    cases = {character} if character.isascii() else {character, character.lower(), character.upper()}
    encoded = sorted((each for case in cases for each in _encodings(case)), key=len, reverse=True)
    return re.escape(encoded[0]) if len(encoded) == 1 else b"(?:%b)" % b"|".join(map(re.escape, encoded))


def _new_parts(batch: _Batch) -> Iterator[tuple[int, int]]:
    """Yield the ranges of a batch of lines that the archive stores as new text, between copied text.

    Empty ranges are included, since a match may span the seam between two copies.
    """
    at = 0
    copies = batch.record.copies if batch.record else []
    for copy in copies:
        yield at, copy.at
        at = copy.at + copy.length
    yield at, len(batch.data)


def within_string(before: str, after: str) -> tuple[str, str]:
    """Return the text before and after a match, cut off at the ends of the JSON string that holds it.

    A message then looks the same in each of the records that repeat it.
    """
    start = max((each.end() for each in _BOUNDARY.finditer(before) if len(each[0]) == 1), default=0)
    stop = next((each.start() for each in _BOUNDARY.finditer(after) if len(each[0]) == 1), len(after))
    return before[start:], after[:stop]


def _batches(history: History, clue: Clue | None) -> Iterator[_Batch]:
    def parts() -> Iterator[_Batch]:
        for piece in history.pieces((lambda encoded: clue.find(encoded) >= 0) if clue else None):
            yield _Batch(piece.start.lines + 1, piece.data, piece.record if piece.record.copies else None)
        line, previous = history.state.end.lines + 1, b""
        for chunk in (chunk for tail in history.tails for chunk in tail.chunks()):
            line, previous = line + count_newlines(previous), chunk
            yield _Batch(line, chunk, None)

    line = size = 0
    held: list[bytes] = []
    for part in parts():
        data, line = part.data, line if held else part.line
        if part.record and not held and data[-1] == 10:
            yield part
            continue
        cut = data.rfind(b"\n") + 1
        if cut or size > _LONGEST_BATCH:
            whole = b"".join([*held, data[: cut or None]])
            yield _Batch(line, whole, None)
            held, size, data = [], 0, data[cut:] if cut else whole[-_OVERLAP:]
            line += count_newlines(whole) if data else 0
        if data:
            held.append(data)
            size += len(data)
    if held:
        yield _Batch(line, b"".join(held), None)


def search(history: History, pattern: Pattern, seen: set[int]) -> Iterator[Hit]:
    """Yield the matches in a log that are not in `seen`, and add them to it.

    `seen` has the hashes of the matches found so far in the log's session.
    """
    latest: list[Hit] = []
    for batch in _batches(history, pattern.clue):
        for hit in pattern.hits(batch):
            if (key := hash(hit[1:4])) in seen:
                continue
            seen.add(key)
            # In a snapshot that grows from event to event, a match's context grows with it.
            growing = history.profile().writing.has_growing_text
            latest = [each for each in latest if each.line >= hit.line - 1] if growing else []
            if not any(_extends(hit, each) for each in latest):
                yield hit
            latest.append(hit._replace(place=(b"", 0)))


def _extends(hit: Hit, earlier: Hit) -> bool:
    return (
        hit.match == earlier.match
        and hit.before.endswith(earlier.before)
        and hit.after.startswith(earlier.after)
    )
