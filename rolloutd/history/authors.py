"""Which agent wrote a log. The agents are imported only when asked for, since printing a log needs none."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.archive.state import State

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent


def recorded_author(state: State) -> "Agent":
    """The generic one where the archive names none that is known here."""
    from rolloutd.agents import AGENTS, GENERIC

    return AGENTS.get(state.profile, GENERIC)


def likely_author(state: State, folder: Path, read_head: Callable[[], bytes]) -> "Agent":
    """Good enough for reading a log, never for changing one."""
    from rolloutd.agents import AGENTS, guess

    agent = AGENTS.get(state.profile) or _owner_for_reading(folder)
    return agent if agent and agent.signature else guess(read_head())


@lru_cache(16)
def _owner_for_reading(folder: Path) -> "Agent | None":
    """A stale answer would only misread a title."""
    from rolloutd.agents import owner_of

    return owner_of(folder)
