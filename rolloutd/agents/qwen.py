"""Describes Qwen Code, which resumes from `chats/<id>.jsonl`.

It deletes no chat, but it deletes subagents' logs after 30 days.

Its lines are linked like Claude Code's, and hold messages in Gemini's format. Each request's tokens stand in
a telemetry line, even those of requests that leave no message, and again with the message.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from rolloutd.agents.agent import Agent
from rolloutd.agents.conversation.messages import Message, each_line, from_parts, left_out
from rolloutd.agents.conversation.tokens import Tokens, count_in
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.live import is_alive, record_in, setting_in
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS, as_dict, as_text, glance

_RUNTIME_VARIABLE = "QWEN_RUNTIME_DIR"
_ID = r"[0-9a-fA-F-]{32,36}"
_OF_SUBAGENTS = re.compile(rf"(.*)/subagents/({_ID})(?:/.*)?")
_BESIDE_CHAT = re.compile(rf"({_ID})\.(?:\w+\.json|ledger\.jsonl)")
_IN_MESSAGE = ("promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "totalTokenCount")
_IN_EVENT = ("input_token_count", "cached_content_token_count", "output_token_count", "total_token_count")


def _holds_chats(folder: Path) -> bool:
    return folder.name == "chats" or folder.parts[-2:] == ("chats", "archive")


class Qwen(Agent):
    def _setting(self) -> str:
        chosen = setting_in(super().homes()[0] / "settings.json", "advanced", "runtimeOutputDir")
        return os.path.expanduser(os.path.expandvars(chosen))

    def homes(self) -> list[Path]:
        chosen = os.environ.get(_RUNTIME_VARIABLE) or ("" if self.why_not_followed() else self._setting())
        return [Path(chosen).expanduser().absolute(), *super().homes()] if chosen else super().homes()

    def why_not_followed(self) -> str:
        chosen = "" if os.environ.get(_RUNTIME_VARIABLE) else self._setting()
        is_followed = not chosen or os.path.isabs(chosen)
        return "" if is_followed else "its advanced.runtimeOutputDir setting is a path in each project"

    def configured_folders(self) -> list[Path]:
        """Return Qwen Code's runtime folder and the one in its home, or [] if it writes only in its home.

        When it writes outside its home, the home still has its checkpoints.
        """
        runtime, own = self.homes()[0], super().homes()[0]
        return [] if runtime == own else [runtime / self.folder, own / self.folder]

    def default_folders(self) -> list[Path]:
        return self.configured_folders() or super().default_folders()

    def roots_with(self, root: Path) -> list[Path]:
        return both if root in (both := self.configured_folders()) else super().roots_with(root)

    def variables(self) -> tuple[str, ...]:
        return (self.home_variable, _RUNTIME_VARIABLE)

    def variables_for(self, home: Path) -> dict[str, str]:
        """Return the environment variables that make Qwen Code use this home.

        A folder without settings holds only what Qwen Code writes as it runs, so only the runtime variable is
        set for such a folder.
        """
        is_whole = os.path.exists(home / "settings.json")
        return dict.fromkeys(self.variables() if is_whole else [_RUNTIME_VARIABLE], str(home))

    def keeps(self, folder: Path, name: str) -> bool:
        is_side_file = self.log_owning(folder, os.path.lexists) or self.log_owning_file(folder, name)
        return _holds_chats(folder) or bool(is_side_file)

    def log_in(self, project: Path, session: str) -> Path:
        return project / "chats" / f"{session}.jsonl"

    def resume_id(self, log: Path) -> str:
        is_chat = log.suffix == ".jsonl" and not _BESIDE_CHAT.fullmatch(log.name)
        return log.stem if is_chat and _holds_chats(log.parent) else ""

    def standing_for(self, log: Path) -> Path:
        return log.parent.with_name(log.name) if log.parent.name == "archive" else log

    def resume_command(self, session: str) -> list[str]:
        return ["qwen", "--resume", session]

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        match = _OF_SUBAGENTS.fullmatch(str(folder))
        return Path(match[1], "chats", f"{match[2]}.jsonl") if match else super().log_owning(folder, exists)

    def log_owning_file(self, folder: Path, name: str) -> Path | None:
        match = _holds_chats(folder) and _BESIDE_CHAT.fullmatch(self.original_name(name))
        return folder / f"{match[1]}.jsonl" if match else super().log_owning_file(folder, name)

    def is_running(self, log: Path) -> bool:
        """Return whether Qwen Code says that this chat is running now.

        It lists the sessions that run at a terminal, and locks those that an editor has open. `qwen -p` does
        neither, so its sessions are missed.
        """
        root = self.nearest_root(log.parent)
        for home in {*self.homes(), *([root.parent] if root else [])}:
            listed = map(record_in, home.glob("sessions/*.json"))
            records = [each for each in listed if each.get("sessionId") == log.stem]
            records.append(record_in(home / "tmp/session-writer-locks" / f"{log.stem}.lock"))
            if any(each.get("state") != "sealed" and is_alive(each.get("pid")) for each in records):
                return True
        return False

    def counts_file(self, log: Path) -> Path | None:
        """Return a file for this chat's token counts, or None if the log does not lie directly in `chats`.

        The file lies among the chats, where Qwen Code lists only those that are named by an id.
        """
        return (
            log.with_name(f"{COUNTS}-{log.name}")
            if log.parent.name == "chats" and self.resume_id(log)
            else None
        )

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        wanted = shape("uuid sessionId timestamp type model usageMetadata")
        return (cut_to(each, wanted) for each in records_with(lines, b'"usageMetadata":'))

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        return each_line(lines, _Reader().read)

    def given_title(self, lines: list[bytes]) -> str:
        named = (glance(line) for line in reversed(lines) if b'"custom_title"' in line)
        titles = (as_text(as_dict(each.get("systemPayload")).get("customTitle")).strip() for each in named)
        return next(filter(None, titles), "")


def _tokens(usage: dict[str, Any], keys: tuple[str, ...]) -> Tokens:
    """Return the tokens in a usage record, whose input, cached, output and total counts have these keys.

    Only some providers include the thoughts in the output count. The total always includes them.
    """
    sent, cached, output, total = (count_in(usage, key) for key in keys)
    return Tokens(max(0, sent - cached), max(output, total - sent), cached)


class _Reader:
    """Reads a chat's lines in order, and gives one id to a response's telemetry line and its message.

    For a subagent those two are in different files, and are paired by their order.
    """

    def __init__(self) -> None:
        self._announced: dict[Tokens, str] = {}
        self._rounds = Counter[str]()

    def read(self, number: int, line: dict[str, Any]) -> list[Message]:
        kind, time = as_text(line.get("type")), as_text(line.get("timestamp"))
        uuid = as_text(as_dict(line.get("forkedFrom")).get("messageUuid")) or as_text(line.get("uuid"))
        origin = as_text(as_dict(line.get("forkedFrom")).get("sessionId"))
        event = as_dict(as_dict(line.get("systemPayload")).get("uiEvent"))
        if as_text(event.get("event.name")).endswith(".api_response"):
            tokens, model = _tokens(event, _IN_EVENT), as_text(event.get("model"))
            response = self._next_round(event.get("subagent_id")) or uuid
            if response == uuid:
                self._announced[tokens] = uuid
            return [
                Message(
                    number, "usage", time=time, model=model, tokens=tokens, response=response, origin=origin
                )
            ]
        if (typed := as_dict(line.get("systemPayload"))).get("phase") == "invocation":
            command = as_text(typed.get("rawCommand"))
            if not typed.get("sentToModel"):  # Otherwise the next line has what the command stands for.
                return [Message(number, "user", command, time=time)]
        if kind not in ("user", "assistant", "tool_result"):
            return [left_out(number, line.get("subtype") or kind)]
        role = "assistant" if kind == "assistant" else "user"
        message = from_parts(number, role, as_dict(line.get("message")).get("parts"), time)
        message.model = as_text(line.get("model"))
        message.origin = origin
        if usage := as_dict(line.get("usageMetadata")):
            message.usage, message.tokens = usage, _tokens(usage, _IN_MESSAGE)
            announced = self._announced.pop(message.tokens, uuid)
            message.response = self._next_round(line.get("agentId")) or announced
        if line.get("isSidechain"):
            message.thread, message.is_aside = "subagent", True
        return [message]

    def _next_round(self, subagent: object) -> str:
        """Return the id of this subagent's next response, or "" if no subagent is named."""
        if not (name := as_text(subagent)):
            return ""
        self._rounds[name] += 1
        return f"{name} {self._rounds[name]}"


AGENT = Qwen(
    "qwen",
    "Qwen Code",
    home=".qwen",
    home_variable="QWEN_HOME",
    folder="projects",
    recursive=True,
    signature=(b'"parentUuid":',),
    remedy="Qwen Code needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    title_marks=(b'"custom_title"',),
    tree_keys=("uuid", "parentUuid"),
    silent_kinds=kinds(
        "custom_title session_source session_model file_history_snapshot user_text_elements ui_telemetry "
        "turn_result slash_command at_command rewind parent_session chat_compression branch_checkpoint "
        "attribution_snapshot session_sources_snapshot session_artifact_snapshot session_artifact_event "
        "goal_state goal_runtime goal_turn_end background_task_completed"
    ),
    side_folders=("file-history", "todos", "plans"),
    offered_method="vault",
    cleanup="deletes subagents' logs and checkpoints after 30 days",
    may_be_freed=True,
    shares_counts=True,
    quoted_in=("tmp/*", "debug/*", "projects/*", "todos/*", "plans/*", "file-history/*"),
)
