"""The conversation in a Claude Code transcript. No I/O.

A response has a line for each of its blocks, and each line has its usage. Lines can be appended again.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.profiles.jsonline import as_dict, as_text, glance
from rolloutd.profiles.messages import REPEATED, Message, each_line, joined, left_out, to_message
from rolloutd.profiles.prompts import first_prompt

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}  # best first


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    seen: set[str] = set()

    def read(number: int, line: dict[str, Any]) -> list[Message]:
        said, uuid = as_dict(line.get("message")), as_text(line.get("uuid"))
        if line.get("type") not in ("user", "assistant", None) or not said:
            return [left_out(number, line.get("type"))]
        if uuid and uuid in seen:
            return [left_out(number, REPEATED)]
        seen.add(uuid)
        message = to_message(number, {"role": line.get("type")} | said, line.get("timestamp"))
        if as_text(said.get("id")):
            message.response = f"{said['id']} {as_text(line.get('requestId'))}"
        if line.get("isSidechain"):
            message.thread, message.is_aside = "subagent", True
        if line.get("isMeta") and message.role == "user":
            message.role = "system"
        return [message]

    return joined(each_line(lines, read), lambda held, part: held[0].response == part.response != "")


def read_title(lines: list[bytes]) -> str:
    found = [
        glance(line) for line in lines if len(line) < 4096 and (b'-title"' in line or b'"summary"' in line)
    ]
    for kind, key in _TITLES.items():
        for line in reversed(found):
            if line.get("type") == kind and (title := as_text(line.get(key)).strip()):
                return title
    return first_prompt(read_messages(lines))
