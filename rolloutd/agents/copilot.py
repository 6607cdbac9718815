"""Describes Copilot CLI, which resumes from `<id>/events.jsonl` and the rest of that folder.

It deletes no sessions, but a rewind cuts the log short. `conversation/copilot.py` reads its events.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path

from rolloutd.agents.agent import Agent
from rolloutd.agents.counts import Record
from rolloutd.agents.live import is_alive
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS, as_dict, as_text, glance

_LOG = "events.jsonl"
_IN_SESSION = re.compile(r"(.*?/session-state/[^/]+)(/.*)?")
_DATABASE_OR_LOCK = re.compile(r".*\.(db|sqlite3?)(-wal|-shm|-journal)?|inuse\.\d+\.\w+|\..*\.lock")


class Copilot(Agent):
    def keeps(self, folder: Path, name: str) -> bool:
        return not (_DATABASE_OR_LOCK.fullmatch(name) or folder.name == ".session-operation-locks")

    def appends_to(self, file: Path) -> bool:
        """Return whether this file is a session's log or a copy of one, which is written line by line.

        Any other JSONL file in a session's folder is one that the model has written.
        """
        return super().appends_to(file) and bool(
            self.resume_id(file.with_name(self.original_name(file.name)))
        )

    def id_at(self, log: Path) -> str:
        """Return the id of the session whose log has this path, which is normally the name of its folder.

        Early versions wrote `<id>.jsonl`, with no folder.
        """
        return log.parent.name if log.name == _LOG else super().id_at(log)

    def resume_id(self, log: Path) -> str:
        return self.id_at(log) if log.name == _LOG or log.parent.name == self.folder else ""

    def resume_command(self, session: str) -> list[str]:
        return ["copilot", "--resume", session]

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        match = _IN_SESSION.fullmatch(str(folder))
        return Path(match[1], _LOG) if match and match[2] else None

    def log_owning_file(self, folder: Path, name: str) -> Path | None:
        is_side_file = folder.parent.name == self.folder and self.original_name(name) != _LOG
        return folder / _LOG if is_side_file else None

    def is_running(self, log: Path) -> bool:
        return any(is_alive(each.name.split(".")[1]) for each in log.parent.glob("inuse.*.lock"))

    def counts_file(self, log: Path) -> Path | None:
        """Return a file for this log's token counts, among Copilot CLI's telemetry exports.

        In `session-state`, the file would be listed as a session. Return None for any file but a session's
        `events.jsonl`.
        """
        is_own_log = self.resume_id(log) and log.name == _LOG
        return log.parents[2] / "otel" / f"{COUNTS}-{log.parent.name}.jsonl" if is_own_log else None

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Yield an OpenTelemetry span for each response, as Copilot CLI would export it."""
        rest = iter(lines)
        first = next(rest, b"")
        session = as_text(as_dict(glance(first).get("data")).get("sessionId"))
        for message in self.read_messages(chain([first], rest)):
            with suppress(ValueError):  # A response without a time belongs to no day.
                if (tokens := message.tokens) and any(tokens):
                    yield {
                        "type": "span",
                        "traceId": message.response or session,
                        "spanId": message.response or f"{message.line}-{message.model}",
                        "endTime": [int(datetime.fromisoformat(message.time).timestamp()), 0],
                        "attributes": {
                            "gen_ai.operation.name": "chat",
                            "gen_ai.conversation.id": session,
                            "gen_ai.response.model": message.model,
                            "gen_ai.usage.input_tokens": sum(tokens) - tokens.output,
                            "gen_ai.usage.output_tokens": tokens.output,
                            "gen_ai.usage.cache_read.input_tokens": tokens.cache_read,
                            "gen_ai.usage.cache_write.input_tokens": tokens.cache_write,
                        },
                    }

    def project_in(self, line: bytes) -> str:
        data = as_dict(glance(line).get("data")) if b'"cwd"' in line else {}
        return as_text(as_dict(data.get("context")).get("cwd")) or as_text(data.get("cwd"))

    def title_outside(self, log: str) -> str:
        with suppress(OSError), open(log.removesuffix(_LOG) + self.title_file, "rb") as file:
            return self.title_in_file(file.read())
        return ""

    def title_in_file(self, data: bytes) -> str:
        """Return the name that the user gave the session, from the bytes of `workspace.yaml`, or "".

        A name that the user did not give is only the first prompt again, so it is ignored.
        """
        text = data.decode(errors="replace")
        name = re.search(r"(?m)^name: (.*(?:\n  .*)*)", text) if "\nuser_named: true" in text else None
        return _yaml_text(name[1]) if name else ""


def _yaml_text(value: str) -> str:
    """Return the text of a YAML scalar, whether it is plain, quoted or a block."""
    if value.startswith("'"):
        return value[1:-1].replace("''", "'")
    if value.startswith('"'):
        return as_text(glance(b'{"text":%b}' % value.encode()).get("text")) or value[1:-1]
    return " ".join((value.partition("\n")[2] if value.startswith(("|", ">")) else value).split())


AGENT = Copilot(
    "copilot",
    "Copilot CLI",
    home=".copilot",
    home_variable="COPILOT_HOME",
    folder="session-state",
    recursive=True,
    signature=(b'"type":"session.start"',),
    remedy="Copilot CLI needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    turn_id=rb'"id": ?"([^"]+)", ?"timestamp"',
    silent_kinds=kinds(
        "session assistant tool hook permission subagent skill system model external_tool abort"
    ),
    rewinds_by_cutting=True,
    offered_method="vault",
    may_be_freed=True,
    shares_counts=True,
    title_file="workspace.yaml",
    left_by_rm="Copilot CLI's databases keep their own copy of a session's text. Delete it in the app too.",
    quoted_in=("command-history-state.json", "logs/*", "otel/*", "session-state/*"),
    temporary_files=("*copilot-tool-output-*",),
)
