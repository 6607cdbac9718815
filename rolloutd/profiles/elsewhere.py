"""Other places where agents fill the disk. rolloutd has no profile for them, but `scan` reports them."""

import glob
import os
from collections.abc import Iterator
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rolloutd.profiles.zcode.places import log_folders


class Kind(Enum):
    DIAGNOSTIC = auto()  # JSONL that nothing reads back, so the generic profile suits it
    NEEDED = auto()  # to resume a session
    NOT_A_SESSION = auto()


class Elsewhere(NamedTuple):
    agent: str
    kind: Kind
    home: str  # a pattern, which may start with ~, <tmp>, <project> or <zcode>
    folder: str  # a pattern, in that home
    advice: str = ""  # who can free the space
    variable: str = ""  # which moves the home

    def __str__(self) -> str:
        return f"{self.home}/{self.folder}"

    def homes(self) -> list[str]:
        if chosen := os.environ.get(self.variable):
            return [glob.escape(os.path.abspath(os.path.expanduser(chosen)))]
        start, _, rest = self.home.partition("/")
        return [os.path.join(each, rest) for each in _starts(start)]

    def folders(self) -> Iterator[Path]:
        found = (each for home in self.homes() for each in glob.glob(os.path.join(home, self.folder)))
        return iter(sorted({Path(each) for each in found if os.path.isdir(each)}))


def _starts(word: str) -> list[str]:
    home = glob.escape(str(Path.home()))
    if word == "<project>":  # too many to search, so only the likeliest
        return [
            glob.escape(os.path.realpath(".")) if os.path.exists(".") else home,
            home,
            f"{home}/*",
            f"{home}/*/*",
        ]
    if word == "<zcode>":
        return [glob.escape(str(each.parent)) for each in log_folders()]
    return [glob.escape(os.environ.get("TMPDIR") or "/tmp")] if word == "<tmp>" else [home]


_RESUMES = (
    "It needs these files to resume, so only it can shrink them. Delete the sessions that you are done with."
)
_SECRETS = "These lines hold auth headers and cookies, and so would their archives."
_OUTPUT = "Its tools' output, not sessions. Delete old files while it is not running."
_DEBUG = "Plain-text debug logs, not sessions. Delete old files; resuming does not need them."
_RUNS = f"pi-subagents-uid-{os.getuid()}"

PLACES = (
    Elsewhere("OpenClaw", Kind.DIAGNOSTIC, "~/.openclaw", "logs", variable="OPENCLAW_STATE_DIR"),
    Elsewhere("claude-trace", Kind.DIAGNOSTIC, "<project>", ".claude-trace", _SECRETS),
    Elsewhere("claude-tap", Kind.DIAGNOSTIC, "<project>", ".traces", _SECRETS),
    Elsewhere("pi subagents", Kind.DIAGNOSTIC, "<tmp>", _RUNS),
    Elsewhere("OpenClaw", Kind.NEEDED, "~/.openclaw", "agents/*/sessions", _RESUMES, "OPENCLAW_STATE_DIR"),
    Elsewhere("Copilot CLI", Kind.NEEDED, "~/.copilot", "session-state", _RESUMES, "COPILOT_HOME"),
    Elsewhere("pi", Kind.NEEDED, "~/.pi/agent", "sessions", _RESUMES, "PI_CODING_AGENT_DIR"),
    Elsewhere("Gemini CLI", Kind.NEEDED, "~/.gemini", "tmp/*/chats", _RESUMES),
    Elsewhere("Claude Code", Kind.NOT_A_SESSION, "~/.claude", "debug", _DEBUG, "CLAUDE_CONFIG_DIR"),
    Elsewhere("ZCode", Kind.NOT_A_SESSION, "<zcode>", "exec", _OUTPUT),
)


def needed_by(folder: Path) -> Elsewhere | None:
    """The agent that needs this folder's files to resume, also in a copy of a home."""
    encodings = {os.path.abspath(folder), os.path.realpath(folder)}
    for place in PLACES:
        if place.kind == Kind.NEEDED:
            homes = [place.home.replace("~", "*"), *place.homes(), *map(os.path.realpath, place.homes())]
            if any(
                fnmatchcase(f"{each}/", f"{home}/{place.folder}/*") for each in encodings for home in homes
            ):
                return place
    return None
