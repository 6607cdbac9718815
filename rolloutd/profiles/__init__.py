"""The released names for `rolloutd.agents`."""

from rolloutd.agents import AGENTS as PROFILES
from rolloutd.agents import GENERIC

__all__ = ["GENERIC", "PROFILES"]
