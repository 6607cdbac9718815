"""Describes pi, which resumes from one file for each session, and deletes none.

It takes no lock, and lists no live session. Its lines have the common `role` and `content` keys, so it needs
no reader of its own.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rolloutd.agents.agent import Agent
from rolloutd.agents.counts import Record, cut_to, records_with, shape
from rolloutd.agents.live import setting_in
from rolloutd.agents.places import Use
from rolloutd.agents.reader import kinds
from rolloutd.jsonline import COUNTS
from rolloutd.platform.folders import Place

_NAME = r"\d{4}-\d\d-\d\dT[\d-]+Z_(.+)\.jsonl"
_FOLDER_VARIABLE = "PI_CODING_AGENT_SESSION_DIR"


class Pi(Agent):
    def variables(self) -> tuple[str, ...]:
        return (self.home_variable, _FOLDER_VARIABLE)

    def _setting(self) -> str:
        return os.path.expanduser(setting_in(self.homes()[0] / "settings.json", "sessionDir"))

    def configured_folders(self) -> list[Path]:
        """Return the folder that pi's variable or setting names, and its usual one for earlier sessions."""
        chosen = os.environ.get(_FOLDER_VARIABLE) or self._setting()
        if not chosen or self.why_not_followed():
            return []
        folder, usual = Path(chosen).expanduser().absolute(), self.homes()[0] / self.folder
        if usual.is_relative_to(folder):
            return [folder]
        return [usual] if folder.is_relative_to(usual) else [folder, usual]

    def why_not_followed(self) -> str:
        chosen = "" if os.environ.get(_FOLDER_VARIABLE) else self._setting()
        return (
            "" if not chosen or os.path.isabs(chosen) else "its sessionDir setting is a path in each project"
        )

    def owns(self, place: Place) -> bool:
        """Return whether this place is or lies in one of pi's own folders.

        pi names a project's folder `sessions/--<path>--`, which gives that folder away in any home.
        """
        is_project = (re.search(rf"/{self.folder}/--[^/]*--$", each) for each in place.paths)
        return any(is_project) or super().owns(place)

    def id_of(self, name: str) -> str:
        return match[1] if (match := re.fullmatch(_NAME, name)) else super().id_of(name)

    def resume_id(self, log: Path) -> str:
        return match[1] if (match := re.fullmatch(_NAME, log.name)) else ""

    def resume_command(self, session: str) -> list[str]:
        return ["pi", "--session", session]

    def command_for(self, log: Path, session: str, head: bytes, folder: str) -> list[str]:
        """Return the command that resumes this log, which names it by its path.

        If pi were given an id in another folder than the session's own, it would offer a fork instead.
        """
        return self.resume_command(str(log))

    def counts_file(self, log: Path) -> Path | None:
        return log.parent / COUNTS / log.name

    def counts_in(self, lines: Iterable[bytes]) -> Iterator[Record]:
        wanted = shape(
            "type id timestamp provider model usage", message=shape("role provider model usage timestamp")
        )
        return (cut_to(each, wanted) for each in records_with(lines, b'"usage":'))


AGENT = Pi(
    "pi",
    "pi",
    home=".pi/agent",
    home_variable="PI_CODING_AGENT_DIR",
    folder="sessions",
    recursive=True,
    signature=(b'"type":"session"', b'"cwd":'),
    remedy="pi needs this file to resume; start a new session to stop it growing.",
    use=Use.RESUMED,
    title_marks=(b'"type":"session_info"',),
    tree_keys=("id", "parentId"),
    silent_kinds=kinds(
        "session session_info message model_change thinking_level_change compaction branch_summary "
        "label custom custom_message usage"
    ),
    turn_id=rb'^\{"type": ?"\w+",[^{]*?"id": ?"([^"]+)"',
    offered_method="vault",
    may_be_freed=True,
    shares_counts=True,
    quoted_in=("*-debug.log", "*-crash.log", "sessions/*"),
    temporary_files=("pi-bash-*.log", "pi-output-*.log", f"pi-subagents-uid-{os.getuid()}"),
    shares_format=True,  # OpenClaw writes the same lines.
)
