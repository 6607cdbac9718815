"""The conversation in a PI-Desktop transcript, where one line holds a tool's call and its result. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.profiles.jsonline import as_dict, as_list, as_text
from rolloutd.profiles.messages import Message, each_line, left_out, text_of, to_message


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    return each_line(lines, _read)


def _read(number: int, line: dict[str, Any]) -> list[Message]:
    if line.get("type") != "message":
        return [left_out(number, line.get("type"))]
    meta = as_dict(line.get("meta"))
    message = to_message(number, meta | line, line.get("createdAt"))
    if calls := [
        each for each in map(as_dict, as_list(line.get("blocks"))) if each.get("type") == "tool_call"
    ]:
        message.text = "\n".join(text_of(each.get("result")) or as_text(each.get("text")) for each in calls)
        name = as_text(line.get("toolName"))
        message.tool_calls = [
            {"name": as_text(each.get("name")) or name, "input": each.get("args")} for each in calls
        ]
    if meta.get("parentToolCallId"):
        message.thread, message.is_aside = as_text(meta.get("agentName")) or "subagent", True
    return [message]
