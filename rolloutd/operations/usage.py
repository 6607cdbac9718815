"""Adds up tokens, each response once. Read-only."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rolloutd.conversation.messages import LEFT_OUT, NOT_JSON, TOO_LONG, Message
from rolloutd.conversation.tokens import Tokens
from rolloutd.errors import RolloutdError, about, explain
from rolloutd.heartbeat import Progress
from rolloutd.history.reader import History
from rolloutd.history.title import title_of
from rolloutd.operations.targets import Target, sessions_for
from rolloutd.sessions.session import ids_of
from rolloutd.text import plural

GROUPINGS = ("session", "day", "model")
UNKNOWN = "unknown"


class Response(NamedTuple):
    session: Path
    day: str
    model: str
    tokens: Tokens


class Responses:
    """A fork, or a resumed session, may hold its parent's responses again."""

    def __init__(self) -> None:
        self.each: dict[str | int, Response] = {}

    def add(self, message: Message, session: Path) -> None:
        if message.tokens and any(message.tokens):
            key = message.response or len(self.each)
            if key not in self.each or sum(message.tokens) > sum(self.each[key].tokens):
                self.each[key] = Response(
                    session, _day(message.time), message.model or UNKNOWN, message.tokens
                )

    @property
    def total(self) -> Tokens:
        return Tokens.total_of(each.tokens for each in self.each.values())


def _day(time: str) -> str:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(time).astimezone().date().isoformat()
    return UNKNOWN


class Row(NamedTuple):
    key: str
    responses: int
    tokens: Tokens
    path: Path | None = None  # these three are a session's
    agent: str = ""
    title: str = ""

    def to_json(self, by: str) -> dict[str, object]:
        about = {"path": self.path, "profile": self.agent, "title": self.title} if self.path else {}
        return {by: self.key, **about, "responses": self.responses, **self.tokens._asdict()}


@dataclass
class UsageReport:
    by: str
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def total(self) -> Row:
        return Row(
            "total", sum(row.responses for row in self.rows), Tokens.total_of(row.tokens for row in self.rows)
        )

    def to_json(self) -> dict[str, object]:
        return {
            "by": self.by,
            "rows": [row.to_json(self.by) for row in self.rows],
            "totals": {"responses": self.total.responses, **self.total.tokens._asdict()},
            "warnings": self.warnings,
            "errors": self.errors,
        }


def add_up(targets: Sequence[Target], by: str, progress: Progress) -> UsageReport:
    report, responses, sessions = UsageReport(by), Responses(), sessions_for(targets)
    files = {
        log: session.log.source  # a subagent counts towards its session
        for session in sessions
        for log in session.current_logs()
        if log is session.log or log.source.suffix == ".jsonl"
    }
    described: dict[Path, tuple[str, str]] = {}
    with progress("Reading", len(files)) as heartbeat:
        # Oldest first, so that a response counts towards the session that it was made in.
        for log in sorted(files, key=lambda each: each.outline().mtime):
            source = log.source
            try:
                with about(source), log.history() as history:
                    notes = [*history.warnings(), *_count(history, responses, files[log])]
                    described[source] = history.profile().name, title_of(history) if by == "session" else ""
                report.warnings += [f"{source}: {each}." for each in notes]
            except (OSError, RolloutdError) as error:
                report.errors.append(explain(error))
            heartbeat(1)
    groups = defaultdict(list)
    for response in responses.each.values():
        groups[getattr(response, by)].append(response.tokens)
    ids = ids_of(sessions)
    for key, group in groups.items():
        counts = len(group), Tokens.total_of(group)
        report.rows.append(
            Row(ids[key], *counts, key, *described.get(key, ("", "")))
            if by == "session"
            else Row(key, *counts)
        )
    report.rows.sort(key=lambda row: (0 if by == "day" else -sum(row.tokens), row.key))
    return report


def _count(history: History, responses: Responses, session: Path) -> list[str]:
    """Returns what could not be counted."""
    unread = Counter[str]()
    for message in history.messages():
        responses.add(message, session)
        if message.role == LEFT_OUT and message.text in (TOO_LONG, NOT_JSON):
            unread[message.text] += 1
    return [f"{plural(count, 'line')} not counted: {why}" for why, count in unread.items()]
