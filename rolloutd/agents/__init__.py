"""Lists the agents that rolloutd knows, and finds the one that a folder or a log belongs to.

Each agent has a module of its own. docs/design.md says how to add one.
"""

from pathlib import Path

from rolloutd.agents import claude_code, codex, copilot, gemini, magic_agent, pi, pi_desktop, qwen, zcode
from rolloutd.agents.agent import Agent, Limits
from rolloutd.agents.places import Use
from rolloutd.platform.folders import Place
from rolloutd.units import MiB

# This stands for the writer of any JSONL log that the user names. None of the fields of such a log are
# known, so its lean file is its last lines, unchanged.
GENERIC = Agent(
    "generic", "Other", limits=Limits(max_file_size=256 * MiB), title_marks=(b'"type":"session_info"',)
)
_MODULES = (zcode, magic_agent, pi_desktop, codex, claude_code, gemini, qwen, pi, copilot)
AGENTS: dict[str, Agent] = {each.name: each for each in (*(module.AGENT for module in _MODULES), GENERIC)}


def owner_of(folder: Path) -> Agent | None:
    """Return the agent whose own folder this is or lies in, wherever links lead, or None."""
    return _first_owner(folder, sorted(AGENTS.values(), key=lambda agent: agent.use != Use.RESUMED))


def guardian_of(folder: Path, likely: Agent | None = None) -> Agent | None:
    """Return the agent that owns this folder and needs its files as they are, or None.

    The `likely` agent is asked first.
    """
    guardians = (agent for agent in AGENTS.values() if agent.use == Use.RESUMED)
    return _first_owner(folder, sorted(guardians, key=lambda agent: agent is not likely))


def _first_owner(folder: Path, agents: list[Agent]) -> Agent | None:
    place = Place(folder)
    return next((each for each in agents if each.owns(place)), None)


def guess(head: bytes) -> Agent:
    """Return the agent whose log starts like `head`, or the generic agent if none does.

    The guess is good enough for reading a file, but never for changing one.
    """
    return next(
        (each for each in AGENTS.values() if not each.shares_format and each.looks_like(head)), GENERIC
    )
