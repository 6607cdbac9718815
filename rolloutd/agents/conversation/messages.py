"""Turns the records of a log into messages, whichever provider's format they come in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rolloutd.agents.conversation.tokens import Tokens, tokens_in
from rolloutd.jsonline import TOO_LONG_LINE, as_dict, as_list, as_text, load_object, spliced_records

# A reader accounts for a line that it does not show with a Message of this role, whose text says why.
LEFT_OUT = "left out"
TOO_LONG, NOT_JSON, REPEATED = "too long to parse", "not a JSON object", "repeated"
CALLS = {
    "tool_use",
    "server_tool_use",
    "tool-call",
    "tool_call",
    "toolCall",
    "function_call",
    "custom_tool_call",
}
RESULTS = {
    "tool_result",
    "tool-result",
    "function_call_output",
    "custom_tool_call_output",
    "tool_search_output",
}
_MOST_HELD = 200
_ROLES = {"toolResult": "tool", "developer": "system"}


CALLS |= {"local_shell_call", "web_search_call", "tool_search_call", "image_generation_call"}


@dataclass(slots=True)
class Message:
    """One message of a conversation, in a form that is the same for every agent.

    `line` is the number of the log's line on which it starts, counting from 1.
    """

    line: int
    role: str
    text: str = ""
    thinking: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    usage: dict[str, Any] | None = None
    thread: str = ""
    time: str = ""
    model: str = ""
    tokens: Tokens | None = None
    response: str = ""  # This id is the same wherever another line or file holds this response.
    original: str = ""  # If another log has a response with this id, then this one only replays it.
    origin: str = ""  # This is the id of the session that first wrote it, where the line says.
    is_aside: bool = False  # It is a subagent's, or part of a request for a title or a summary.
    is_abandoned: bool = False  # It lies on a branch that the agent has left, as after a rewind.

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
            "abandoned": self.is_abandoned,
            "time": self.time,
            "model": self.model,
            "tokens": self.tokens and self.tokens._asdict(),
        }

    def add(self, more: "Message") -> None:
        """Add another part of the same response to this message.

        A response's usage grows as it streams, so the largest usage is the one that counts.
        """
        self.text = "\n".join(filter(None, (self.text, more.text)))
        self.thinking = "\n".join(filter(None, (self.thinking, more.thinking)))
        self.tool_calls += more.tool_calls
        if more.tokens and sum(more.tokens) >= sum(self.tokens or ()):
            self.usage, self.tokens = more.usage, more.tokens
            self.response, self.original = more.response, more.original


class Response(NamedTuple):
    """The time, model and tokens of one response. `original` means what it does in `Message`."""

    time: str
    model: str
    tokens: Tokens
    original: str


class Responses:
    """Collects the token counts of a log's responses, and counts each response once.

    Each is held under its id, or else under its number. A log may repeat a response with more of its tokens,
    and then the larger count is kept.
    """

    def __init__(self) -> None:
        self.each: dict[str | int, Response] = {}

    def add(self, message: Message) -> None:
        if message.tokens and any(message.tokens):
            key = message.response or len(self.each)
            if key not in self.each or sum(message.tokens) > sum(self.each[key].tokens):
                self.each[key] = Response(message.time, message.model, message.tokens, message.original)

    @property
    def total(self) -> Tokens:
        return Tokens.total_of(each.tokens for each in self.each.values())


def left_out(line: int, why: object, time: str = "") -> Message:
    """Return the message that accounts for a line with nothing to show. `why` is mostly the line's kind."""
    return Message(line, LEFT_OUT, as_text(why)[:40] or "of an unknown kind", time=time)


def shell_command(line: int, command: object, time: str) -> Message:
    """Return the message for a command that the user ran in the agent's shell mode, as they typed it."""
    return Message(line, "user", f"!{as_text(command)}", time=time)


def first_of(data: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that `data` has with a value other than None, or None."""
    for key in keys:  # A generator here makes indexing a tenth slower.
        if (value := data.get(key)) is not None:
            return value
    return None


def tool_call(call: dict[str, Any]) -> dict[str, Any]:
    """Return a tool call in any provider's format as a dict with the keys `name` and `input`."""
    call = as_dict(call.get("function")) or call
    return {
        "name": as_text(first_of(call, "name", "toolName", "type")),
        "input": first_of(call, "input", "args", "arguments", "action"),
    }


def text_of(value: object, depth: int = 0) -> str:
    """Return the text in a string, a content block, or a list of those.

    An image, or a block without text, is given as its kind in brackets, such as "[image]".
    """
    if isinstance(value, str):
        return value
    if depth > 8:
        return ""
    if isinstance(value, list):
        return "\n".join(filter(None, (text_of(each, depth + 1) for each in value)))
    block = as_dict(value)
    kind = as_text(block.get("type"))
    if "image" in kind:
        return "[image]"
    inner = first_of(block, "text", "content", "output", "result", "value")
    return (f"[{kind}]" if kind else "") if inner is None else text_of(inner, depth + 1)


def to_message(line: int, data: dict[str, Any], time: object = "") -> Message:
    """Return the `Message` for a record whose content is a string or a list of blocks, or a lone block."""
    kind, role = as_text(data.get("type")), as_text(data.get("role"))
    message = Message(line, _ROLES.get(role, role), time=as_text(time))
    message.model = as_text(first_of(data, "model", "modelId"))
    if usage := as_dict(data.get("usage")):
        message.usage, message.tokens = usage, tokens_in(usage)
    content = first_of(data, "content", "blocks", "output")
    if not role and (kind in CALLS or kind in RESULTS or kind == "reasoning"):
        message.role, content = "assistant", [data]
    texts, thoughts, kinds = [as_text(content)], [as_text(data.get("reasoning_content"))], set()
    for block in map(as_dict, as_list(content)):
        kinds.add(kind := as_text(block.get("type")))
        if kind in ("thinking", "reasoning", "redacted_thinking"):
            thoughts += (text_of(block.get(key)) for key in ("thinking", "text", "summary", "content"))
        elif kind in CALLS:
            message.tool_calls.append(tool_call(block))
            texts.append(text_of(first_of(block, "text", "result")))
        else:
            texts.append(text_of(block))
    if calls := first_of(data, "toolCalls", "tool_calls"):
        message.tool_calls += [tool_call(as_dict(each)) for each in as_list(calls)]
    message.text, message.thinking = "\n".join(filter(None, texts)), "\n".join(filter(None, thoughts))
    if kinds and kinds <= RESULTS:
        message.role = "tool"
    return message


def from_parts(line: int, role: str, parts: object, time: str) -> Message:
    """Return the `Message` for content in Gemini's API format: a string, a part, or a list of either."""
    message, texts, thoughts = Message(line, role, time=time), list[str](), list[str]()
    for each in parts if isinstance(parts, list) else [parts]:
        part = as_dict(each) or {"text": each}
        if call := as_dict(part.get("functionCall")):
            message.tool_calls.append(tool_call(call))
        elif result := as_dict(part.get("functionResponse")):
            response = as_dict(result.get("response"))
            message.role = "tool"
            texts.append(text_of(response) or text_of(response.get("error")))
        elif "inlineData" in part:
            texts.append(
                "[image]" if "image" in str(as_dict(part["inlineData"]).get("mimeType")) else "[file]"
            )
        else:
            (thoughts if part.get("thought") else texts).append(as_text(part.get("text")))
    message.text, message.thinking = "\n".join(filter(None, texts)), "\n".join(filter(None, thoughts))
    return message


def unreadable(number: int, line: bytes) -> Iterator[Message]:
    """Yield a placeholder (LEFT_OUT) message for a line that could not be parsed, unless it is blank."""
    if line.strip():
        yield left_out(number, TOO_LONG if line == TOO_LONG_LINE else NOT_JSON)


LineReader = Callable[[int, dict[str, Any]], Iterable[Message]]


def each_line(lines: Iterable[bytes], read: LineReader) -> Iterator[Message]:
    """Yield the messages that `read` finds in each record, and a LEFT_OUT one for each unreadable line.

    `read` is given the number of the record's line, and the record.
    """
    for number, line in enumerate(lines, 1):
        if (data := load_object(line, exact=False)) is not None:
            yield from read(number, data)
            continue
        records, has_rest = spliced_records(line)
        if has_rest:
            yield from unreadable(number, line)
        for record in records:
            yield from read(number, record)


def joined(parts: Iterable[Message], belongs: Callable[[list[Message], Message], bool]) -> Iterator[Message]:
    """Yield the messages, making one of each response that spans lines, even with tool results between those.

    `belongs` says whether a part continues a response. It is given a list of the response so far and those
    results, and then the part in question.
    """
    held: list[Message] = []
    for part in parts:
        if part.role == LEFT_OUT:
            yield part
        elif held and part.role == "assistant" and belongs(held, part):
            held[0].add(part)
        elif held and part.role in ("tool", "usage") and len(held) < _MOST_HELD:
            held.append(part)
        else:
            yield from held
            held = [part] if part.role == "assistant" else []
            if not held:
                yield part
    yield from held
