"""Puts a match in words: who said it and when, without JSON's escapes."""

import json
import re
from typing import NamedTuple

from rolloutd.conversation.messages import LEFT_OUT, Message
from rolloutd.history.reader import History
from rolloutd.history.search import Hit, within_string
from rolloutd.history.times import time_in

_CONTEXT = 40  # characters on each side
_LONGEST_PARSED = 256 << 10  # a longer line mostly holds a whole conversation
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_ROLE = re.compile(rb'"role": ?"(\w{1,20})"')


class Quotation(NamedTuple):
    role: str  # like `time`, empty where the line does not say
    time: str
    before: str
    match: str
    after: str


class Quoter:
    """For the hits of one log, in their order."""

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
