"""Codex resumes from its rollouts, and its forks point into them by byte offset.

A response has a line for each of its items. Its usage follows in a `token_count` event, which comes again
with the same running total when only the rate limits have changed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from rolloutd.agents.agent import Agent, Limits
from rolloutd.agents.conversation.messages import (
    Message,
    Tokens,
    each_line,
    joined,
    left_out,
    to_message,
    tokens_in,
)
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.places import Use
from rolloutd.jsonline import COUNTS, as_dict, as_text, glance
from rolloutd.units import DAY

# A thread that was reverted goes on in a new file, whose name has that file's own id after the thread's.
_NAME = r"(rollout-[\dT-]{19}-([^_]+))(?:_.+)?\.jsonl"
_ARCHIVED, _THREAD_NAMES = "archived_sessions", "session_index.jsonl"
_SPAWNED_BY = shape("", subagent=shape("", thread_spawn=shape("parent_thread_id")))
_COUNTED = {
    "session_meta": shape("id timestamp forked_from_id history_base", source=_SPAWNED_BY),
    "turn_context": shape("model"),
    "thread_settings_applied": shape("type thread_id", thread_settings=shape("service_tier")),
    "token_count": shape("type", info=shape("total_token_usage last_token_usage model")),
    "token_usage_record": shape("thread_id response_id model service_tier usage thread_token_usage"),
    "compacted": shape("compaction_response_id"),
}
OLDEST = "0.152.1"


class Codex(Agent):
    def folder_names(self) -> tuple[str, ...]:
        return (self.folder, _ARCHIVED)

    def roots_with(self, root: Path) -> list[Path]:
        return [root.with_name(name) for name in self.folder_names()]

    def id_of(self, name: str) -> str:
        return match[1] if (match := re.fullmatch(_NAME, name)) else super().id_of(name)

    def resume_id(self, log: Path) -> str:
        return match[2] if (match := re.fullmatch(_NAME, log.name)) else ""

    def resume_command(self, session: str) -> list[str]:
        return ["codex", "resume", session]

    def before_resuming(self, log: Path, session: str) -> list[str]:
        return ["codex", "unarchive", session] if _ARCHIVED in log.parts else []

    def counts_file(self, log: Path) -> Path | None:
        """Return a file for this log alone, since ccusage tells a fork's counts by its first line."""
        return log.with_name(f"{COUNTS}-{xxh3_64_hexdigest(os.fsencode(log.name))}.jsonl")

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Yield the lines that ccusage reads, except those that only repeat the last of their kind."""
        latest: dict[str, object] = {}
        for line in records_with(lines, *(b'"%b"' % each.encode() for each in _COUNTED)):
            payload = as_dict(line.get("payload"))
            kind = as_text((payload if line.get("type") == "event_msg" else line).get("type"))
            if kind in _COUNTED and (kind != "token_count" or payload.get("info")):
                counted = cut_to(line, shape("timestamp ordinal type", payload=_COUNTED[kind]))
                if latest.get(kind) != counted.get("payload"):
                    latest[kind] = counted.get("payload")
                    yield counted

    def looks_like(self, head: bytes) -> bool:
        return super().looks_like(head.partition(b"\n")[0])

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        return joined(each_line(lines, _Reader().read), _belongs)

    def title_of(self, lines: list[bytes]) -> str:
        events = (glance(line) for line in reversed(lines) if b'"thread_name_updated"' in line[:200])
        names = (as_text(as_dict(each.get("payload")).get("thread_name")) for each in events)
        return next(filter(None, names), "") or super().title_of(lines)

    def title_outside(self, log: str) -> str:
        """It keeps the names that a user has given in an index of their own."""
        if match := re.fullmatch(rf"(.*)/(?:sessions|{_ARCHIVED})/(?:\d+/)*{_NAME}", log):
            with suppress(OSError):
                index = f"{match[1]}/{_THREAD_NAMES}"
                return _thread_names(index, os.stat(index).st_mtime_ns).get(match[3], "")
        return ""

    def title_lists(self, root: Path) -> list[Path]:
        return [root.with_name(_THREAD_NAMES)]


@lru_cache(2)
def _thread_names(index: str, _mtime_ns: int) -> dict[str, str]:
    entries = map(glance, Path(index).read_bytes().splitlines())
    return {as_text(each.get("id")): as_text(each.get("thread_name")) for each in entries}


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


AGENT = Codex(
    "codex",
    "Codex",
    home=".codex",
    home_variable="CODEX_HOME",
    folder="sessions",
    pattern="rollout-*.jsonl",
    recursive=True,
    signature=(b'"type":"session_meta"',),
    limits=Limits(idle_after=7 * DAY),
    remedy="Codex needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    offered_method="native",
    quoted_in=("history.jsonl", _THREAD_NAMES, "log/*", "shell_snapshots/*", "memories/*.md", "*sessions/*"),
    how_to_delete="Its forks point into them, so let Codex do it: `codex delete ID`.",
)
