"""Answers "am I protected?" in one way for `status`, `doctor` and `service install`.

It compares the folders that each agent writes to, as this command sees them, with what the running daemon
says that it keeps. The configuration file plays no part, since the daemon may not have read it.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd import clock
from rolloutd.actions.sync.state import SyncState
from rolloutd.agents import AGENTS
from rolloutd.agents.agent import Agent
from rolloutd.text import listed, short_path
from rolloutd.units import DAY, format_duration, format_size
from rolloutd.watch import Mode

_START_IT = "Run `rolloutd service install`."

FolderStatus = dict[str, Any]


class Standing(NamedTuple):
    """How well one installed agent's sessions are kept."""

    agent: Agent
    is_kept: bool
    finding: str
    remedy: str = ""

    @property
    def is_at_risk(self) -> bool:
        return not self.is_kept and bool(self.agent.cleanup)


class Backup(NamedTuple):
    """When this machine's sessions last reached the sync folder, and what the last sync had to say."""

    folder: str = ""
    time: float | None = None
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def is_recent(self) -> bool:
        return self.time is not None and clock.now() - self.time < DAY

    @property
    def finding(self) -> str:
        if self.time is None:
            return "This machine has never been backed up. `rolloutd sync DIR` does that."
        age = format_duration(max(0, clock.now() - self.time))
        return f"Last backed up {age} ago, to {short_path(self.folder)}."


class Protection(NamedTuple):
    """Whether the daemon is running, and how well it keeps each installed agent's sessions."""

    is_running: bool
    standings: list[Standing]
    not_installed: list[Agent]
    backup: Backup

    @property
    def is_protected(self) -> bool:
        return self.is_running and not any(each.is_at_risk for each in self.standings)

    @property
    def answer(self) -> str:
        """Return the sentence that tells the user whether their sessions are protected."""
        if not self.is_running:
            return "Not protected: the service is not running."
        if at_risk := [each.agent.label for each in self.standings if each.is_at_risk]:
            return f"Not protected: sessions of {listed(at_risk)} can be lost."
        if kept := [each.agent.label for each in self.standings if each.is_kept]:
            return f"Protected: the sessions of {listed(kept)} are being kept."
        return "Protected: no agent here deletes its sessions."

    @property
    def about_the_others(self) -> str:
        """Return a sentence that lists the agents that are not installed, or "" if there are none."""
        return (
            f"Not installed: {listed([each.label for each in self.not_installed])}."
            if self.not_installed
            else ""
        )

    def to_json(self) -> dict[str, object]:
        agents = [
            {
                "profile": each.agent.name,
                "kept": each.is_kept,
                "at_risk": each.is_at_risk,
                "finding": each.finding,
                "remedy": each.remedy,
            }
            for each in self.standings
        ]
        return {
            "protected": self.is_protected,
            "agents": agents,
            "backup": self.backup._asdict() | {"folder": self.backup.folder or None},
        }


def assess(status: dict[str, Any] | None) -> Protection:
    """Work out which agents' sessions are protected. `status` is the daemon's, or None if none answers."""
    standings, not_installed = [], []
    for agent in (each for each in AGENTS.values() if each.home):
        watched = [each for each in status["folders"] if each["profile"] == agent.name] if status else []
        if folders := _folders_in_use(agent, watched):
            standings.append(_standing_of(agent, folders, watched, is_running=status is not None))
        else:
            not_installed.append(agent)
    standings.sort(key=lambda each: (not each.is_at_risk, not each.is_kept))
    state = SyncState.load()
    backup = Backup(state.folder, state.backed_up or None, state.problems, state.notes)
    return Protection(status is not None, standings, not_installed, backup)


def _folders_in_use(agent: Agent, watched: list[FolderStatus]) -> list[Path]:
    """Return the folders that the agent has written to, or else the one that it is about to."""
    known = [*agent.known_folders(), *(Path(each["path"]) for each in watched)]
    existing = list(filter(os.path.isdir, dict.fromkeys(known)))
    return existing or (known[:1] if any(map(os.path.isdir, agent.homes())) else [])


def _standing_of(
    agent: Agent, folders: list[Path], watched: list[FolderStatus], *, is_running: bool
) -> Standing:
    if not agent.can_be_kept:
        return Standing(agent, False, "needs no copy, since it deletes nothing")
    risk = f"and it {agent.cleanup}" if agent.cleanup else "but it deletes nothing"
    if not is_running:
        return Standing(agent, False, f"not kept, {risk}", _START_IT)
    keeping = [each for each in watched if each["mode"] != Mode.OBSERVE]
    if not keeping:
        return Standing(agent, False, f"not kept, {risk}", f"Run `rolloutd enable {agent.name}`.")
    for folder in folders:
        if not any(folder.resolve().is_relative_to(Path(each["path"]).resolve()) for each in keeping):
            is_seen = any(Path(each["path"]) == folder for each in watched)
            remedy = f"Run `rolloutd enable {agent.name}`." if is_seen else _START_IT
            return Standing(agent, False, f"not kept in {short_path(folder)}, {risk}", remedy)
    if why := agent.why_not_followed():
        remedy = "Make that an absolute path, or add a [[watch]] for each project."
        return Standing(agent, False, f"new sessions are not kept, since {why}", remedy)
    for each in keeping:
        if each["failing"]:
            causes = [*(skipped["reason"] for skipped in each["skipped"]), *each["warnings"], ""]
            return Standing(
                agent, False, f"not all kept, since work on {short_path(each['path'])} is failing", causes[0]
            )
    limit = next(filter(None, (each["max_dir_size"] for each in keeping)), None)
    is_behind = any(not each["scanned"] or each["queued"] for each in keeping)
    details = [f"up to {format_size(limit)} when compacted"] if limit else []
    return Standing(agent, True, ", ".join(["kept", *details, *(["still catching up"] if is_behind else [])]))
