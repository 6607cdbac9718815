"""magic-agent's event log is the history that its UI shows.

The app holds one descriptor for a whole turn, and may rename or merge the file meanwhile.
"""

from collections.abc import Iterable, Iterator

from rolloutd.agents.agent import Agent, Use, Writing
from rolloutd.agents.magic_agent.lean import EventReader, MagicAgentLean
from rolloutd.conversation.messages import Message, left_out, unreadable
from rolloutd.jsonline import as_text, load_object

_ROLES = {
    "user": "user",
    "text": "assistant",
    "thinking": "assistant",
    "tool_use": "assistant",
    "tool_result": "tool",
    "error": "error",
}


class MagicAgent(Agent):
    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        """Joins each item's streamed fragments, as the app's replay does."""
        reader = EventReader()
        message, current = None, None
        for number, line in enumerate(lines, 1):
            parsed = reader.read(line)
            event = parsed.fields if parsed else load_object(line, exact=False)
            if event is None:
                yield from unreadable(number, line)
                continue
            kind, text = as_text(event.get("kind")), as_text(event.get("text"))
            item = (kind, event.get("item_id")) if kind in ("text", "thinking") else None
            if kind not in _ROLES and kind != "turn_end":
                yield left_out(number, kind)
                continue
            if message and (item is None or item != current):
                yield message
                message = None
            current = item
            if kind not in _ROLES:
                continue
            message = message or Message(number, _ROLES[kind], time=as_text(event.get("at")))
            if kind == "thinking":
                message.thinking += text
            elif kind == "tool_use":
                message.tool_calls.append({"name": as_text(event.get("name")), "input": text})
            else:
                message.text += text or as_text(event.get("error"))
        if message:
            yield message


AGENT = MagicAgent(
    "magic-agent",
    "magic-agent",
    home=".magic-agent",
    folder="sessions",
    signature=(b'"seq":', b'"at":', b'"kind":'),
    quoted_in=("sessions/*", "logs/*"),
    use=Use.SHOWN,
    writing=Writing(MagicAgentLean, idle_only=True, only_with=b'"snapshot":', has_growing_text=True),
)
