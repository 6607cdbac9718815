"""A conversation's messages, whichever provider's spelling they come in. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rolloutd.profiles.jsonline import as_dict, as_list, as_text, load_object

_CALLS = {"tool_use", "tool-call", "tool_call", "function_call"}
_RESULTS = {"tool_result", "tool-result", "function_call_output"}


@dataclass
class Message:
    line: int
    role: str
    text: str = ""
    thinking: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    usage: dict[str, Any] | None = None
    thread: str = ""
    time: str = ""

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.thinking or self.tool_calls)

    def to_json(self) -> dict[str, object]:
        return {
            "line": self.line,
            "role": self.role,
            "text": self.text,
            "thinking": self.thinking,
            "tool_calls": self.tool_calls,
            "usage": self.usage,
            "thread": self.thread,
            "time": self.time,
        }


def first_of(data: dict[str, Any], *keys: str) -> Any:
    return next((data[key] for key in keys if data.get(key) is not None), None)


def tool_call(call: dict[str, Any]) -> dict[str, Any]:
    call = as_dict(call.get("function")) or call
    return {
        "name": as_text(first_of(call, "name", "toolName")),
        "input": first_of(call, "input", "args", "arguments"),
    }


def _text_of(value: object, depth: int = 0) -> str:
    if isinstance(value, str) or depth > 8:
        return as_text(value)
    if isinstance(value, list):
        return "\n".join(filter(None, (_text_of(each, depth + 1) for each in value)))
    block = as_dict(value)
    if "image" in as_text(block.get("type")):
        return "[image]"
    inner = first_of(block, "text", "content", "output", "result", "value")
    return "" if inner is None else _text_of(inner, depth + 1)


def to_message(line: int, data: dict[str, Any], time: object = "") -> Message:
    """Flatten a message whose content is a string or a list of blocks."""
    message = Message(
        line, as_text(data.get("role")), usage=as_dict(data.get("usage")) or None, time=as_text(time)
    )
    content = first_of(data, "content", "blocks")
    texts, thoughts, kinds = [as_text(content)], [], set()
    for block in map(as_dict, as_list(content)):
        kinds.add(kind := as_text(block.get("type")))
        if kind in ("thinking", "reasoning"):
            thoughts.append(as_text(first_of(block, "thinking", "text")))
            continue
        if kind in _CALLS:
            message.tool_calls.append(tool_call(block))
        texts.append(_text_of(block))
    message.tool_calls += [
        tool_call(as_dict(each)) for each in as_list(first_of(data, "toolCalls", "tool_calls"))
    ]
    message.text, message.thinking = "\n".join(filter(None, texts)), "\n".join(filter(None, thoughts))
    if kinds and kinds <= _RESULTS:
        message.role = "tool"
    return message


def objects(lines: Iterable[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The lines that hold a JSON object, with their numbers."""
    for number, line in enumerate(lines, 1):
        if (data := load_object(line, exact=False)) is not None:
            yield number, data


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """For logs with a message on a line, or with a list of all messages so far."""
    seen: set[int] = set()
    for number, data in objects(lines):
        time = first_of(data, "timestamp", "createdAt")
        request = as_dict(data.get("request"))
        places = (data, request, as_dict(data.get("body")), as_dict(request.get("body")))
        listed: list[Any] = next(
            (place["messages"] for place in places if as_list(place.get("messages"))), []
        )
        repeats: dict[int, int] = {}
        for each in map(as_dict, listed):
            message = to_message(number, each, time)
            key = hash((message.role, message.text, message.thinking, str(message.tool_calls)))
            repeats[key] = repeats.get(key, 0) + 1  # a user may well say the same thing twice
            if (occurrence := hash((key, repeats[key]))) not in seen and not message.is_empty:
                seen.add(occurrence)
                yield message
        single = as_dict(first_of(data, "message", "payload")) or data
        if single.get("type") in tuple(_CALLS | _RESULTS):
            single = {"role": "assistant", "content": [single]}
        streaming = data.get("type") in ("message_start", "message_update", "turn_end")
        if "role" in single and not streaming and not (message := to_message(number, single, time)).is_empty:
            yield message
