"""Describes Claude Code, which resumes from its transcripts and deletes them after 30 days."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from rolloutd.agents.agent import Agent
from rolloutd.agents.conversation.messages import Message
from rolloutd.agents.conversation.tokens import tokens_in
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.layout import UUID
from rolloutd.agents.live import is_alive, record_in
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS, as_dict, as_list, as_text, glance

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}  # The best is first.
# When the request for a summary fails, Claude Code stores the error in its place.
_FAILURE = re.compile(
    r"^(API Error|Invalid API key|Credit balance|Prompt is too long|Request timed out)"
    r"|^You.ve hit your|^No prompt$|Please run /login|limit reached ?[|∙·]"
)
_SET_ASIDE = rf"({UUID}).*\.jsonl|(.+)\.jsonl\.superseded-.*|(.+)\.orphaned-.*\.jsonl"
_BRANCH = "-4b4a-9c41-"
_PROJECTS, _NOTES, _DEEPEST_SIDE_FOLDER = "projects", "memory", 6
_USAGE = shape("input_tokens output_tokens cache_creation_input_tokens cache_read_input_tokens")
_COUNTED = shape("timestamp sessionId requestId isSidechain costUSD", message=shape("id model", usage=_USAGE))
_RELAYED = shape("type timestamp sessionId", data=shape("", message=_COUNTED))


def transcript_owning(folder: Path, exists: Callable[[Path], bool]) -> Path | None:
    """Return the transcript whose subagent logs, tool results or such lie in this folder, or None.

    The folder `<id>/` goes with `<id>.jsonl`, even if that file has moved. A project's notes have no
    transcript, so the path that is returned for them is only a stand-in.
    """
    for each in (folder, *folder.parents)[:_DEEPEST_SIDE_FOLDER]:
        if not each.name or each.name == _PROJECTS:
            break
        transcript, in_project = each.with_name(f"{each.name}.jsonl"), each.parent.parent.name == _PROJECTS
        if (in_project and re.fullmatch(f"{UUID}|{_NOTES}", each.name)) or exists(transcript):
            return transcript
    return None


def _priced_differently(usage: Record) -> Record:
    """Return those details of a response's usage that are unusual. The usual ones would double its size."""
    written = usage.get("cache_creation_input_tokens")
    all_for_five_minutes = {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0}
    is_unusual = {
        "cache_creation": as_dict(usage.get("cache_creation")) not in ({}, all_for_five_minutes),
        "speed": usage.get("speed") not in (None, "standard"),
        "iterations": any(
            as_dict(each).get("type") != "message" for each in as_list(usage.get("iterations"))
        ),
    }
    return {key: usage[key] for key, applies in is_unusual.items() if applies}


class ClaudeCode(Agent):
    def keeps(self, folder: Path, name: str) -> bool:
        if self.side_folder_around(folder):
            return name != ".lock" and Agent.log_owning(self, folder, os.path.lexists) is not None
        return True

    def appends_to(self, file: Path) -> bool:
        is_whole_file = file.parent.name in ("tool-results", _NOTES) or self.side_folder_around(file.parent)
        return super().appends_to(file) and not is_whole_file

    def original_name(self, name: str) -> str:
        match = re.fullmatch(_SET_ASIDE, name)
        return f"{match[match.lastindex or 0]}.jsonl" if match else super().original_name(name)

    def resume_id(self, log: Path) -> str:
        is_transcript = log.parts[-3:-2] == (_PROJECTS,) or re.fullmatch(UUID, log.stem)
        return log.stem if is_transcript and log.suffix == ".jsonl" and log.stem != _NOTES else ""

    def branch_of(self, log: Path, digest: str) -> Path:
        """Return the path at which to keep another machine's conflicting version of a log.

        Claude Code resumes a transcript by its name, so the other version gets an id of its own.
        """
        if not self.resume_id(log):
            return super().branch_of(log, digest)
        return log.with_stem(f"{digest[:8]}-{digest[8:]}{self.trunk_of(log).stem[13:]}")

    def trunk_of(self, log: Path) -> Path:
        """Return the one path that stands for a log and for all of its conflicting versions.

        Such a version's id ends in a fixed mark and a hash of the original id. This path is made from those
        two.
        """
        if not self.resume_id(log):
            return super().trunk_of(log)
        is_branch = log.stem[13:24] == _BRANCH
        family = log.stem[24:] if is_branch else xxh3_64_hexdigest(os.fsencode(log.stem))[:12]
        return log.with_stem(f"00000000-0000{_BRANCH}{family}")

    def is_branch(self, log: Path) -> bool:
        return log.name[13:24] == _BRANCH or super().is_branch(log)

    def resume_command(self, session: str) -> list[str]:
        return ["claude", "--resume", session]

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        return super().log_owning(folder, exists) or transcript_owning(folder, exists)

    def parent_of(self, log: Path, head: bytes) -> Path | None:
        """Return the transcript of the session that started this subagent, or None if `head` names none.

        Older versions put a subagent's log beside the transcript, with that session's id on each line.
        """
        found = re.search(rb'"sessionId": ?"(\w[\w-]*)"', head)
        return log.with_name(f"{found[1].decode()}.jsonl") if found else None

    def is_running(self, log: Path) -> bool:
        root = self.nearest_root(log.parent)
        listed = root.parent.glob("sessions/*.json") if root else ()
        return any(record_in(each).get("sessionId") == log.stem and is_alive(each.stem) for each in listed)

    def counts_file(self, log: Path) -> Path | None:
        project = next((each for each in log.parents if each.parent.name == _PROJECTS), log.parent)
        return project / COUNTS / log.name if log.suffix == ".jsonl" else None

    def counts_in(self, lines: Iterable[bytes]) -> Iterable[Record]:
        """Return one record for each response, made from the first of its lines that has the most tokens."""
        best: dict[object, tuple[int, Record]] = {}
        for number, line in enumerate(records_with(lines, b'"usage":')):
            is_relayed = line.get("type") == "progress"  # A progress line relays a subagent's response.
            record = as_dict(as_dict(line.get("data")).get("message")) if is_relayed else line
            said = as_dict(record.get("message"))
            usage = as_dict(said.get("usage"))
            key = (as_text(said.get("id")) or number, as_text(record.get("requestId")), is_relayed)
            if (total := sum(tokens_in(usage))) > best.get(key, (0,))[0]:
                best[key] = total, cut_to(line, _RELAYED if is_relayed else _COUNTED)
                counted = best[key][1]["data"]["message"] if is_relayed else best[key][1]
                counted["message"]["usage"] |= _priced_differently(usage)
                if not counted.get("isSidechain"):
                    counted.pop("isSidechain", None)
        return (record for _, record in best.values())

    def looks_like(self, head: bytes) -> bool:
        """Return whether a log that starts with these bytes looks like Claude Code's.

        Qwen Code's lines have a `parentUuid` too, but their messages are in Gemini's format.
        """
        return super().looks_like(head) and not re.search(
            rb'"message": ?\{[^{}]*"parts":|"systemPayload":', head
        )

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        # This is imported here because most commands read no conversation.
        from rolloutd.agents.conversation.claude_code import read_messages

        return read_messages(lines)

    def title_lines(self, lines_with: Callable[[Sequence[bytes]], Iterator[bytes]]) -> list[bytes]:
        """Return the lines that may give the transcript a title, without the summaries of other sessions.

        Such a summary names a last turn that is not in this file.
        """
        found = super().title_lines(lines_with)
        records = list(map(glance, found))
        if any(as_text(each.get("type")).endswith("-title") for each in records):
            return [line for line, each in zip(found, records, strict=True) if each.get("type") != "summary"]
        leaves = {as_text(each.get("leafUuid")).encode(errors="replace") for each in records} - {b""}
        marks = [b'"uuid":%b"%b"' % (space, leaf) for leaf in leaves for space in (b"", b" ")]
        own = {"", *(as_text(glance(line).get("uuid")) for line in lines_with(marks))}
        return [
            line for line, each in zip(found, records, strict=True) if as_text(each.get("leafUuid")) in own
        ]

    def given_title(self, lines: list[bytes]) -> str:
        records = list(map(glance, reversed(lines)))
        titles = (
            as_text(each.get(key)).strip()
            for kind, key in _TITLES.items()
            for each in records
            if each.get("type") == kind
        )
        return next((each for each in titles if each and not _FAILURE.search(each)), "")

    def title_outside(self, log: str) -> str:
        with suppress(OSError), open(f"{log.removesuffix('.jsonl')}/custom-title.json", "rb") as file:
            return as_text(glance(file.read()).get("customTitle"))
        return ""


AGENT = ClaudeCode(
    "claude-code",
    "Claude Code",
    home=".claude",
    home_variable="CLAUDE_CONFIG_DIR",
    folder=_PROJECTS,
    recursive=True,
    signature=(b'"parentUuid":',),
    remedy="Claude Code needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    title_marks=(b'-title"', b'"summary"'),
    tree_keys=("uuid", "parentUuid"),
    silent_kinds=kinds(
        "attachment system summary progress queue-operation last-prompt mode permission-mode ai-title "
        "custom-title agent-name agent-color agent-setting tag pr-link frame-link bridge-session "
        "worktree-state fork-context-ref file-history-snapshot file-history-delta content-replacement"
    ),
    child_pattern="agent-*.jsonl",
    side_folders=("file-history", "tasks", "uploads"),
    offered_method="vault",
    cleanup="deletes sessions after 30 days",
    may_be_freed=True,
    shares_counts=True,
    quoted_in=(
        *("history.jsonl", "paste-cache/*", "plans/*", "todos/*", "tasks/*", "file-history/*", "projects/*"),
        *("debug/*", "logs/*", "telemetry/*", "shell-snapshots/*", "session-env/*", "usage-data/*"),
    ),
    temporary_files=(f"claude-{os.getuid()}",),
    temporary_variable="CLAUDE_CODE_TMPDIR",
    settings_outside=(".claude.json", ".claude.json.backup*"),
)
