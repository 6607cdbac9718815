"""Reads the messages in a Codex log.

A response has a line for each of its items. Its usage follows in a `token_count` event, which comes again
with the same running total when only the rate limits have changed. A fork or a subagent may begin by
replaying its parent's events, with new times.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from rolloutd.agents.conversation.messages import Message, each_line, joined, left_out, to_message
from rolloutd.agents.conversation.prompts import typed_in
from rolloutd.agents.conversation.tokens import Tokens, count_in, tokens_in
from rolloutd.jsonline import as_dict, as_list, as_text, glance


def read_messages(lines: Iterable[bytes]) -> Iterator[Message]:
    """Yield the messages in a Codex log's lines, joining the items of each response into one message."""
    return joined(each_line(lines, _Reader().read), _belongs)


def lines_rolled_back(lines: Iterable[bytes]) -> set[int]:
    """Return the numbers of the lines of the turns that the user has taken back."""
    prompts, left = list[int](), set[int]()
    for number, line in enumerate(lines, 1):
        if b'"thread_rolled_back"' in line[:200]:
            turns = count_in(as_dict(glance(line).get("payload")), "num_turns")
            if turns and prompts:
                left.update(range(prompts[-min(turns, len(prompts))], number))
                del prompts[-turns:]
        elif b'"role":"user"' in line[:400]:
            prompts += (
                number for each in read_messages([line]) if each.role == "user" and typed_in(each.text)
            )
    return left


def _belongs(held: list[Message], part: Message) -> bool:
    """Return whether `part` continues the response in `held[0]`, which any tool results follow in `held`.

    A response ends with its usage or, in a log that records no usage, with a tool's result.
    """
    return not held[0].tokens and (len(held) == 1 or bool(part.tokens))


class _Reader:
    def __init__(self) -> None:
        self._model = self._thread = self._parent = ""
        self._total = Tokens()
        self._prompts: set[int] = set()
        # These are the requests that no event has counted, by their ids.
        self._uncounted: dict[str, Message] = {}
        self._compactions: set[str] = set()

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        kind, payload, time = line.get("type"), as_dict(line.get("payload")), as_text(line.get("timestamp"))
        found = []
        if kind == "session_meta":
            self._begin(payload)
        elif kind == "turn_context":
            self._model = as_text(payload.get("model"))
        elif kind == "event_msg" and payload.get("type") == "token_count":
            found = self._cost(number, as_dict(payload.get("info")), time)
        elif kind == "token_usage_record":
            name, tokens = (
                as_text(payload.get("response_id")),
                tokens_in(as_dict(payload.get("usage")), input_has_cached=True),
            )
            model = as_text(payload.get("model")) or self._model
            self._uncounted[name] = Message(
                number, "usage", time=time, model=model, tokens=tokens, response=name
            )
            found = self._cost_of_compactions()
        elif kind == "compacted":
            self._compactions.add(as_text(payload.get("compaction_response_id")))
            found = [*self._surviving_prompts(number, payload, time), *self._cost_of_compactions()]
        elif kind in ("response_item", None) or not payload:  # The oldest rollouts have bare items.
            message = to_message(number, payload or line, time)
            message.model = self._model if message.role == "assistant" else ""
            if message.role == "user":
                self._prompts.add(hash(typed_in(message.text)))
            found = [message] if not message.is_empty or message.role == "tool" else []
            kind = payload.get("type", kind)
        return found or [left_out(number, kind, time)]

    def _begin(self, meta: dict[str, Any]) -> None:
        """Note which thread this log belongs to, from its header.

        A fork that copies its parent's lines copies their header too.
        """
        spawn = as_dict(as_dict(as_dict(meta.get("source")).get("subagent")).get("thread_spawn"))
        if self._thread:
            self._parent = self._parent or as_text(meta.get("id"))
        else:
            self._thread = as_text(meta.get("id"))
            self._parent = as_text(meta.get("forked_from_id")) or as_text(spawn.get("parent_thread_id"))

    def _surviving_prompts(self, number: int, compacted: dict[str, Any], time: str) -> Iterator[Message]:
        """Yield the prompts that only this context compaction still has, as after Codex rewrote the log."""
        for item in map(as_dict, as_list(compacted.get("replacement_history"))):
            message = to_message(number, item, time)
            is_summary = bool(compacted.get("message")) and message.text == compacted["message"]
            typed = typed_in(message.text) if message.role == "user" and not is_summary else ""
            if typed and hash(typed) not in self._prompts:
                self._prompts.add(hash(typed))
                yield message

    def _cost_of_compactions(self) -> list[Message]:
        """Return the token usage of context compactions that Codex's running total leaves out."""
        return [self._uncounted.pop(name) for name in self._compactions & self._uncounted.keys() if name]

    def _cost(self, number: int, info: dict[str, Any], time: str) -> list[Message]:
        """Return a message with the tokens of a `token_count` event, or [] if it counts nothing new."""
        before, running = self._total, as_dict(info.get("total_token_usage"))
        if running:
            self._total = tokens_in(running, input_has_cached=True)
        # A fork's total starts from its parent's, so the difference serves only where there is nothing else.
        if usage := as_dict(info.get("last_token_usage")):
            tokens = tokens_in(usage, input_has_cached=True)
        else:
            tokens = Tokens(*(max(0, now - then) for now, then in zip(self._total, before, strict=True)))
        if not any(tokens) or (running and self._total == before):
            return []
        self._uncounted = {name: each for name, each in self._uncounted.items() if each.tokens != tokens}
        message = Message(number, "assistant", time=time, model=self._model, tokens=tokens)
        message.usage = usage or tokens._asdict()
        if self._thread and running:
            message.response = f"{self._thread} {self._total} {tokens}"
            if self._parent not in ("", self._thread):
                message.original = f"{self._parent} {self._total} {tokens}"
        return [message]
