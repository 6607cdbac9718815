"""Reads the conversation in a ZCode log, and gives each message only once. It does no I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rolloutd.agents.conversation.messages import Message, left_out, to_message, unreadable
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.agents.conversation.tokens import tokens_in
from rolloutd.agents.zcode.dialect import LANES, Window, listing_of, thread_of
from rolloutd.agents.zcode.parser import Parser
from rolloutd.jsonline import as_dict, as_list, as_text, glance, load_object


@dataclass
class _Thread:
    window: Window | None = None
    seen: set[int] = field(default_factory=set)
    answered: bool = False  # Its last response was shown, and will come again in the next request.

    def news(self, window: Window) -> list[int]:
        """Return the keys of the messages in `window` that this thread has not had, and remember them."""
        if self.window and window.follows(self.window):
            fresh = list(window.since(self.window.stop))
        else:
            fresh = [key for key in window.keys if key not in self.seen]
        self.window = window
        self.seen.update(fresh)
        return fresh


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield each message and response in a ZCode log once, although every request repeats earlier ones."""
    encoded: list[bytes] = []

    def store(item: bytes) -> int:
        encoded.append(item)
        return len(encoded) - 1

    parser = Parser(store)
    threads: dict[tuple[str, str], _Thread] = {}
    window = None
    paid_for: set[int] = set()
    for number, line in enumerate(lines, 1):
        if (request := parser.parse(line)) is None:
            other = load_object(line, exact=False)
            yield from unreadable(number, line) if other is None else [left_out(number, other.get("type"))]
            continue
        name = thread_of(request)
        thread = threads.setdefault(name, _Thread())
        listing = listing_of(request, LANES[0])
        window = listing.after(window) if listing else None
        for key in thread.news(window) if window else ():
            message = to_message(
                number, load_object(encoded[key], exact=False) or {}, request.fields.get("startedAt")
            )
            message.thread, message.is_aside = name[1], _is_aside(name[1])
            if thread.answered and message.role == "assistant":
                thread.answered = False
            elif not message.is_empty:
                yield message
        response = _response(number, request.fields)
        response.thread, response.is_aside = name[1], _is_aside(name[1])
        # After an edit or a repair, the history may hold a request twice.
        identity = [request.fields.get(key) for key in ("requestId", "sessionId", "attempt", "startedAt")]
        if identity[0] and hash(str(identity)) in paid_for:
            response.usage = response.tokens = None
        paid_for.add(hash(str(identity)))
        if not response.is_empty or response.usage:
            thread.answered = response.role == "assistant" and not response.is_empty
            yield response


def _is_aside(query_source: str) -> bool:
    return query_source not in ("", "main_turn")


def _response(number: int, fields: dict[str, Any]) -> Message:
    response = as_dict(fields.get("response"))
    message = to_message(number, response | {"role": "assistant"}, fields.get("completedAt"))
    message.text = as_text(response.get("text")) or message.text
    message.thinking = as_text(response.get("reasoningText")) or message.thinking
    message.model = as_text(as_dict(fields.get("model")).get("modelId")) or message.model
    message.tokens = tokens_in(message.usage, input_has_cached=True) if message.usage else None
    if error := as_text(as_dict(fields.get("error")).get("message")):
        message.role, message.text = "error", error
    return message


def read_title(lines: list[bytes]) -> str:
    """Return the title that ZCode asked its model for, or else the first thing that the user said."""
    asked = [line for line in lines if b'"session_title"' in line[-1024:]]
    for line in asked:
        text = as_text(as_dict(glance(line).get("response")).get("text"))
        if title := as_text(
            (load_object(text.encode(errors="replace")) or {"title": text}).get("title")
        ).strip():
            return title
    for line in (line for line in lines if line not in asked):
        request = as_dict(glance(line).get("request"))
        for each in as_list(request.get("messages") or as_dict(request.get("body")).get("messages")):
            message = to_message(1, as_dict(each))
            if message.role == "user" and (typed := typed_in(message.text)):
                return typed
    return ""
