"""Matches a regular expression against the text that a log's JSON stands for, and not against its escapes.

RE2 does the matching where it can, since it is quick and takes linear time. Python's own engine takes the
patterns that RE2 lacks or reads differently, and is stopped if it backtracks without end.
"""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import re2  # type: ignore[import-untyped]

from rolloutd.errors import UsageError

# While a line is searched, these stand for the escaped characters that would end a string or a line.
_QUOTE, _NEWLINE, _BACKSLASH = b"\x01", b"\x02", b"\x03"
_SHORT_ESCAPES = {b'\\"': _QUOTE, b"\\n": _NEWLINE, b"\\t": b"\t", b"\\r": b"\r", b"\\/": b"/"}
_UNICODE_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})+")
_MARKED = bytes.maketrans(b'"\n\\', _QUOTE + _NEWLINE + _BACKSLASH)
_JSON_IN_A_STRING = re.compile(rb'"\{\x01[^"]*')  # Codex logs a tool's input and output so.
_ONLY_FOR_PYTHON = re.compile(r"\\[wW]|\{,|\[:|[^\x00-\x7f]")
_HAS_ANCHOR = re.compile(r"(?<![\\\[])\^|(?<!\\)\$")
# A line may take `_PATIENCE` seconds, and one second more for every `_SLOWEST` bytes of it.
_PATIENCE, _SLOWEST = 1.0, 2e6


def unescaped(data: bytes) -> bytes:
    """Return JSON lines with their escapes undone.

    A quote or a newline within a string becomes a stand-in byte, so that it ends neither string nor line.
    """
    if b"\\" not in data:
        return data
    data = _unescaped_once(data)
    if b'"{' + _QUOTE in data:
        data = _JSON_IN_A_STRING.sub(
            lambda each: _unescaped_once(each[0].replace(b"\\" + _QUOTE, _QUOTE)), data
        )
    return data


def _unescaped_once(data: bytes) -> bytes:
    data = data.replace(b"\\\\", _BACKSLASH)
    for escape, meaning in _SHORT_ESCAPES.items():
        data = data.replace(escape, meaning)
    if b"\\u" in data:
        data = _UNICODE_ESCAPES.sub(
            lambda each: json.loads(b'"%b"' % each[0]).encode(errors="replace").translate(_MARKED), data
        )
    return data.replace(_BACKSLASH, b"\\")


def escaped(data: bytes) -> str:
    """Escape a piece of the result of `unescaped` again, so that it reads as it would in JSON."""
    for plain, escape in ((b"\\", b"\\\\"), *((meaning, each) for each, meaning in _SHORT_ESCAPES.items())):
        data = data.replace(plain, escape) if plain != b"/" else data
    return data.decode(errors="replace")


class Expression:
    def __init__(self, pattern: str, *, ignore_case: bool) -> None:
        try:
            self.compiled = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(
                f"{pattern}: not a regular expression ({error}). Add -F for plain text."
            ) from None
        # For `^` and `$`, each string is a line of its own, unless the pattern is about JSON's own quotes.
        ends = b"\n" if _HAS_ANCHOR.search(pattern) and not re.search(r'":|\{"', pattern) else b'"'
        self._as_text = bytes.maketrans(_QUOTE + _NEWLINE + b'"', b'"\n' + ends)
        self._linear: Any = None
        if not _ONLY_FOR_PYTHON.search(pattern):
            options = re2.Options()
            options.case_sensitive, options.log_errors = not ignore_case, False
            with suppress(re2.error):
                self._linear = re2.compile(b"(?m)" + pattern.encode(), options)

    def spans_in(self, lines: bytes) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each match in lines from `unescaped`. No match spans two lines."""
        text, end = lines.translate(self._as_text), 0
        while end < len(text):
            found = self._linear.search(text, end) if self._linear else None
            if self._linear and not found:
                return
            begin = max(end, lines.rfind(b"\n", end, found.start()) + 1) if found else end
            end = lines.find(b"\n", begin) + 1 or len(lines)
            spans = self._spans_in_line(text[begin:end].rstrip(b"\r\n"))
            yield from ((begin + start, begin + stop) for start, stop in spans if start < stop)

    def _spans_in_line(self, line: bytes) -> list[tuple[int, int]]:
        if self._linear:
            return [each.span() for each in self._linear.finditer(line)]
        text, spans, counted, at = line.decode(errors="surrogateescape"), [], 0, 0
        with self._time_limit(_PATIENCE + len(line) / _SLOWEST):
            for match in self.compiled.finditer(text):
                start = at + len(text[counted : match.start()].encode(errors="surrogateescape"))
                counted, at = match.end(), start + len(match[0].encode(errors="surrogateescape"))
                spans.append((start, at))
        return spans

    @contextmanager
    def _time_limit(self, seconds: float) -> Iterator[None]:
        """Raise TooSlowError if the `with` block takes more than so many seconds of processor time.

        Time on the clock is not used, or a busy machine would refuse sound patterns.
        """
        if signal.getsignal(signal.SIGVTALRM) != self._give_up:
            signal.signal(signal.SIGVTALRM, self._give_up)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _give_up(self, *_: object) -> None:
        raise TooSlowError(
            f"{self.compiled.pattern}: this pattern takes too long on these logs. "
            "Write it without a repetition inside another, or add -F for plain text."
        )


class TooSlowError(UsageError):
    """A pattern backtracks so much that the search has been given up."""
