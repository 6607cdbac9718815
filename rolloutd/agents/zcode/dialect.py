"""Interprets the keys with which ZCode says what part of a conversation a line's list holds.

A `full` list is all of the conversation, a `tail` is a window from an offset on, and a `delta` is what
follows the previous line's first `offset` messages. This module does no I/O.
"""

from typing import Any, NamedTuple

from rolloutd.agents.zcode.parser import BODY_MESSAGES, MESSAGES, Place, Request
from rolloutd.jsonline import as_text

FULL, TAIL, DELTA = "full", "tail", "delta"


class Lane(NamedTuple):
    """One of a line's two message lists, and the keys in `request` that describe it."""

    place: Place
    count_key: str
    kind_key: str
    offset_key: str


LANES = (
    Lane(MESSAGES, "messageCount", "messagesKind", "messageOffset"),
    Lane(BODY_MESSAGES, "bodyMessageCount", "bodyMessagesKind", "bodyMessageOffset"),
)


class Window(NamedTuple):
    """The keys of a stretch of a conversation's messages, known from position `start` on."""

    start: int
    keys: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.start + len(self.keys)

    def since(self, position: int) -> tuple[int, ...]:
        """Return the keys of the messages from this position of the conversation on."""
        return self.keys[max(0, position - self.start) :]

    def follows(self, earlier: "Window") -> bool:
        """Return whether this stretch of messages continues the earlier, with none changed or taken back."""
        shared = max(self.start, earlier.start)
        overlap = earlier.since(shared)
        return self.start <= earlier.stop <= self.stop and self.since(shared)[: len(overlap)] == overlap


class Listing(NamedTuple):
    """One line's list of messages: its kind, its offset in the conversation, and its messages' keys."""

    kind: str
    offset: int
    keys: tuple[int, ...]

    def after(self, previous: Window | None) -> Window:
        """Return the stretch of messages that is known after this list, given the one known before."""
        if self.kind == DELTA and previous and previous.start <= self.offset <= previous.stop:
            return Window(previous.start, previous.keys[: self.offset - previous.start] + self.keys)
        return Window(self.offset, self.keys)


def _whole_number(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None


def listing_of(request: Request, lane: Lane) -> Listing | None:
    """Return the one of a request's two lists of messages that `lane` names, or None if it has none.

    Where only `body.messages` exists, it stands for `request.messages` too.
    """
    if lane.place not in request.lists:
        return listing_of(request, LANES[1]) if lane.place == MESSAGES else None
    fields, keys = request.fields["request"], request.lists[lane.place].keys
    offset = _whole_number(fields.get(lane.offset_key))
    kind = as_text(fields.get(lane.kind_key))
    if offset is None:
        count = _whole_number(fields.get(lane.count_key)) or 0
        offset = max(0, count - len(keys)) if kind in (TAIL, DELTA) else 0
    return Listing(kind or (TAIL if offset else FULL), offset, keys)


def thread_of(request: Request) -> tuple[str, str]:
    """Return the session id and the query source, which together name the thread that a request is in."""
    return as_text(request.fields.get("sessionId")), as_text(request.fields.get("querySource"))
