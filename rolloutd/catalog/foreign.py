"""Finds the logs in another machine's files, and where each would lie on this one. It changes nothing.

No name there is trusted: no link is followed, and each becomes one plain part of a path of ours.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from xxhash import xxh3_64_hexdigest

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC
from rolloutd.agents.agent import Agent
from rolloutd.agents.layout import IMPORT_CONFLICT
from rolloutd.archive.names import OWN_PREFIX, is_source_name
from rolloutd.catalog.targets import imported_watch
from rolloutd.errors import RolloutdError, explain
from rolloutd.log.reading.listing import Deletion, Listing, read_deletions, read_listing
from rolloutd.log.reading.log import Log
from rolloutd.platform.folders import imported_folder
from rolloutd.stores.methods import METHODS, terms_for
from rolloutd.stores.record import RECORD
from rolloutd.stores.shared.read import HEAD, Share, SharedLog
from rolloutd.watch import Watch

NO_SESSION = "it is no session."
RECORD_IN_SHARE = f"home/{RECORD}"
_DEEPEST = 64


class Foreign(NamedTuple):
    """A log from another machine, with the watched folder and the path that it would have on this one."""

    log: Log
    watch: Watch  # This is a watch of this machine's, with the method that is to keep the log.
    place: Path  # This is the path that the log's source would have here.


class PassedOver(NamedTuple):
    """A file or folder from another machine that an import does not take, with the reason."""

    path: Path
    why: str = NO_SESSION
    is_failure: bool = False  # If true, this counts as a failure, unlike a file that is merely no session.


class ForeignRecord(NamedTuple):
    """Another machine's record of what was removed and redacted."""

    log: Log


class ForeignDeletion(NamedTuple):
    """An entry in the list of deletions of one of another machine's folders, with the path it has here."""

    watch: Watch
    deletion: Deletion


class ForeignTitles(NamedTuple):
    """The list in which an agent on another machine keeps the names of its sessions."""

    log: Log
    agent: Agent
    place: Path


Found = Foreign | ForeignRecord | ForeignDeletion | ForeignTitles | PassedOver


class _Location(NamedTuple):
    """A folder on the other machine, given as a path within one of an agent's usual folders."""

    agent: Agent
    root: str
    within: Path


_WatchFor = Callable[[_Location], Watch]


def logs_under(top: Path, watches: Sequence[Watch]) -> Iterator[Found]:
    """Yield what an import can take from a folder and its subfolders, and what it must pass over."""
    waiting: list[tuple[Path, _Location | None]] = [(top, None)]
    top, seen = stores.usual_logs_folder(top), set[Path]()
    watch_for = cache(partial(_watch_for, watches=watches))
    while waiting:
        folder, above = waiting.pop()
        folder = stores.usual_logs_folder(folder)  # ZCode's archives are read together with its logs.
        if folder in seen:
            continue
        seen.add(folder)
        try:
            if os.path.lexists(folder / HEAD):
                yield from logs_in_share(share := Share.whole(folder), share.files.values(), watches)
                continue
            listing = stores.with_packed(read_listing(folder, *stores.usual_folders_of(folder)))
        except (OSError, RolloutdError) as error:
            yield PassedOver(folder, explain(error).removeprefix(f"{folder}: "), True)
            continue
        named, extras = _by_its_path(folder), dict(_extras_in(listing, watch_for))
        yield from extras.values()
        found = [
            _identify(folder / name, named, above, top, watch_for)
            for name in _names(listing)
            if name not in extras
        ]
        yield from (each for each, _ in found)
        yield from (
            PassedOver(folder / name, "it is a link, and none is followed.") for name in listing.links
        )
        for copy in chain(*listing.conflict_copies.values()):
            yield PassedOver(copy, "it is a sync tool's copy. Under its archive's name, it can be imported.")
        here = next((where for _, where in found if where and where.agent.recursive), above)
        for each in read_deletions(folder, listing.records) if named else ():
            assert named
            place = _folder_here(named, watch := watch_for(named)) / each.path.name
            yield ForeignDeletion(watch, each._replace(path=place))
        is_vault = any("%2F" in each for each in listing.subfolders)
        for name in sorted(listing.subfolders - ({stores.PACKS} if is_vault else set()), reverse=True):
            if len(folder.parts) - len(top.parts) < _DEEPEST and is_source_name(name):
                waiting.append((folder / name, here and here._replace(within=here.within / name)))
            else:
                yield PassedOver(folder / name, "it lies too deep, or has a name that rolloutd uses itself.")


def _extras_in(listing: Listing, watch_for: _WatchFor) -> Iterator[tuple[str, ForeignRecord | ForeignTitles]]:
    """Yield a folder's record of removals and redactions and its lists of titles, each with its file name."""
    folder, names = listing.folder, listing.logs.difference(listing.links)
    if RECORD in names:
        yield RECORD, ForeignRecord(stores.foreign_log(folder / RECORD, None))
    for agent in AGENTS.values():
        for path in (each for each in agent.title_lists(folder / agent.folder) if each.name in names):
            if (watch := watch_for(_Location(agent, agent.folder, Path()))).method:
                yield (
                    path.name,
                    ForeignTitles(stores.foreign_log(path, None), agent, watch.path.with_name(path.name)),
                )


def name_in_share(agent: Agent, watched: Path, folder: Path) -> str:
    """Return the name under which a folder of this agent's is published in the sync folder.

    The name is the folder's path in the usual home. A home that lies elsewhere gets a mark of its own.
    """
    if folder.is_relative_to(imported_folder()):
        return f"home/{agent.home}/{agent.folder}"
    root = agent.side_folder_around(folder) or agent.nearest_root(folder) or watched
    if not folder.is_relative_to(root):
        root, folder = root.resolve(), folder.resolve()
    name = root.name if root.name in (*agent.folder_names(), *agent.side_folders) else agent.folder
    mark = "" if root.parent == agent.homes()[-1] else f"~{xxh3_64_hexdigest(os.fsencode(root.parent))[:8]}"
    return os.path.normpath(f"home/{agent.home}{mark}/{name}/{os.path.relpath(folder, root)}")


def logs_in_share(share: Share, logs: Iterable[SharedLog], watches: Sequence[Watch]) -> Iterator[Found]:
    """Yield what these files of another machine's in the sync folder are, and where each would lie here."""
    watch_for = cache(partial(_watch_for, watches=watches))
    sources = cache(lambda: {each.source for each in share.files.values()})

    @cache
    def locate(profile: str, folder: str) -> tuple[_Location, Watch] | None:
        agent = AGENTS.get(profile, GENERIC)
        found = re.fullmatch(rf"home/{re.escape(agent.home)}(?:~\w+)?(?:/([^/]+)/?(.*))?", folder, re.DOTALL)
        if not (found and agent.is_synced and found[1] in (None, *agent.folder_names(), *agent.side_folders)):
            return None
        watch = watch_for(where := _Location(agent, found[1] or "", Path(found[2] or "")))
        return where, watch.with_method(watch.method or agent.offered_method)

    for log in logs:
        folder, _, name = log.name.rpartition("/")
        where, watch = locate(log.latest.profile, folder) or (None, None)
        if log.name == RECORD_IN_SHARE:
            yield ForeignRecord(log)
        elif not (where and watch and _is_possible(name, where)):
            yield PassedOver(log.source)
        elif where.root:
            yield _placed(log, where, watch, lambda path: path in sources())
        elif (place := watch.path.with_name(name)) in where.agent.title_lists(watch.path):
            yield ForeignTitles(log, where.agent, place)


def _is_possible(name: str, where: _Location | None) -> bool:
    """Return whether a log here could have this name. An agent's own files may look like rolloutd's."""
    may_be_agents = where is not None and where.agent.uses_vault and not name.startswith(OWN_PREFIX)
    return name not in ("", "..") and "\0" not in name and (may_be_agents or is_source_name(name))


def _names(listing: Listing) -> list[str]:
    return sorted(set(map(stores.plain_name, listing.logs.difference(listing.links))))


def _by_its_path(folder: Path) -> _Location | None:
    """Return the place in an agent's home that this folder's path shows it to have, or None.

    In a vault, the name of a top folder is a whole path, percent-encoded, and so it is decoded first.
    """
    for top in (folder, *folder.parents):
        written = unquote(top.name) if "%2F" in top.name else str(top)
        for agent in (each for each in AGENTS.values() if each.home):
            for root in (*agent.folder_names(), *agent.side_folders):
                if written.endswith(f"/{agent.home}/{root}"):
                    return _Location(agent, root, folder.relative_to(top))
    return None


def _by_its_content(source: Path, top: Path) -> _Location | None:
    """Return where a file belongs, judging by which agent wrote it, or None if it is not to be imported."""
    with stores.foreign_log(source, None).history() as history:
        agent, is_archived = history.profile(), history.view.archive is not None
        is_generic = history.state.profile == GENERIC.name and IMPORT_CONFLICT not in source.name
        if not is_archived and history.has_unexplained_lean():
            return None
    folder = source.parent
    if is_generic or (agent.default_method is None and not agent.offered_method):
        agent = GENERIC
    if agent is GENERIC:
        parts = folder.relative_to(top.parent).parts
        own = parts[::-1].index(imported_folder().name) if imported_folder().name in parts else len(parts)
        return _Location(agent, "", Path(*parts[len(parts) - own :])) if is_archived else None
    for root in (folder, *folder.parents):
        name = unquote(root.name).rpartition("/")[2]
        if name in agent.folder_names() or (name in agent.side_folders and "%2F" in root.name):
            return _Location(agent, name, folder.relative_to(root))
    return _Location(agent, agent.folder, Path(folder.name))


def _identify(
    source: Path, named: _Location | None, above: _Location | None, top: Path, watch_for: _WatchFor
) -> tuple[Foreign | PassedOver, _Location | None]:
    """Return what an import is to make of this file, and the file's location if that is known.

    `named` is the location that its folder's path shows, and `above` is the one that follows from the logs in
    the folders above.
    """
    if not _is_possible(source.name, named):
        return PassedOver(source.parent, "an archive here gives its log an impossible name.", True), None
    try:
        where = named or (
            above if above and _is_side_file(above, source, _exists) else _by_its_content(source, top)
        )
    except (OSError, RolloutdError) as error:
        is_log = ".jsonl" in source.name
        return PassedOver(source, explain(error).removeprefix(f"{source}: "), is_log), None
    if where is None:
        return PassedOver(source), None
    watch = watch_for(where)
    return _placed(stores.foreign_log(source, watch.method), where, watch, _exists), where


def _exists(source: Path) -> bool:
    return stores.foreign_log(source, None).exists()


def _is_side_file(where: _Location, source: Path, exists: Callable[[Path], bool]) -> bool:
    folder = where.agent.homes()[0] / where.root / where.within

    def exists_there(log: Path) -> bool:
        return exists(Path(os.path.normpath(source.parent / os.path.relpath(log, folder))))

    return bool(
        where.agent.log_owning(folder, exists_there) or where.agent.log_owning_file(folder, source.name)
    )


def _folder_here(where: _Location, watch: Watch) -> Path:
    root = watch.path.with_name(where.root) if where.root in where.agent.side_folders else watch.path
    return root / where.within if watch.recursive else root


def _placed(log: Log, where: _Location, watch: Watch, exists: Callable[[Path], bool]) -> Foreign | PassedOver:
    """Return the log with the path that it would have here, or the reason why it is passed over."""
    agent, source, folder = where.agent, log.source, _folder_here(where, watch)
    if watch.method is None:
        advice = f"`rolloutd enable {agent.name}` lets it." if agent.offered_method else "Copy it yourself."
        return PassedOver(source, f"rolloutd may not write in {agent.label}'s folder. {advice}", True)
    is_log = watch.matches(agent.original_name(source.name)) or agent is GENERIC
    if not (agent.keeps(folder, source.name) and (is_log or _is_side_file(where, source, exists))):
        return PassedOver(source)
    return Foreign(log, watch, folder / source.name)


def _watch_for(where: _Location, watches: Sequence[Watch]) -> Watch:
    """Return the watched folder on this machine that is to take imported logs from this location."""
    agent, own = where.agent, [each for each in watches if each.profile is where.agent]
    if agent is GENERIC:
        alike = (replace(each, recursive=False) for each in own if each.path.name == where.within.name)
        return next(alike, imported_watch())
    usual = agent.default_folders()
    folder = next((each for each in usual if each.name == where.root), usual[0])
    watch = next((each for each in own if each.reaches(folder)), None)
    if watch is None and own:
        watch, folder = own[0], agent.nearest_root(own[0].path) or own[0].path
    watch = replace(watch or Watch.with_defaults(folder, agent), path=folder, recursive=agent.recursive)
    # A method that writes only in rolloutd's own folder needs no opting in.
    offered = METHODS.get(agent.offered_method)
    return watch.with_method(offered.name) if offered and not offered.terms(agent).rotates else watch


def home_of_branch(watch: Watch, place: Path) -> tuple[Watch, Path]:
    """Return the watched folder and the path for an imported copy that conflicts with the log at `place`.

    Where logs are stored in the agent's own folder, a second log with the same id must lie elsewhere, and so
    it goes to the folder for imported logs.
    """
    if IMPORT_CONFLICT in place.name and not terms_for(watch).archives:
        return imported_watch(), imported_folder() / watch.profile.name / place.name
    return watch, place


def other_sides_of(watch: Watch, sources: frozenset[Path] | None) -> list[Path]:
    """Return the conflicting copies of these logs that an import has put outside the agent's folder.

    `home_of_branch` chose their place. If `sources` is None, return those of all the logs of the watch's
    agent.
    """
    agent = watch.profile
    wanted = {agent.trunk_of(each).name for each in sources or ()}
    folder = imported_folder() / agent.name
    sides = (folder / name for name in sorted(read_listing(folder).logs))
    return [each for each in sides if sources is None or agent.trunk_of(each).name in wanted]
