"""Says which rules apply to a path: those of a configured folder (a *watch*), or else an agent's defaults."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC, guardian_of, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.agents.others import OTHERS, existing_folders, needed_by
from rolloutd.agents.places import Use
from rolloutd.catalog.folders import belongs_to, covers
from rolloutd.errors import RolloutdError
from rolloutd.platform.folders import imported_folder
from rolloutd.watch import Mode, Watch


class Target(NamedTuple):
    """A folder that a command works on, or some files in it, with the rules that apply there."""

    watch: Watch
    only: frozenset[Path] | None = None  # These are the files that were named. None means the whole folder.
    known: bool = True  # This is false where the profile is a mere fallback.

    def with_subfolders(self, recursive: bool) -> "Target":
        """Return this target with its subfolders included, if `recursive` is set and it is a whole folder."""
        return (
            self._replace(watch=replace(self.watch, recursive=True)) if recursive and not self.only else self
        )


def _recorded_profile(source: Path) -> Agent | None:
    with suppress(OSError, RolloutdError), stores.log_for(source).view() as view:
        return AGENTS.get(view.state.profile)
    return None


def _profile_by_name(names: Sequence[str]) -> Agent | None:
    for profile in AGENTS.values():
        if profile.named_uniquely and any(map(Watch.with_defaults(Path(), profile).matches, names)):
            return profile
    return None


def target_for(path: Path, watches: Sequence[Watch], profile: Agent | None = None) -> Target:
    """Return a file or folder for a command to work on, with the configured rules that apply to it.

    If no watched folder covers it, or `profile` is not that folder's agent, it gets an agent's default rules.
    An agent that needs the folder's files unchanged comes first, then `profile`, and then whichever agent the
    archive, the file names or the folder point to.
    """
    is_folder = stores.is_folder(path)
    path = stores.original_of(Path(os.path.abspath(path))) if is_folder else stores.source_of(path)
    folder, only = (path, None) if is_folder else (path.parent, frozenset([path]))
    watch = next(
        (
            each
            for each in watches
            if each.reaches(folder) and (is_folder or each.matches(path.name) or covers(each, path))
        ),
        None,
    )
    if watch and profile in (None, watch.profile):
        return Target(replace(watch, path=folder, recursive=watch.recursive and is_folder), only)
    observed = (each.profile for each in watches if each.method is None and each.reaches(folder))
    guardian, owner = next(observed, None) or guardian_of(folder), owner_of(folder)
    if guardian:
        profile = guardian
    elif is_folder:
        profile = profile or owner or _profile_by_name(list(stores.list_folder(folder).logs))
    else:
        owner = owner if owner and Watch.with_defaults(folder, owner).matches(path.name) else None
        profile = profile or _recorded_profile(path) or _profile_by_name([path.name]) or owner
    chosen = Watch.with_defaults(folder, profile or GENERIC)
    if watch and chosen.mode != Mode.OBSERVE:
        chosen = replace(chosen, mode=watch.mode)  # A flag does not lift what the configuration forbids.
    return Target(replace(chosen, recursive=chosen.recursive and is_folder), only, profile is not None)


def merged(targets: list[Target]) -> list[Target]:
    """Merge the folders and files to work on into one `Target` per watch, so no session is handled twice."""
    by_watch: dict[Watch, Target] = {}
    for target in targets:
        earlier = by_watch.get(target.watch, target)
        only = earlier.only | target.only if earlier.only and target.only else None
        by_watch[target.watch] = target._replace(only=only)
    return list(by_watch.values())


def watches_under(folder: Path, watches: Sequence[Watch]) -> list[Target]:
    """Return a `Target` for each watched folder that is this one or lies in it, wherever links lead."""
    root = os.path.realpath(folder)
    return [Target(each) for each in watches if Path(os.path.realpath(each.path)).is_relative_to(root)]


def unwatched_sessions(watches: Sequence[Watch]) -> list[Target]:
    """Return the agents' folders that the configuration leaves out, each as a `Target`. See `unwatched`."""
    return [Target(each, known=False) for each in unwatched(watches)]


def unwatched(watches: Sequence[Watch]) -> list[Watch]:
    """Return settings for the agents' folders that the configuration leaves out, but that are still read.

    These are the folders of agents that have no profile, and those that the vault (the backup folder) keeps
    or could keep.
    """
    agents = {
        folder: each for each in AGENTS.values() if each.uses_vault for folder in each.default_folders()
    }
    for folder in stores.Mirrors().roots:
        if not any(each.reaches(folder) or each.path.is_relative_to(folder) for each in watches):
            agents.setdefault(folder, owner_of(folder) or guardian_of(folder) or GENERIC)
    known = [
        part
        for folder, agent in agents.items()
        for part in _parts_left(Watch.with_defaults(folder, agent), watches)
    ]
    folders = (folder for place in OTHERS if place.use == Use.RESUMED for folder in existing_folders(place))
    others = [
        replace(Watch.with_defaults(folder, GENERIC), recursive=True, mode=Mode.OBSERVE, method=None)
        for folder in dict.fromkeys(folders)
        if not any(needed_by(watch.path) and watch.reaches(folder) for watch in watches)
    ]
    return [*known, *others, *imported(watches)]


def imported_watch() -> Watch:
    """Return the settings for the folder in which `import` puts the logs that fit no agent's folder."""
    return replace(Watch.with_defaults(imported_folder(), GENERIC), pattern="*", recursive=True)


def imported(watches: Sequence[Watch]) -> list[Watch]:
    """Return `imported_watch()` in a list if its folder exists and no other watch looks there, or else []."""
    folder = imported_folder()
    return [imported_watch()] if folder.is_dir() and not any(each.reaches(folder) for each in watches) else []


def _parts_left(whole: Watch, watches: Sequence[Watch]) -> list[Watch]:
    """Return the parts of an agent's folder that are not watched: all of it, or some project folders."""

    def is_taken(part: Watch) -> bool:
        above = (each for each in watches if each.recursive and each.reaches(part.path))
        return any(belongs_to(each, part.path) for each in above) or any(
            part.reaches(each.path) for each in watches
        )

    if not stores.is_folder(whole.path) or any(
        each.path == whole.path and each.recursive for each in watches
    ):
        return []
    if not is_taken(whole):
        return [whole]
    with suppress(OSError):
        names = sorted(stores.list_folder(whole.path).subfolders)
        return [part for name in names if not is_taken(part := replace(whole, path=whole.path / name))]
    return []
