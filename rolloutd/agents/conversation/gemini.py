"""Reads the messages in a chat of Gemini CLI's. It does no I/O.

An older chat is one JSON document. A newer one is a journal: a message may come again under its id, be
patched, or be rewound, so none is certain before the last line has been read.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from rolloutd.agents.conversation.messages import (
    REPEATED,
    Message,
    each_line,
    from_parts,
    left_out,
    tool_call,
)
from rolloutd.agents.conversation.tokens import Tokens, count_in
from rolloutd.jsonline import as_dict, as_list, as_text, load_object

_ROLES = {"user": "user", "gemini": "assistant", "error": "error"}
_BEFORE_MESSAGE = re.compile(r"\s*,?\s*")
_NEEDED = ("id", "type", "timestamp", "content", "thoughts", "tokens", "model", "toolCalls")


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield the messages of a chat in either format, in their final state, once all its lines are read."""
    rest, chat = iter(lines), _Chat()
    first = next(rest, b"")
    if first.strip() == b"{":
        for number, record in _in_document(b"".join((first, *rest)).decode(errors="replace")):
            chat.put(number, record)
    else:
        yield from each_line(chain([first], rest), chat.read)
    yield from chat.messages()


def _in_document(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each message in an older chat's JSON document, with the number of the line that it starts on.

    The text may be cut short, since a title is read from only the start of a chat.
    """
    opening, decoder = re.search(r'"messages":\s*\[', text), json.JSONDecoder()
    number, counted, end = 1, 0, opening.end() if opening else len(text)
    with suppress(ValueError, RecursionError):
        while gap := _BEFORE_MESSAGE.match(text, end):
            start, end = gap.end(), decoder.raw_decode(text, gap.end())[1]
            number, counted = number + text.count("\n", counted, start), start
            yield number, load_object(text[start:end].encode(), exact=False) or {}


class _Chat:
    def __init__(self) -> None:
        self._records: dict[str, dict[str, Any]] = {}  # They are by id, in the order of their first lines.
        self._lines: dict[str, int] = {}
        self._rewound: set[str] = set()

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        """Apply one line of the chat, and return a LEFT_OUT placeholder unless it brings a new message."""
        if "$rewindTo" in line:
            ids, target = list(self._records), as_text(line["$rewindTo"])
            self._rewound.update(ids[ids.index(target) if target in self._records else 0 :])
            return [left_out(number, "rewind")]
        if patch := as_dict(line.get("$patch")):
            # What it removes to fit the model's context was said all the same, and so stays.
            for each in (patch, *map(as_dict, as_list(patch.get("updates")))):
                self._patch(each)
            return [left_out(number, "patch")]
        if "id" in line:
            return [] if self.put(number, line) else [left_out(number, REPEATED)]
        listed = as_list((as_dict(line.get("$set")) or line).get("messages"))
        news = [self.put(number, as_dict(each)) for each in listed]
        return [] if any(news) else [left_out(number, line.get("type", "metadata"))]

    def put(self, number: int, record: dict[str, Any]) -> bool:
        """Add a message's record, or update the one with the same id. Return whether the message is new."""
        name = as_text(record.get("id")) or f"line {number}"
        is_new = name not in self._records
        self._lines.setdefault(name, number)
        self._records.setdefault(name, {}).update({key: record[key] for key in _NEEDED if record.get(key)})
        self._rewound.discard(name)
        return is_new

    def _patch(self, patch: dict[str, Any]) -> None:
        record = self._records.get(as_text(patch.get("id")), {})
        if "content" in patch:
            record["content"] = patch["content"]
        changes = {as_text(each.get("id")): each for each in map(as_dict, as_list(patch.get("toolCalls")))}
        for call in _calls_in(record):
            call.update(changes.get(as_text(call.get("id")), {}))

    def messages(self) -> Iterator[Message]:
        """Yield the chat's messages as they now stand, each followed by the results of its tool calls.

        Newer versions have a tool's result both in its call and in a message of its own. Only the latter is
        yielded then.
        """
        parts = (as_dict(part) for each in self._records.values() for part in as_list(each.get("content")))
        answered = {as_text(as_dict(each.get("functionResponse")).get("id")) for each in parts} - {""}
        for name, record in self._records.items():
            message = _message(self._lines[name], record)
            results = (
                from_parts(message.line, "tool", call["result"], message.time)
                for call in _calls_in(record)
                if call.get("result") and as_text(call.get("id")) not in answered
            )
            for each in (message, *results):
                each.is_abandoned = name in self._rewound
                yield each


def _calls_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    return list(map(as_dict, as_list(record.get("toolCalls"))))


def _message(number: int, record: dict[str, Any]) -> Message:
    role, time = _ROLES.get(as_text(record.get("type")), "system"), as_text(record.get("timestamp"))
    message = from_parts(number, role, record.get("content"), time)
    message.model = as_text(record.get("model"))
    message.tool_calls = list(map(tool_call, _calls_in(record))) or message.tool_calls
    thoughts = map(as_dict, as_list(record.get("thoughts")))
    texts = (as_text(each.get(key)) for each in thoughts for key in ("subject", "description"))
    message.thinking = "\n".join(filter(None, texts)) or message.thinking
    if usage := as_dict(record.get("tokens")):
        keys = ("input", "tool", "cached", "output", "thoughts")
        sent, for_tools, cached, output, thought = (count_in(usage, key) for key in keys)
        message.usage = usage
        message.tokens = Tokens(max(0, sent + for_tools - cached), output + thought, cached)
        # A chat that was migrated or imported holds the same messages again.
        message.response = f"{record['id']} {time}" if "id" in record else ""
    return message
