"""The conversation in a Codex rollout. No I/O.

A response has a line for each of its items. Its usage follows in a `token_count` event, which comes again
with the same running total when only the rate limits have changed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.profiles.jsonline import as_dict, as_text, glance
from rolloutd.profiles.messages import Message, each_line, joined, left_out, to_message
from rolloutd.profiles.prompts import first_prompt
from rolloutd.profiles.tokens import Tokens, tokens_in


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    return joined(each_line(lines, _Reader().read), _belongs)


def _belongs(held: list[Message], part: Message) -> bool:
    """The event ends a response. Old rollouts have none, and there a tool's result does."""
    return not held[0].tokens and (len(held) == 1 or bool(part.tokens))


class _Reader:
    def __init__(self) -> None:
        self._model = self._thread = ""
        self._total = Tokens()

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        kind, payload, time = line.get("type"), as_dict(line.get("payload")), as_text(line.get("timestamp"))
        if kind == "session_meta":  # a fork that copies its parent's lines copies this one too
            self._thread = as_text(payload.get("id"))
        elif kind == "turn_context":
            self._model = as_text(payload.get("model"))
        elif kind == "event_msg" and payload.get("type") == "token_count":
            return [self._cost(number, as_dict(payload.get("info")), time)]
        elif kind in ("response_item", None) or not payload:  # the oldest rollouts have bare items
            message = to_message(number, payload or line, time)
            message.model = self._model if message.role == "assistant" else ""
            if not message.is_empty or message.role == "tool":
                return [message]
            kind = payload.get("type", kind)
        return [left_out(number, kind)]

    def _cost(self, number: int, info: dict[str, Any], time: str) -> Message:
        before, running = self._total, as_dict(info.get("total_token_usage"))
        if running:
            self._total = tokens_in(running, input_has_cached=True)
        # A fork's total starts from its parent's, so the difference serves only where there is nothing else.
        if usage := as_dict(info.get("last_token_usage")):
            tokens = tokens_in(usage, input_has_cached=True)
        else:
            tokens = Tokens(*(max(0, now - then) for now, then in zip(self._total, before, strict=True)))
        if not any(tokens) or (running and self._total == before):
            return left_out(number, "event_msg")
        response = f"{self._thread} {self._total} {tokens}" if self._thread and running else ""
        usage = usage or tokens._asdict()
        return Message(
            number, "assistant", usage=usage, time=time, model=self._model, tokens=tokens, response=response
        )


def read_title(lines: list[bytes]) -> str:
    named = (
        as_dict(glance(line).get("payload"))
        for line in reversed(lines)
        if b'"thread_name_updated"' in line[:200]
    )
    return next(filter(None, (as_text(each.get("thread_name")) for each in named)), "") or first_prompt(
        read_messages(lines)
    )
