"""Gives each file a key that is the same on every machine, in every project and for conflicting copies."""

import os
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents import AGENTS
from rolloutd.agents.agent import Agent
from rolloutd.catalog.sessions import Member
from rolloutd.platform.folders import imported_folder


class Key(NamedTuple):
    """The name by which the record of removals and redactions knows a file."""

    agent: str
    session: str
    file: str


def key_of(agent: Agent, source: Path, owner: Path) -> Key:
    """Return a file's machine-independent name, given the path of its session's own log."""
    trunk = agent.trunk_of(owner)
    if not (session := agent.resume_id(trunk)):
        session = os.path.relpath(trunk, agent.nearest_root(trunk.parent) or trunk.parent.parent)
    return Key(agent.name, session, agent.trunk_of(source).name)


def agent_of(member: Member) -> Agent:
    """Return the agent whose file this is, also for a conflicting copy that `import` has put elsewhere."""
    folder = member.log.source.parent
    is_elsewhere = folder.name in AGENTS and folder.parent == imported_folder()
    return AGENTS[folder.name] if is_elsewhere else member.watch.profile


def key_of_member(member: Member) -> Key:
    return key_of(agent_of(member), member.log.source, member.owner)
