"""Finds the logs in a watch's folders. It changes nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC, guardian_of, owner_of
from rolloutd.agents.agent import Use
from rolloutd.agents.others import OTHERS, NeededFolders, existing_folders, needed_by
from rolloutd.history.facts import Facts
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.history.names import MOUNT_MARKER, is_in_own_mount
from rolloutd.system.data import imported_folder
from rolloutd.watch import Mode, Watch

_DEEPEST = 64


def belongs_to(watch: Watch, folder: Path, others: NeededFolders | None = None) -> bool:
    """A recursive watch leaves out the folders of other agents, which have rules of their own."""
    if folder == watch.path or watch.method is None:
        return True
    needed = (others or NeededFolders()).agent_of(folder)
    owner = owner_of(folder)
    # A watch of another profile that lies in a guarded folder only observes, and so may see all of it.
    is_ours = owner in (None, watch.profile) or owner is guardian_of(watch.path)
    return is_ours and (needed is None or needed is needed_by(watch.path))


def _exists(source: Path) -> bool:
    return stores.log_for(source).exists()


def listings(watch: Watch, wanted: Callable[[Path], bool] = lambda _: True) -> Iterator[Listing]:
    """It enters a folder of side files only if the log that owns them is `wanted`."""
    if is_in_own_mount(watch.path) or stores.is_own_folder(watch.path):
        return
    if watch.profile.uses_vault:
        stores.require_vault()
    agent, seen, others = watch.profile, dict[Path, set[str]](), NeededFolders()

    def exists(source: Path) -> bool:
        return source.name in seen[source.parent] if source.parent in seen else _exists(source)

    # No other agent keeps its sessions inside the folder of one that resumes from it.
    is_guarded, mirrors = agent.use == Use.RESUMED and agent.root_of(watch.path), stores.Mirrors()
    waiting: list[tuple[Path, str, Path | None]]
    waiting = [(each, os.path.realpath(each), None) for each in watch.side_folders]
    waiting.append((watch.path, os.path.realpath(watch.path), agent.log_owning(watch.path, exists)))
    linked_to = set[str]()
    while waiting:
        folder, real, owner = waiting.pop()
        listing = _list(folder, watch, mirrors, real)
        if MOUNT_MARKER in listing.entries:
            continue
        listing.owner, seen[folder] = owner, listing.logs
        yield listing
        for inner in (folder / name for name in sorted(listing.subfolders) if watch.recursive):
            is_link = inner.name in listing.links
            inner_real = os.path.realpath(inner) if is_link else f"{real}/{inner.name}"
            if is_link and inner_real in linked_to:
                continue
            linked_to.update([inner_real] if is_link else [])
            if inner_owner := owner or agent.log_owning(inner, exists):
                enters = wanted(inner_owner)
            elif is_guarded and not is_link:
                enters = True
            else:
                enters = belongs_to(watch, inner, others) and not stores.is_own_folder(inner)
            if enters:
                waiting.append((inner, inner_real, inner_owner))


def _list(folder: Path, watch: Watch, mirrors: stores.Mirrors, real: str) -> Listing:
    try:
        listing = stores.list_folder(folder, mirrors, real, watch)
    except OSError as error:
        if folder == watch.path:
            raise
        return Listing(folder, folder, unreadable=error.strerror or str(error))
    if listing.subfolders and watch.recursive and len(folder.parts) - len(watch.path.parts) >= _DEEPEST:
        return Listing(folder, folder, unreadable=f"its subfolders lie over {_DEEPEST} deep")
    listing.subfolders.update(name for name in listing.links if is_followed(watch, folder / name))
    return listing


def is_followed(watch: Watch, link: Path) -> bool:
    """Return whether a walk follows this link. It follows none that leads back to where it has been."""
    if not (link.is_dir() and watch.profile.follows_link(link)):
        return False
    target, root = link.resolve(), (watch.profile.nearest_root(link.parent) or watch.path).resolve()
    is_above = root.is_relative_to(target) or link.parent.resolve().is_relative_to(target)
    return not (is_above or target.is_relative_to(root) or target.is_relative_to(link.parent.resolve()))


def names_in(watch: Watch, listing: Listing) -> list[str]:
    """Its logs, the copies that were set beside them, and any side file."""
    agent, folder = watch.profile, listing.folder

    def is_wanted(name: str) -> bool:
        is_log = watch.matches(name) or watch.matches(agent.original_name(name))
        return bool(is_log or listing.owner or agent.log_owning_file(folder, name))

    return sorted(name for name in listing.logs if is_wanted(name) and agent.keeps(folder, name))


def log_served_by(watch: Watch, source: Path, listing: Listing | None = None) -> Path | None:
    """The log that this is a side file of, if it is one. `listing` is of its folder."""
    agent, folder = watch.profile, source.parent
    owner = listing.owner if listing else agent.log_owning(folder, _exists)
    return owner or agent.log_owning_file(folder, source.name)


def owner_of_file(watch: Watch, source: Path) -> Path:
    """The log that this file belongs to: itself, unless it is a copy or a side file."""
    return log_served_by(watch, source) or source.with_name(watch.profile.original_name(source.name))


def freed_with(watch: Watch, source: Path, owner: Path) -> Path | None:
    """Return the log with whose session this file is freed, or None if it always stays.

    A project's notes stay. So do checkpoints, which forks share by hard links and the agent clears itself.
    """
    agent = watch.profile
    may_go = watch.frees and agent.resume_id(owner) and not agent.side_folder_around(source.parent)
    return agent.standing_for(owner) if may_go else None


def covers(watch: Watch, source: Path) -> bool:
    is_log = watch.matches(source.name) or watch.matches(owner_of_file(watch, source).name)
    return is_log and watch.profile.keeps(source.parent, source.name) and belongs_to(watch, source.parent)


def logs_in(watch: Watch, listing: Listing) -> list[Log]:
    siblings = stores.Siblings(listing.folder, listing)
    return [stores.log_for(listing.folder / name, watch, siblings) for name in names_in(watch, listing)]


def all_logs(watch: Watch) -> list[Log]:
    return [log for listing in listings(watch) for log in logs_in(watch, listing)]


def take_inventory(logs: Iterable[Log]) -> list[Facts]:
    return without_renamed([facts for log in logs if (facts := log.facts())])


def without_renamed(logs: list[Facts]) -> list[Facts]:
    """An archive whose source was renamed belongs to the log of the new name."""
    claimed = {each.archive.renamed_from for each in logs}
    return [each for each in logs if each.stamp or each.path not in claimed]


def unwatched(watches: Sequence[Watch]) -> list[Watch]:
    """The folders that are read with no watch.

    They are those of agents that have no profile or once had none, and those that a store still keeps.
    """
    agents = {
        folder: each for each in AGENTS.values() if each.was_generic for folder in each.default_folders()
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
    """For what `import` has no agent's folder for."""
    return replace(Watch.with_defaults(imported_folder(), GENERIC), pattern="*", recursive=True)


def imported(watches: Sequence[Watch]) -> list[Watch]:
    """That watch, if anything has come to its folder and no other looks there."""
    folder = imported_folder()
    return [imported_watch()] if folder.is_dir() and not any(each.reaches(folder) for each in watches) else []


def _parts_left(whole: Watch, watches: Sequence[Watch]) -> list[Watch]:
    """All of it, or else those of its projects in which no watch looks."""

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


def why_empty(watch: Watch, found: list[Listing]) -> str | None:
    """A hint that a watch without sessions is looking in the wrong place, or for the wrong names."""
    names = [name for listing in found for name in listing.logs]
    hopeful = any(name.endswith(".jsonl") for name in names) or (
        not watch.recursive and any(each.subfolders for each in found)
    )
    if hopeful and watch.path not in watch.profile.default_folders() and not any(map(watch.matches, names)):
        return f"No file here matches {watch.pattern}. Check the watch's path, pattern and recursive."
    return None
