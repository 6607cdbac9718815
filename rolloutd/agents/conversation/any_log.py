"""Reads a log that has a message on each line, as pi's has, or all messages so far, as a proxy's has."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from rolloutd.agents.conversation import copilot
from rolloutd.agents.conversation.messages import (
    REPEATED,
    Message,
    each_line,
    first_of,
    left_out,
    shell_command,
    to_message,
)
from rolloutd.jsonline import as_dict, as_list, as_text, glance, load_object

_ERRAND_SIZES = (1, 512)  # Claude Code asks for its quota, or for a title, with these `max_tokens`.
_ERRANDS = ("usage", "compaction", "branch_summary")  # These lines of pi's have tokens, but no message.
_STREAMING = ("message_start", "message_update", "turn_end")  # pi's `message_end` sums up these events.
_SPEAKER_KEYS = ("role", "type", "kind", "speaker", "sender", "author", "from")
_ASKING = {"user", "human", "user_message", "user.message"}
_ANSWERING = {"assistant", "ai", "model", "agent", "bot", "gpt", "assistant_message", "assistant.message"}


def _body(holder: dict[str, Any]) -> dict[str, Any]:
    body = first_of(holder, "body", "payload")
    return as_dict(load_object(body.encode(errors="replace"), exact=False) if isinstance(body, str) else body)


def listed_in(holder: dict[str, Any]) -> list[Any]:
    """Return the list of messages that this object has under `messages` or `input`, or an empty list."""
    return as_list(holder.get("messages")) or as_list(holder.get("input"))


def request_in(line: dict[str, Any]) -> dict[str, Any]:
    """Return the object that holds the line's list of all messages so far, or {} if the line has none."""
    request = as_dict(line.get("request"))
    return next(filter(listed_in, (line, request, _body(line), _body(request))), {})


def response_in(number: int, line: dict[str, Any], time: object) -> Message | None:
    """Return the response or error that this line records, whole or streamed, or None if it has none."""
    response = as_dict(line.get("response"))
    body = _body(response) or response
    if events := _events(first_of(response, "body_raw", "body")):
        body = _assembled(events)
    said = as_dict(as_dict(next(iter(as_list(body.get("choices"))), None)).get("message"))
    message = to_message(number, body | said | {"role": "assistant"}, time)
    if error := as_text(as_dict(body.get("error")).get("message")):
        return Message(number, "error", error, time=as_text(time))
    return message if message.tokens or not message.is_empty else None


def _events(stream: object) -> list[dict[str, Any]]:
    """Return the JSON objects in the `data:` rows of a stream of server-sent events."""
    rows = (
        row[5:] for row in as_text(stream).encode(errors="replace").splitlines() if row.startswith(b"data:")
    )
    return [event for row in rows if (event := load_object(row, exact=False))]


def _assembled(events: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a streamed response as it would have come whole, from Anthropic's API or either of OpenAI's."""
    whole: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    items: list[object] = []
    blocks: dict[str, dict[str, Any]] = {}

    def grow(name: object, kind: str, key: str, text: object) -> None:
        block = blocks.setdefault(str(name), {"type": kind})
        block[key] = as_text(block.get(key)) + as_text(text)

    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
        if event.get("type") == "response.completed":
            done = as_dict(event.get("response"))
            return done | {"output": done.get("output") or items}
        opening, delta = as_dict(event.get("message")) or event, as_dict(event.get("delta"))
        whole |= {key: opening[key] for key in ("model", "error") if key in opening}
        usage |= {key: count for key, count in as_dict(opening.get("usage")).items() if count}
        if block := as_dict(event.get("content_block")):
            blocks[str(event.get("index"))] = block
        for key, into in (("text", "text"), ("thinking", "thinking"), ("partial_json", "input")):
            if key in delta:
                grow(event.get("index"), key, into, delta[key])
        for choice in as_list(event.get("choices"))[:1]:
            delta = as_dict(as_dict(choice).get("delta"))
            grow("thinking", "thinking", "thinking", delta.get("reasoning_content"))
            grow("text", "text", "text", delta.get("content"))
            for call in map(as_dict, as_list(delta.get("tool_calls"))):
                for key in ("name", "arguments"):
                    grow(call.get("index"), "tool_call", key, as_dict(call.get("function")).get(key))
    return whole | {"content": list(blocks.values()), "usage": usage}


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield the messages in a log of any common format, without those that a request only repeats."""
    return each_line(lines, _Reader().read)


def is_transcript(lines: Iterable[bytes]) -> bool:
    """Return whether these lines are a conversation's turns, each said once, as an agent resumes from."""
    records = list(map(glance, lines))
    holders = (holder for each in records for holder in (each, *map(as_dict, each.values())))
    speakers = {as_text(each.get(key)).lower() for each in holders for key in _SPEAKER_KEYS}
    repeating = sum(bool(request_in(each)) or each.get("type") in _STREAMING for each in records)
    return bool(speakers & _ASKING and speakers & _ANSWERING) and 10 * repeating < len(records)


def _time_of(line: dict[str, Any]) -> str:
    time = first_of(line, "timestamp", "createdAt", "ts", "logged_at")
    if isinstance(time, int | float) and 1e9 < time < 1e13:
        return datetime.fromtimestamp(time / 1000 if time > 1e11 else time, UTC).isoformat()
    return as_text(time)


def _gist(message: Message) -> int:
    """Return a hash of what stays the same when a response comes again in the next request."""
    return hash((message.text.strip(), *(each["name"] for each in message.tool_calls)))


class _Reader:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._answers = Counter[int]()
        self._has_tools = False
        self._copilot = copilot.EventReader()

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        time, request = _time_of(line), request_in(line)
        found = list(self._news(number, listed_in(request), time))
        if request and (response := response_in(number, line, time)):
            response.model = response.model or as_text(request.get("model"))
            self._answers[_gist(response)] += 1
            found.append(response)
        self._has_tools |= bool(request.get("tools"))
        if (
            request
            and not request.get("tools")
            and (self._has_tools or request.get("max_tokens") in _ERRAND_SIZES)
        ):
            for each in found:
                each.thread, each.is_aside = "side request", True
        found += self._copilot.read(number, line, time)
        said = as_dict(first_of(line, "message", "payload")) or line
        single = to_message(number, said, time)
        if single.role == "bashExecution" and line.get("type") not in _STREAMING:
            found.append(shell_command(number, said.get("command"), time))
        if not single.role and single.tokens and line.get("type") in _ERRANDS:
            single.role = "usage"
        if single.role and line.get("type") not in _STREAMING and (single.tokens or not single.is_empty):
            # pi copies entries into a fork as they are.
            single.response = f"{line['id']} {time}" if time and as_text(line.get("id")) else ""
            found.append(single)
        return found or [left_out(number, REPEATED if request else line.get("type"), time)]

    def _news(self, number: int, listed: list[Any], time: str) -> Iterator[Message]:
        """Yield the messages in a request's list that no earlier request or response has had."""
        repeats = Counter[int]()  # A user may well say the same thing twice.
        for each in listed:
            message = to_message(number, as_dict(each), time)
            key = hash((message.role, message.text, str(message.tool_calls)))
            repeats[key] += 1
            if (occurrence := hash((key, repeats[key]))) in self._seen or message.is_empty:
                continue
            self._seen.add(occurrence)
            if message.role == "assistant" and self._answers[_gist(message)]:
                self._answers[_gist(message)] -= 1
            else:
                yield message
