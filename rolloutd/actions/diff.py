"""Compares what two requests of a session sent to the model. It changes nothing."""

from collections import Counter
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd.agents.conversation.any_log import listed_in, request_in
from rolloutd.agents.conversation.messages import Message, first_of, text_of, to_message, tool_call
from rolloutd.agents.zcode.dialect import DELTA, LANES
from rolloutd.agents.zcode.parser import strip_cache_markers
from rolloutd.errors import UsageError
from rolloutd.jsonline import LONGEST_PARSED_LINE, as_dict, as_list, as_text, dump, load_object
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History


class Sent(NamedTuple):
    """What one request sent to the model, as far as the log has it."""

    system: str
    tools: dict[str, Any]
    model: str
    offset: int  # how many earlier messages ZCode has left out of this line
    messages: list[Any]
    is_delta: bool  # whether the messages before `offset` are those of the previous line


@dataclass
class Difference:
    """What changed from request A to request B in the model, system prompt, tools and messages."""

    path: Path
    lines: tuple[int, int]
    models: tuple[str, str]
    system: list[str]  # as a unified diff
    tools: dict[str, list[str]]
    added: list[Message]
    removed: list[Message]
    kept: int
    not_logged: int  # messages that are newer than A's, and older than those in B's line

    def to_json(self) -> dict[str, object]:
        messages = {
            "added": [each.to_json() for each in self.added],
            "removed": [each.to_json() for each in self.removed],
        }
        return {
            "path": self.path,
            "lines": self.lines,
            "models": self.models,
            "system": self.system,
            "tools": self.tools,
            "messages": messages | {"kept": self.kept, "not_logged": self.not_logged},
        }


def compare(log: Log, a: int, b: int) -> Difference:
    """Return how the request on line `b` differs from the one on line `a`. Raise if either is no request."""
    with log.history() as history:
        old, new = _request_at(history, a), _request_at(history, b)
    system = unified_diff(old.system.splitlines(), new.system.splitlines(), n=1, lineterm="")
    tools = {
        "added": [name for name in new.tools if name not in old.tools],
        "removed": [name for name in old.tools if name not in new.tools],
        "changed": [name for name, tool in new.tools.items() if old.tools.get(name, tool) != tool],
    }
    # Skip the messages before the other line's offset: that request sent them too, but did not log them.
    added = _lacking(old.messages, new.messages[max(0, old.offset - new.offset) :], b)
    removed = _lacking(new.messages, old.messages[max(0, new.offset - old.offset) :], a)
    not_logged = max(0, new.offset - old.offset - len(old.messages))
    kept = new.offset + len(new.messages) - len(added) - not_logged
    return Difference(
        log.source, (a, b), (old.model, new.model), list(system)[2:], tools, added, removed, kept, not_logged
    )


def _lacking(known: list[Any], messages: list[Any], line: int) -> list[Message]:
    """Return those of `messages` that are not among the `known` ones."""

    def gist(message: Any) -> bytes:
        """Return a message in a form that can be compared, with no timestamp and its text as a block.

        A prompt-cache marker turns a string into a block, and the agent pi gives old messages new timestamps.
        """
        fields = as_dict(message) | {"timestamp": None}
        if isinstance(text := fields.get("content"), str):
            fields["content"] = [{"type": "text", "text": text}]
        return dump(fields)

    unmatched, found = Counter(map(gist, known)), []
    for each in messages:
        unmatched[key := gist(each)] -= 1
        if unmatched[key] < 0:
            found.append(to_message(line, as_dict(each)))
    return found


def _request_at(history: History, number: int) -> Sent:
    source, lines = history.view.names.source, history.count_lines()
    if not history.first.lines < number <= lines:
        raise UsageError(
            f"{source}: it has no line {number}. Its lines are {history.first.lines + 1} to {lines}."
        )
    start, stop = history.offset_of_line(number), history.offset_of_line(number + 1)
    sent = _sent_in(b"".join(history.chunks(start, stop))) if stop - start <= LONGEST_PARSED_LINE else None
    if sent is None:
        raise UsageError(
            f"{source}: line {number} is not a request with its list of messages, or is too long to parse. "
            "For a transcript, `rolloutd show --lines A:B` prints what came between two lines."
        )
    if not sent.is_delta:
        return sent
    whole = sent._replace(messages=[])
    for _, line in zip(range(history.first.lines, number), history.lines(), strict=False):
        if each := _sent_in(line):
            shared = each.offset - whole.offset
            follows = each.is_delta and 0 <= shared <= len(whole.messages)
            whole = (
                each._replace(offset=whole.offset, messages=whole.messages[:shared] + each.messages)
                if follows
                else each
            )
    return whole


def _sent_in(line: bytes) -> Sent | None:
    data = load_object(line, exact=False) or {}
    if not (holder := request_in(data)):
        return None
    request = as_dict(data.get("request"))
    fields, lane = as_dict(request.get("body")) | holder, LANES[holder is not request]
    tools = [as_dict(each) for each in as_list(fields.get("tools"))]
    for each in (*listed_in(holder), *tools):
        strip_cache_markers(each)
    offset = request.get(lane.offset_key)
    return Sent(
        text_of(first_of(fields, "system", "instructions")),
        {tool_call(each)["name"]: each for each in tools},
        as_text(fields.get("model")),
        offset if type(offset) is int and offset > 0 else 0,
        listed_in(holder),
        request.get(lane.kind_key) == DELTA,
    )
