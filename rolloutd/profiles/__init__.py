"""What rolloutd knows about each agent. docs/agents.md says how to add one."""

from pathlib import Path

from rolloutd.fs.place import Place
from rolloutd.profiles import claude_code, codex, generic, magic_agent, pi_desktop, zcode
from rolloutd.profiles.profile import Profile

GENERIC = generic.PROFILE
PROFILES: dict[str, Profile] = {
    module.PROFILE.name: module.PROFILE
    for module in (zcode, magic_agent, pi_desktop, codex, claude_code, generic)
}


def owner_of(folder: Path) -> Profile | None:
    """The agent whose own folder this is or lies in, wherever links lead."""
    return _first_owner(folder, sorted(PROFILES.values(), key=lambda profile: not profile.observe_only))


def guardian_of(folder: Path) -> Profile | None:
    """The folder's owner, if that agent needs its files as they are."""
    return _first_owner(folder, [profile for profile in PROFILES.values() if profile.observe_only])


def _first_owner(folder: Path, profiles: list[Profile]) -> Profile | None:
    place = Place(folder)
    return next((each for each in profiles if each.owns(place)), None)


def guess(head: bytes) -> Profile:
    """Whose log this looks like. Good enough for reading a file, never for changing one."""
    return next((each for each in PROFILES.values() if each.looks_like(head)), GENERIC)
