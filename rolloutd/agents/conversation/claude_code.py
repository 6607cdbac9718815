"""Reads the messages in a transcript of Claude Code's.

A response has a line for each of its blocks, and each line has its usage. Lines can be appended again. What
the user types while the agent works waits in a queue, and has no line of the usual kind.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.agents.conversation.messages import (
    REPEATED,
    Message,
    each_line,
    joined,
    left_out,
    text_of,
    to_message,
)
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.agents.conversation.tokens import tokens_in
from rolloutd.jsonline import as_dict, as_list, as_text


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield the messages in a transcript's lines, joining the lines of each response into one message."""
    return joined(
        each_line(lines, _Reader().read), lambda held, part: held[0].response == part.response != ""
    )


class _Reader:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._queue: deque[str] = deque()
        self._taken: list[str] = []  # These prompts have left the queue, and an attachment may repeat them.

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        kind, uuid, time = line.get("type"), as_text(line.get("uuid")), as_text(line.get("timestamp"))
        if uuid and uuid in self._seen:
            return [left_out(number, REPEATED)]
        self._seen.add(uuid)
        if kind in ("user", "assistant", None) and (said := as_dict(line.get("message"))):
            found = self._turn(number, {"role": kind} | said, time)
        elif typed := self._typed_elsewhere(line):
            found = [Message(number, "user", typed, time=time)]
        else:
            return [left_out(number, kind)]
        for each in found:
            each.origin = as_text((as_dict(line.get("forkedFrom")) or line).get("sessionId"))
            if line.get("isSidechain"):
                each.thread, each.is_aside = "subagent", True
            if each.role == "user" and (line.get("isMeta") or line.get("isCompactSummary")):
                each.role = "system"
        return found

    def _turn(self, number: int, said: dict[str, Any], time: str) -> list[Message]:
        """Return a line's message, and the cost of any advisor that it asked, which no other count includes.

        A side question's log repeats responses under new request ids, so the message's id alone names one.
        """
        found = [to_message(number, said, time)]
        found[0].response = as_text(said.get("id"))
        for at, step in enumerate(map(as_dict, as_list(as_dict(said.get("usage")).get("iterations")))):
            name = f"{found[0].response or number} advisor {at}"
            if step.get("type") == "advisor_message" and name not in self._seen:
                self._seen.add(name)
                model = as_text(step.get("model"))
                found.append(
                    Message(number, "usage", time=time, model=model, tokens=tokens_in(step), response=name)
                )
        return found

    def _typed_elsewhere(self, line: dict[str, Any]) -> str:
        """Return this line's prompt if it was typed mid-turn, or its command if that never reached the model.

        Return an empty string if the line has neither. Older versions log such a prompt only as it enters and
        leaves the queue. Newer ones add an attachment.
        """
        attachment, operation = as_dict(line.get("attachment")), line.get("operation")
        content = text_of(line.get("content"))
        if attachment.get("type") == "queued_command" and attachment.get("commandMode") in ("prompt", None):
            if (prompt := text_of(attachment.get("prompt"))) not in self._taken:
                return prompt
            self._taken.remove(prompt)
        elif line.get("subtype") == "local_command" and "<command-name>" in content:
            return content
        elif operation == "enqueue":
            self._queue.append(content)
        elif operation == "popAll":  # The user has taken them back to edit them.
            self._queue.clear()
        elif operation in ("dequeue", "remove") and self._queue:
            self._queue.remove(prompt := content if content in self._queue else self._queue[0])
            # One that is dequeued gets a turn of its own, and one that names its text gets an attachment.
            if operation == "remove" and not content and typed_in(prompt):
                self._taken.append(prompt)
                return prompt
        return ""
