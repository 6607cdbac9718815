"""Other places where agents fill the disk. `scan` reports them, and no watch looks there by default.

Their `folder` is a pattern, and their `remedy` says who can free the space.
"""

import glob
import os
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from rolloutd.agents import zcode
from rolloutd.agents.agent import Agent, Use


class _InProjects(Agent):
    def homes(self) -> list[Path]:
        """There are too many projects to search, so these are only the likeliest."""
        home = Path.home()
        current = Path(os.path.realpath(".")) if os.path.exists(".") else home
        return [current, home, *_matching(home, "*"), *_matching(home, "*/*")]


class _InTemporaryFolder(Agent):
    def homes(self) -> list[Path]:
        return [Path(os.environ.get("TMPDIR") or "/tmp")]


class _BesideZCodeLogs(Agent):
    def homes(self) -> list[Path]:
        return [each.parent for each in zcode.AGENT.configured_folders()]


_RESUMES = (
    "It needs these files to resume, so only it can shrink them. Delete the sessions that you are done with."
)
_SECRETS = "These lines hold auth headers and cookies, and so would their archives."
_OUTPUT = "Its tools' output, not sessions. Delete old files while it is not running."
_DEBUG = "Plain-text debug logs, not sessions. Delete old files; resuming does not need them."
_RUNS = f"pi-subagents-uid-{os.getuid()}"

_needed = partial(Agent, "", remedy=_RESUMES, use=Use.RESUMED)
OTHERS = (
    Agent("", "OpenClaw", ".openclaw", "OPENCLAW_STATE_DIR", "logs"),
    _InProjects("", "claude-trace", folder=".claude-trace", remedy=_SECRETS),
    _InProjects("", "claude-tap", folder=".traces", remedy=_SECRETS),
    _InTemporaryFolder("", "pi subagents", folder=_RUNS),
    _needed("OpenClaw", ".openclaw", "OPENCLAW_STATE_DIR", "agents/*/sessions"),
    _needed("Copilot CLI", ".copilot", "COPILOT_HOME", "session-state"),
    _needed("pi", ".pi/agent", "PI_CODING_AGENT_DIR", "sessions"),
    _needed("Gemini CLI", ".gemini", "", "tmp/*/chats"),
    Agent("", "Claude Code", ".claude", "CLAUDE_CONFIG_DIR", "debug", remedy=_DEBUG, use=Use.NOT_A_SESSION),
    _BesideZCodeLogs("", "ZCode", folder="exec", remedy=_OUTPUT, use=Use.NOT_A_SESSION),
)


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / each for each in glob.glob(pattern, root_dir=folder) if os.path.isdir(folder / each)]


def existing_folders(agent: Agent) -> list[Path]:
    return sorted({each for home in agent.homes() for each in _matching(home, agent.folder)})


def needed_by(folder: Path) -> Agent | None:
    """The one of these that needs this folder's files to resume, also in a copy of a home."""
    paths = {f"{os.path.abspath(folder)}/", f"{os.path.realpath(folder)}/"}
    for agent in OTHERS:
        if agent.use == Use.RESUMED:
            homes = {each for home in agent.homes() for each in (str(home), os.path.realpath(home))}
            patterns = [f"*/{agent.home}", *map(glob.escape, homes)]
            if any(fnmatchcase(path, f"{each}/{agent.folder}/*") for path in paths for each in patterns):
                return agent
    return None
