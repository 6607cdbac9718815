"""Lists the other places where agents fill the disk.

`scan` reports them, and no watch looks there by default. Each place is described by an `Agent` whose `folder`
is a pattern, and whose `remedy` says who can free the space.
"""

import glob
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rolloutd.agents import AGENTS, zcode
from rolloutd.agents.agent import Agent
from rolloutd.agents.places import Use
from rolloutd.platform.folders import editor_settings
from rolloutd.platform.macos import raises_privacy_prompt, temporary_folders

_RESUMES = (
    "It needs these files to resume, so only it can shrink them. Delete the sessions that you are done with."
)
_SECRETS = "These lines hold auth headers and cookies, and so would their archives."
_OUTPUT = "Its tools' output, not sessions. Delete old files while it is not running."
_DEBUG = "Plain-text debug logs, not sessions. Delete old files; resuming does not need them."
_TASKS = "The output of background tasks, which can run away. End the task, then delete its file."
_MOVED = "Since 2026.9.6 it keeps its sessions in SQLite, and these are older ones. Only it can shrink them."
_DATABASE = "A database, which only it can shrink. Never compact or edit the file."
_OPENCODE = f"{_DATABASE} `opencode session delete` removes a session."
_CODEX_LOGS = f"Its own diagnostics, not sessions. {_DATABASE}"
_OPENCLAW, _CLAUDE = (".openclaw", "OPENCLAW_STATE_DIR"), (".claude", "CLAUDE_CONFIG_DIR")
_COPILOT = (".copilot", "COPILOT_HOME")
_OUTPUT_FILES: dict[str, Any] = {"pattern": "*", "recursive": True, "use": Use.NOT_A_SESSION}


class _InProjects(Agent):
    def homes(self) -> list[Path]:
        """Return only the likeliest projects, since there are too many to search."""
        current = Path(os.path.realpath(".")) if os.path.exists(".") else Path.home()
        tops = _open_subfolders(Path.home())
        return [current, Path.home(), *tops, *(each for top in tops for each in _open_subfolders(top))]


class _InTemporaryFolder(Agent):
    def homes(self) -> list[Path]:
        chosen = os.environ.get(self.home_variable)
        return [*([Path(chosen)] if chosen else []), *temporary_folders()]


class _OpenCode(Agent):
    """Describes OpenCode's database, which OPENCODE_DB may name by a whole path or within its data folder."""

    def homes(self) -> list[Path]:
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").absolute() / "opencode"
        return [data, *super().homes()]

    def variables(self) -> tuple[str, ...]:
        return ("XDG_DATA_HOME", "OPENCODE_DB")

    def chosen_files(self) -> list[Path]:
        chosen = os.environ.get("OPENCODE_DB")
        return [self.homes()[0] / chosen] if chosen else []


@dataclass(frozen=True, eq=False, kw_only=True)
class _Movable(Agent):
    """An agent whose home can be moved by further environment variables.

    Each pair in `moved_by` is a variable that names a folder, and the path of the home within that folder.
    """

    moved_by: tuple[tuple[str, str], ...] = ()

    def homes(self) -> list[Path]:
        chosen = ((os.environ.get(variable), within) for variable, within in self.moved_by)
        return [
            *(Path(top, within).expanduser().absolute() for top, within in chosen if top),
            *super().homes(),
        ]

    def variables(self) -> tuple[str, ...]:
        return (self.home_variable, *dict(self.moved_by))


class _InEditors(Agent):
    def homes(self) -> list[Path]:
        editors = _open_subfolders(editor_settings())
        return [each for editor in editors for each in _matching(editor, "User/globalStorage")]


class _BesideZCodeLogs(Agent):
    def homes(self) -> list[Path]:
        return [each.parent for each in zcode.AGENT.configured_folders()]


_needed = partial(_Movable, "", pattern="*", recursive=True, remedy=_RESUMES, use=Use.RESUMED)
_database = partial(_Movable, "", folder=".", remedy=_DATABASE, use=Use.NOT_A_SESSION)


def _tasks_in_editors(label: str, extension: str) -> Agent:
    folder = f"{extension}/tasks"
    return _InEditors("", label, folder=folder, pattern="*", recursive=True, remedy=_RESUMES, use=Use.RESUMED)


OTHERS = (
    Agent("", "OpenClaw", *_OPENCLAW, "logs"),
    _InProjects("", "claude-trace", folder=".claude-trace", remedy=_SECRETS),
    _InProjects("", "claude-tap", folder=".traces", remedy=_SECRETS),
    _InTemporaryFolder("", "pi subagents", folder=f"pi-subagents-uid-{os.getuid()}"),
    _needed("OpenClaw", *_OPENCLAW, "agents/*/sessions", remedy=_MOVED),
    _needed("Kimi", ".kimi-code", "KIMI_CODE_HOME", "sessions"),
    _needed("Cline", ".cline/data", "CLINE_DATA_DIR", ".", moved_by=(("CLINE_DIR", "data"),)),
    _tasks_in_editors("Cline", "saoudrizwan.claude-dev"),
    _tasks_in_editors("Roo", "rooveterinaryinc.roo-cline"),
    _database("OpenClaw", *_OPENCLAW, folder="agents/*/agent", pattern="openclaw-agent.sqlite*"),
    _OpenCode(
        "",
        "OpenCode",
        ".local/share/opencode",
        "",
        ".",
        "opencode*.db*",
        remedy=_OPENCODE,
        use=Use.NOT_A_SESSION,
    ),
    _BesideZCodeLogs("", "ZCode", folder="db", pattern="db.sqlite*", remedy=_DATABASE, use=Use.NOT_A_SESSION),
    _database(
        "Codex",
        ".codex",
        "CODEX_HOME",
        pattern="logs_*.sqlite*",
        remedy=_CODEX_LOGS,
        moved_by=(("CODEX_SQLITE_HOME", ""),),
    ),
    _database("Copilot CLI", *_COPILOT, pattern="session-store.db*"),
    _database("Copilot CLI", *_COPILOT, folder="session-state", pattern="session.db*", recursive=True),
    Agent("", "Claude Code", *_CLAUDE, "debug", remedy=_DEBUG, **_OUTPUT_FILES),
    _InTemporaryFolder(
        "",
        "Claude Code",
        "",
        "CLAUDE_CODE_TMPDIR",
        f"claude-{os.getuid()}",
        "*.output",
        recursive=True,
        remedy=_TASKS,
        use=Use.NOT_A_SESSION,
    ),
    _BesideZCodeLogs("", "ZCode", folder="exec", remedy=_OUTPUT, **_OUTPUT_FILES),
)


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / each for each in glob.glob(pattern, root_dir=folder) if os.path.isdir(folder / each)]


def _open_subfolders(folder: Path) -> list[Path]:
    """Return the folder's subfolders, except those that macOS would ask the user about."""
    found = (folder / each for each in glob.glob("*", root_dir=folder))
    return [each for each in found if not raises_privacy_prompt(each) and os.path.isdir(each)]


def traces_under(folder: Path, agent: Agent) -> list[Path]:
    """Return the agent's folders in the projects of a folder that the user has named.

    That holds even for a folder that macOS would ask the user about.
    """
    patterns = (agent.folder, f"*/{agent.folder}") if isinstance(agent, _InProjects) else ()
    return [each for pattern in patterns for each in _matching(folder, pattern)]


def existing_folders(agent: Agent) -> list[Path]:
    """Return the existing folders that fit the agent's `folder` pattern, in any of its homes."""
    return sorted({each for home in agent.homes() for each in _matching(home, agent.folder)})


class NeededFolders:
    """Knows the folders that the agents in `OTHERS` resume from.

    Working those out is costly, so a walk makes one of these and asks it about every folder.
    """

    @cached_property
    def _patterns(self) -> list[tuple[Agent, str]]:
        patterns = []
        for agent in (each for each in OTHERS if each.use == Use.RESUMED):
            homes = {each for home in agent.homes() for each in (str(home), os.path.realpath(home))}
            for home in (*([f"*/{agent.home}"] if agent.home else []), *map(glob.escape, homes)):
                patterns.append((agent, f"{os.path.normpath(f'{home}/{agent.folder}')}/*"))
        return patterns

    def agent_of(self, folder: Path) -> Agent | None:
        """Return the agent in `OTHERS` that needs this folder's files to resume, or None."""
        paths = {f"{os.path.abspath(folder)}/", f"{os.path.realpath(folder)}/"}
        return next(
            (agent for agent, each in self._patterns for path in paths if fnmatchcase(path, each)), None
        )


def needed_by(folder: Path) -> Agent | None:
    """Return the agent in `OTHERS` that needs this folder's files to resume, or None.

    A folder in a copy of the agent's home counts too.
    """
    return NeededFolders().agent_of(folder)


def resumes_from(head: bytes) -> Agent | None:
    """Return the agent that needs a log which starts with these bytes, wherever the log lies, or None."""
    if re.search(rb'(?m)^\{"type": ?"(agent_start|message_update)"', head):
        return None  # These are the events that pi prints, which begin like one of its sessions.
    needy = (each for each in (*AGENTS.values(), *OTHERS) if each.use in (Use.RESUMED, Use.SHOWN))
    return next((each for each in needy if each.looks_like(head)), None)
