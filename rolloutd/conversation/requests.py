"""What a logged request sent to the model, and what came back. No I/O."""

from typing import Any

from rolloutd.conversation.messages import Message, first_of, to_message
from rolloutd.jsonline import as_dict, as_list, as_text, load_object


def _body(holder: dict[str, Any]) -> dict[str, Any]:
    body = first_of(holder, "body", "payload")
    return as_dict(load_object(body.encode(errors="replace"), exact=False) if isinstance(body, str) else body)


def listed_in(holder: dict[str, Any]) -> list[Any]:
    return as_list(holder.get("messages")) or as_list(holder.get("input"))


def request_in(line: dict[str, Any]) -> dict[str, Any]:
    """The object that holds the line's list of all messages so far, if it has one."""
    request = as_dict(line.get("request"))
    return next(filter(listed_in, (line, request, _body(line), _body(request))), {})


def response_in(number: int, line: dict[str, Any], time: object) -> Message | None:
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
    rows = (
        row[5:] for row in as_text(stream).encode(errors="replace").splitlines() if row.startswith(b"data:")
    )
    return [event for row in rows if (event := load_object(row, exact=False))]


def _assembled(events: list[dict[str, Any]]) -> dict[str, Any]:
    """A streamed response as it would have come whole, from Anthropic's API or either of OpenAI's."""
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
