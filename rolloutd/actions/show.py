"""Chooses the messages of a log that `show` and the MCP server give."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rolloutd.agents.conversation.messages import Message
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.log.reading.reader import History

TURNS_AROUND = 3  # So many prompts and replies are given on each side of a line.


def messages_of(history: History) -> Iterator[Message]:
    """Yield a log's messages, marking those that lie on a branch which the agent has abandoned."""
    abandoned = history.profile().abandoned_lines(history.lines())
    for message in history.messages():
        message.is_abandoned |= message.line - history.first.lines in abandoned
        yield message


def as_dialogue(message: Message) -> Message | None:
    """Return only what the user typed or the agent answered in a message, or None if it has neither."""
    text = typed_in(message.text) if message.role == "user" else message.text
    is_said = message.role in ("user", "assistant") and text.strip()
    return replace(message, text=text, thinking="", tool_calls=[]) if is_said else None


def around(messages: Iterable[Message], line: int) -> Iterator[Message]:
    """Yield the messages from a few turns before a line to a few turns after it."""
    turns, after = deque([list[Message]()], TURNS_AROUND + 1), 0
    for message in messages:
        is_turn = as_dialogue(message) is not None
        if message.line < line:
            turns.append([message]) if is_turn else turns[-1].append(message)
            continue
        yield from (each for turn in list(turns)[-TURNS_AROUND:] for each in turn)
        turns.clear()
        if (after := after + (is_turn and message.line > line)) > TURNS_AROUND:
            return
        turns.append([])
        yield message
    yield from (each for turn in list(turns)[-TURNS_AROUND:] for each in turn)
