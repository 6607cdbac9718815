"""Lists a watched folder and its subfolders, and says which session each file in them belongs to."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents import guardian_of, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.agents.others import NeededFolders, needed_by
from rolloutd.agents.places import Use
from rolloutd.archive.names import MOUNT_MARKER, is_in_own_mount
from rolloutd.catalog.renames import Renames, heirs_of
from rolloutd.log.reading.listing import Listing
from rolloutd.log.reading.log import Log
from rolloutd.watch import Watch

_DEEPEST = 64


class Belonging(NamedTuple):
    """Says which session a file belongs to, and whether it is a side file, such as a subagent's log."""

    session: str  # All files of one session have the same key here, and no others do.
    owner: Path  # This is the session's own log in the file's project, whether or not it exists.
    is_side_file: bool


def belonging_of(
    watch: Watch, source: Path, exists: Callable[[Path], bool] | None = None, log: Log | None = None
) -> Belonging:
    """Return which session a single file belongs to.

    For a file that is yet to arrive, `exists` says which logs there will be, and `log` has its lines.
    """
    agent = watch.profile
    served = agent.log_owning(source.parent, exists or _exists)
    return _belonging(
        agent, scope_of_ids(agent, watch.path), source, served, lambda: log or stores.log_for(source)
    )


def _belonging(
    agent: Agent, scope: Path, source: Path, folders_owner: Path | None, log: Callable[[], Log]
) -> Belonging:
    """Return which session a file belongs to. `folders_owner` is the log that owns its folder, if any."""
    served, name = folders_owner or agent.log_owning_file(source.parent, source.name), source.name
    if served is None and agent.child_pattern and fnmatchcase(name, agent.child_pattern):
        known = (found := log()).recorded_session()
        parent = agent.log_in(source.parent, known) if known else agent.parent_of(source, found.head())
        served = parent if parent != source else None
    owner = served or (
        source if (original := agent.original_name(name)) == name else source.with_name(original)
    )
    key = agent.session_key(owner)
    return Belonging(f"{scope}\0{key}" if key else str(owner), owner, served is not None)


def scope_of_ids(agent: Agent, folder: Path) -> Path:
    """Return the folder within which logs with one id are one session: the agent's home, or else `folder`."""
    root = agent.nearest_root(folder)
    return agent.roots_with(root)[-1].parent if root else folder


def _exists(source: Path) -> bool:
    return stores.log_for(source).exists()


class ListedFolder:
    """One watched folder or subfolder, as it was when it was listed."""

    def __init__(self, watch: Watch, listing: Listing, owner: Path | None, scope: Path) -> None:
        self.watch, self.listing, self.path = watch, listing, listing.folder
        self.owner = owner  # This is the log whose side files lie here, if there is one.
        self.finder, self._scope = Renames(listing.folder, listing), scope

    @cached_property
    def _wanted(self) -> list[str]:
        watch, agent, folder = self.watch, self.watch.profile, self.path

        def is_wanted(name: str) -> bool:
            is_log = watch.matches(name) or watch.matches(agent.original_name(name))
            return bool(is_log or self.owner or agent.log_owning_file(folder, name))

        return sorted(name for name in self.listing.logs if is_wanted(name) and agent.keeps(folder, name))

    @cached_property
    def old_names(self) -> dict[str, str]:
        """A map from old to new name for each renamed log whose archive still has the old name."""
        orphans = self.listing.archived - self.listing.entries
        if not orphans or (self.listing.is_agents and self.listing.archive_folder != self.path):
            return {}
        unarchived = (name for name in self._wanted if name not in self.listing.archived)
        new_names = self.finder.new_names(name for name in unarchived if self.log(name).finder)
        return {old: new for old, new in new_names.items() if old in orphans}

    @cached_property
    def names(self) -> list[str]:
        """The names of the folder's logs, their copies, and any subagent logs, tool results and the like."""
        return [name for name in self._wanted if name not in self.old_names]

    def log(self, name: str) -> Log:
        """Return the log with this name in the folder. It uses this listing rather than making another."""
        log = stores.log_for(self.path / name, self.watch, self.listing)
        log.finder = self.finder if log.store == "beside" else None
        return log

    def logs(self) -> list[Log]:
        return list(map(self.log, self.names))

    def belonging_of(self, log: Log) -> Belonging:
        return _belonging(self.watch.profile, self._scope, log.source, self.owner, lambda: log)


class Walker:
    """Walks through watched folders. It lists each folder once, however often it is asked."""

    def __init__(self) -> None:
        self._listings: dict[tuple[object, ...], Listing] = {}

    def walk(self, watch: Watch, wanted: Callable[[Path], bool] = lambda _: True) -> Iterator[ListedFolder]:
        """Yield a watched folder, the agent's related folders beside it, and subfolders if it is recursive.

        A subfolder of a session's further files, such as subagent logs, is entered only if `wanted` accepts
        the log that owns it.
        """
        if is_in_own_mount(watch.path) or stores.is_own_folder(watch.path):
            return
        if watch.profile.uses_vault:
            stores.require_vault()
        agent, seen, others = watch.profile, dict[Path, set[str]](), NeededFolders()

        def exists(source: Path) -> bool:
            return source.name in seen[source.parent] if source.parent in seen else _exists(source)

        # No other agent keeps its sessions inside the folder of one that resumes from it.
        is_guarded = agent.use == Use.RESUMED and agent.root_of(watch.path)
        mirrors, scope, linked_to = stores.Mirrors(), scope_of_ids(agent, watch.path), set[str]()
        waiting: list[tuple[Path, str, Path | None]]
        waiting = [(each, os.path.realpath(each), None) for each in watch.side_folders]
        waiting.append((watch.path, os.path.realpath(watch.path), agent.log_owning(watch.path, exists)))
        while waiting:
            folder, real, owner = waiting.pop()
            listing = self._list(folder, watch, mirrors, real)
            if MOUNT_MARKER in listing.entries:
                continue
            seen[folder] = listing.logs
            yield ListedFolder(watch, listing, owner, scope)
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

    def _list(self, folder: Path, watch: Watch, mirrors: stores.Mirrors, real: str) -> Listing:
        if (listing := self._listings.get(key := (folder, watch.profile, watch.archive_dir))) is None:
            try:
                listing = self._listings[key] = stores.list_folder(folder, mirrors, real, watch)
            except OSError as error:
                if folder == watch.path:
                    raise
                return Listing(folder, folder, unreadable=error.strerror or str(error))
            listing.subfolders.update(name for name in listing.links if is_followed(watch, folder / name))
        if listing.subfolders and watch.recursive and len(folder.parts) - len(watch.path.parts) >= _DEEPEST:
            return Listing(folder, folder, unreadable=f"its subfolders lie over {_DEEPEST} deep")
        return listing


def belongs_to(watch: Watch, folder: Path, others: NeededFolders | None = None) -> bool:
    """Return whether a subfolder of a watched folder falls under that folder's rules.

    Other agents' folders have rules of their own.
    """
    if folder == watch.path or watch.method is None:
        return True
    needed = (others or NeededFolders()).agent_of(folder)
    owner = owner_of(folder)
    # A watch of another profile that lies in a guarded folder only observes, and so may see all of it.
    is_ours = owner in (None, watch.profile) or owner is guardian_of(watch.path)
    return is_ours and (needed is None or needed is needed_by(watch.path))


def is_followed(watch: Watch, link: Path) -> bool:
    """Return whether a walk follows this link. It follows none that leads back to where it has been."""
    if not (link.is_dir() and watch.profile.follows_link(link)):
        return False
    target, root = link.resolve(), (watch.profile.nearest_root(link.parent) or watch.path).resolve()
    is_above = root.is_relative_to(target) or link.parent.resolve().is_relative_to(target)
    return not (is_above or target.is_relative_to(root) or target.is_relative_to(link.parent.resolve()))


def freed_with(watch: Watch, source: Path, owner: Path) -> Path | None:
    """Return the session log with which this file is deleted to free space, or None if it always stays.

    A project's notes stay. So do checkpoints, which forks share by hard links and the agent clears itself.
    """
    agent = watch.profile
    may_go = watch.frees and agent.resume_id(owner) and not agent.side_folder_around(source.parent)
    return agent.standing_for(owner) if may_go else None


def covers(watch: Watch, source: Path) -> bool:
    """Return whether a file under the watch's folder is part of one of its sessions."""
    is_log = watch.matches(source.name) or watch.matches(belonging_of(watch, source).owner.name)
    return is_log and watch.profile.keeps(source.parent, source.name) and belongs_to(watch, source.parent)


def is_old_name(watch: Watch, log: Log) -> bool:
    """Return whether this is a renamed log's old name, which only its archive still has.

    The log must be in the watched folder under its new name.
    """
    is_gone = not os.path.lexists(log.source) and os.path.lexists(log.names.archive)
    return is_gone and any(watch.matches(each.name) for each in heirs_of(log))


def why_empty(watch: Watch, found: list[ListedFolder]) -> str | None:
    """Return a hint if a watched folder has no sessions and its path or name pattern seems wrong."""
    names = [name for each in found for name in each.listing.logs]
    has_subfolders = not watch.recursive and any(each.listing.subfolders for each in found)
    hopeful = has_subfolders or any(name.endswith(".jsonl") for name in names)
    if hopeful and watch.path not in watch.profile.default_folders() and not any(map(watch.matches, names)):
        return f"No file here matches {watch.pattern}. Check the watch's path, pattern and recursive."
    return None
