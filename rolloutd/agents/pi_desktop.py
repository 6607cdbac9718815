"""Describes PI-Desktop, whose transcripts are the user's only copy of their sessions.

One line holds both a tool's call and its result.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.agents.agent import Agent
from rolloutd.agents.conversation.messages import Message, each_line, left_out, text_of, to_message
from rolloutd.agents.places import Use
from rolloutd.jsonline import as_dict, as_list, as_text
from rolloutd.units import MiB


class PiDesktop(Agent):
    def looks_like(self, head: bytes) -> bool:
        return super().looks_like(head.partition(b"\n")[0])

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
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


AGENT = PiDesktop(
    "pi-desktop",
    "PI-Desktop",
    home=".pi-desktop",
    home_variable="PI_DESKTOP_DATA_DIR",
    folder="sessions",
    ignore="*.revisions.jsonl",
    landmark="pi.sqlite",
    signature=(b'"type":"session"', b'"sessionId"'),
    warn_at=(64 * MiB, 128 * MiB),
    remedy="Quit PI-Desktop and run `rolloutd offload` on it to move its images out.",
    quoted_in=("sessions/*.revisions.jsonl", "sessions/*.inflight.json", "logs/*"),
    use=Use.RESUMED,
)
