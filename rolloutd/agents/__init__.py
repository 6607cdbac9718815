"""One module for each agent. docs/agents.md says how to add one."""

from pathlib import Path

from rolloutd.agents import claude_code, codex, copilot, gemini, magic_agent, pi, pi_desktop, qwen, zcode
from rolloutd.agents.agent import Agent, Limits
from rolloutd.agents.places import Use
from rolloutd.platform.folders import Place
from rolloutd.units import MiB

# Any JSONL log that the user names. No fields are known, so its lean file is its last lines, unchanged.
GENERIC = Agent(
    "generic", "Other", limits=Limits(max_file_size=256 * MiB), title_marks=(b'"type":"session_info"',)
)
_MODULES = (zcode, magic_agent, pi_desktop, codex, claude_code, gemini, qwen, pi, copilot)
AGENTS: dict[str, Agent] = {each.name: each for each in (*(module.AGENT for module in _MODULES), GENERIC)}


def owner_of(folder: Path) -> Agent | None:
    """The agent whose own folder this is or lies in, wherever links lead."""
    return _first_owner(folder, sorted(AGENTS.values(), key=lambda agent: agent.use != Use.RESUMED))


def guardian_of(folder: Path, likely: Agent | None = None) -> Agent | None:
    """The folder's owner, if that agent needs its files as they are. The `likely` one is asked first."""
    guardians = (agent for agent in AGENTS.values() if agent.use == Use.RESUMED)
    return _first_owner(folder, sorted(guardians, key=lambda agent: agent is not likely))


def _first_owner(folder: Path, agents: list[Agent]) -> Agent | None:
    place = Place(folder)
    return next((each for each in agents if each.owns(place)), None)


def guess(head: bytes) -> Agent:
    """Whose log this looks like. Good enough for reading a file, never for changing one."""
    return next(
        (each for each in AGENTS.values() if not each.shares_format and each.looks_like(head)), GENERIC
    )
