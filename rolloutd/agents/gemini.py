"""Describes Gemini CLI, which resumes from the chats in `<project>/chats/`.

It deletes a chat 30 days after a date that is written in the chat. It takes no lock, and lists no live
session. `conversation/gemini.py` reads its chats.

A chat's name has its time and only the first eight digits of its id, while its side files have the whole id
and no time. So the side files belong to `session-<eight digits>.jsonl`, a name that stands for the chat and
that no file has.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rolloutd.agents.agent import Agent
from rolloutd.agents.conversation.messages import Message
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.layout import UUID
from rolloutd.agents.live import record_in
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS, as_dict, as_list, as_text, glance

_SANDBOX = ".cache"
_CHAT = re.compile(r"session-(?:\d[\dT-]*-)?([0-9a-f]{8})\.jsonl?")
_PROJECT = r"(.*/\.gemini/tmp/[^/]+)"
_SIDE_FOLDER = re.compile(rf"{_PROJECT}/(?:chats/([^/]+)|tool-outputs/session-([^/]+)|({UUID}))(?:/.*)?")
_ACTIVITY_LOG = re.compile(rf"{_PROJECT}/logs/session-([^/]+)\.jsonl")
_WHOLE_ID = re.compile(rb'"sessionId": ?"(\w[\w-]*)"')
_SUMMARY = re.compile(rb'(?:\{"(?:\$set":\{"|sessionId)[^{]*?|  ")summary": ?("(?:[^"\\]|\\.)+")')
_WORKSPACE = re.compile(rb'Workspace Directories:\*\*\\n +- (/(?:[^"\\]|\\[^n])*)')


def _chat_named_in(match: re.Match[str] | None) -> Path | None:
    """Return the path that stands for the chat that owns a subagent log, tool output or such.

    `match` is a match of that file's path or folder.
    """
    if match is None:
        return None
    session = match[match.lastindex or 0]
    return Path(match[1], "chats", f"session-{session[:8] if re.fullmatch(UUID, session) else session}.jsonl")


def _is_sandbox(home: Path) -> bool:
    return home.parent.name == _SANDBOX


def _decoded(json_string: bytes) -> str:
    return as_text(glance(b'{"text":%b}' % json_string).get("text"))


def _project_names(project: Path) -> dict[str, str]:
    """Return a map from each folder that Gemini CLI has run in to the name of that project in `tmp`."""
    listed = as_dict(record_in(project.parent.parent / "projects.json").get("projects"))
    return {folder: as_text(name) for folder, name in listed.items()}


def _older_name(folder: str) -> str:
    """Return the name that older versions gave this folder's project in `tmp`.

    Newer versions copy a project folder with such a name once, and then ignore it.
    """
    from hashlib import sha256  # It is slow to import.

    return sha256(folder.encode(errors="replace")).hexdigest()


class Gemini(Agent):
    def homes(self) -> list[Path]:
        """Return Gemini CLI's homes: the one that its variable leads to, if any, and then the usual one.

        The variable stands for the user's home, so Gemini CLI's own is `.gemini` inside it.
        """
        *chosen, usual = super().homes()
        return [*(each / self.home for each in chosen), usual]

    def configured_folders(self) -> list[Path]:
        """Return Gemini CLI's usual folder, and the one that it writes to inside its macOS sandbox."""
        home = self.homes()[0]
        return [home / self.folder, home.parent / _SANDBOX / self.home / self.folder]

    def variables_for(self, home: Path) -> dict[str, str]:
        return {self.home_variable: str(home.parent.parent if _is_sandbox(home) else home.parent)}

    def nearest_root(self, folder: Path) -> Path | None:
        """Return the `tmp` folder of Gemini CLI's that `folder` is or lies in, or None.

        Too many folders are called `tmp` to go by that name alone, so it must lie in one of its homes.
        """
        return self.root_of(folder)

    def keeps(self, folder: Path, name: str) -> bool:
        path = str(folder / name)
        return folder.name == "chats" or bool(_SIDE_FOLDER.fullmatch(path) or _ACTIVITY_LOG.fullmatch(path))

    def original_name(self, name: str) -> str:
        return super().original_name(re.sub(r"\.(unreadable|tmp)-\d+$", "", name))

    def id_of(self, name: str) -> str:
        return match[1] if (match := _CHAT.fullmatch(name)) else name.removesuffix(".jsonl")

    def answers_to(self, log: Path, name: str) -> bool:
        return super().answers_to(log, name[:8] if re.fullmatch(UUID, name) else name)

    def disowns(self, name: str, read_head: Callable[[], bytes]) -> bool:
        whole_id = _WHOLE_ID.search(read_head()) if re.fullmatch(UUID, name) else None
        return whole_id is not None and whole_id[1].decode() != name

    def resume_id(self, log: Path) -> str:
        return self.id_of(log.name) if log.parent.name == "chats" and log.name.startswith("session-") else ""

    def session_key(self, log: Path) -> str:
        """Return the chat's project and short id as one key, or "" if the file is no chat.

        The eight digits of a short id tell chats apart only within a project.
        """
        return (session := self.resume_id(log)) and f"{log.parent.parent.name}/{session}"

    def standing_for(self, log: Path) -> Path:
        return log.with_name(f"session-{match[1]}.jsonl") if (match := _CHAT.fullmatch(log.name)) else log

    def resume_command(self, session: str) -> list[str]:
        return ["gemini", "--resume", session]

    def command_for(self, log: Path, session: str, head: bytes, folder: str) -> list[str]:
        """Return the command that resumes this chat in `folder`: by its id if possible, or else by its file.

        Gemini CLI looks for an id only among the current folder's chats. It can import any other chat.
        """
        project, real = log.parent.parent, os.path.realpath(folder)
        whole_id = _WHOLE_ID.search(head)
        if (
            whole_id
            and not _is_sandbox(project.parent.parent)
            and project.name == _project_names(project).get(real, _older_name(real))
        ):
            return self.resume_command(whole_id[1].decode())
        return ["gemini", "--session-file", str(log)]

    def log_owning(self, folder: Path, exists: Callable[[Path], bool]) -> Path | None:
        return _chat_named_in(_SIDE_FOLDER.fullmatch(str(folder)))

    def log_owning_file(self, folder: Path, name: str) -> Path | None:
        return _chat_named_in(_ACTIVITY_LOG.fullmatch(f"{folder}/{self.original_name(name)}"))

    def counts_file(self, log: Path) -> Path | None:
        match = re.fullmatch(rf"{_PROJECT}/chats/.*\.jsonl?", str(log))
        return match and Path(match[1], COUNTS, f"{log.name.removesuffix('.jsonl')}.jsonl")

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Yield the chat's id, and then the token counts of its replies.

        An older chat is one document that holds them all.
        """
        rest = iter(lines)
        first = next(rest, b"")
        header = glance(b"".join([first, *rest]) if first.strip() == b"{" else first)
        yield cut_to(header, shape("sessionId"))
        for record in (*map(as_dict, as_list(header.get("messages"))), *records_with(rest, b'"tokens":')):
            if record.get("type") == "gemini" and record.get("tokens"):
                yield cut_to(record, shape("id timestamp type model tokens"))

    def looks_like(self, head: bytes) -> bool:
        """Return whether a log that starts with these bytes looks like a chat of Gemini CLI's.

        An older chat is one indented document, so its first lines are joined before they are examined.
        """
        return super().looks_like(head.replace(b"\n", b"", 2) if head.startswith(b"{\n") else head)

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        from rolloutd.agents.conversation.gemini import read_messages  # Most commands read no conversation.

        return read_messages(lines)

    def given_title(self, lines: list[bytes]) -> str:
        found = filter(None, (_SUMMARY.match(line) for line in reversed(lines) if b'"summary"' in line))
        return next((_decoded(each[1]) for each in found), "")

    def project_outside(self, log: Path) -> str:
        project = log.parent.parent
        with suppress(OSError):
            return os.fsdecode((project / ".project_root").read_bytes()).strip()
        names = _project_names(project)
        return next((each for each in names if project.name in (names[each], _older_name(each))), "")

    def project_in(self, line: bytes) -> str:
        """Return the project's folder if this line has the context that the model is given, or else ""."""
        return _decoded(b'"%b"' % match[1]) if (match := _WORKSPACE.search(line)) else ""


AGENT = Gemini(
    "gemini",
    "Gemini CLI",
    home=".gemini",
    home_variable="GEMINI_CLI_HOME",
    folder="tmp",
    pattern="*.json*",
    recursive=True,
    signature=(b'"sessionId":', b'"projectHash":'),
    remedy="Gemini CLI needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    title_marks=(b'"summary"',),
    silent_kinds=kinds("metadata patch rewind"),
    # A reply is appended again whenever it changes, so only the user's turns can tell an edit.
    turn_id=rb'^\{"id": ?"([^"]+)",[^{]*"type": ?"user"',
    offered_method="vault",
    cleanup="deletes sessions after 30 days",
    may_be_freed=True,
    shares_counts=True,
    quoted_in=("tmp/*",),
    temporary_files=("gemini-client-error-*.json",),
)
