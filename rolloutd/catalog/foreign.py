"""Finds the logs in another machine's files, and where each would lie on this one. Read-only.

No name there is trusted: no link is followed, and each becomes one plain part of a path of ours.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC
from rolloutd.agents.agent import Agent
from rolloutd.agents.layout import IMPORT_CONFLICT
from rolloutd.archive.names import OWN_PREFIX, is_source_name
from rolloutd.catalog.targets import imported_watch
from rolloutd.errors import RolloutdError, explain
from rolloutd.log.reading.listing import Listing, read_listing
from rolloutd.log.reading.log import Log
from rolloutd.platform.folders import imported_folder
from rolloutd.stores.methods import METHODS, terms_for
from rolloutd.watch import Watch

_DEEPEST = 64


class Foreign(NamedTuple):
    log: Log
    watch: Watch  # of this machine, with the method that is to keep it
    place: Path  # where its source would be here


class PassedOver(NamedTuple):
    path: Path
    why: str
    is_failure: bool = False  # as opposed to a file that is no session


class _Location(NamedTuple):
    """A folder over there, as a path in one of an agent's usual folders."""

    agent: Agent
    root: str
    within: Path


_WatchFor = Callable[[_Location], Watch]


def logs_under(top: Path, watches: Sequence[Watch]) -> Iterator[Foreign | PassedOver]:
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
            listing = stores.with_packed(read_listing(folder, *stores.usual_folders_of(folder)))
        except OSError as error:
            yield PassedOver(folder, explain(error).removeprefix(f"{folder}: "), True)
            continue
        named = _by_its_path(folder)
        found = [_identify(folder / name, named, above, top, watch_for) for name in _names(listing)]
        yield from (each for each, _ in found)
        yield from (
            PassedOver(folder / name, "it is a link, and none is followed.") for name in listing.links
        )
        for copy in chain(*listing.conflict_copies.values()):
            yield PassedOver(copy, "it is a sync tool's copy. Under its archive's name, it can be imported.")
        here = next((where for _, where in found if where and where.agent.recursive), above)
        is_vault = any("%2F" in each for each in listing.subfolders)
        for name in sorted(listing.subfolders - ({stores.PACKS} if is_vault else set()), reverse=True):
            if len(folder.parts) - len(top.parts) < _DEEPEST and is_source_name(name):
                waiting.append((folder / name, here and here._replace(within=here.within / name)))
            else:
                yield PassedOver(folder / name, "it lies too deep, or has a name that rolloutd uses itself.")


def _names(listing: Listing) -> list[str]:
    return sorted(set(map(stores.plain_name, listing.logs.difference(listing.links))))


def _by_its_path(folder: Path) -> _Location | None:
    """The name of a vault's top folder is a whole path."""
    for top in (folder, *folder.parents):
        written = unquote(top.name) if "%2F" in top.name else str(top)
        for agent in (each for each in AGENTS.values() if each.home):
            for root in (*agent.folder_names(), *agent.side_folders):
                if written.endswith(f"/{agent.home}/{root}"):
                    return _Location(agent, root, folder.relative_to(top))
    return None


def _by_its_content(source: Path, top: Path) -> _Location | None:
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
    may_be_agents = named and named.agent.uses_vault and not source.name.startswith(OWN_PREFIX)
    if source.name in ("", "..") or "\0" in source.name or not (may_be_agents or is_source_name(source.name)):
        return PassedOver(source.parent, "an archive here gives its log an impossible name.", True), None
    try:
        where = named or (above if above and _is_side_file(above, source) else _by_its_content(source, top))
    except (OSError, RolloutdError) as error:
        is_log = ".jsonl" in source.name
        return PassedOver(source, explain(error).removeprefix(f"{source}: "), is_log), None
    return (
        _placed(source, where, watch_for(where)) if where else PassedOver(source, "it is no session.")
    ), where


def _is_side_file(where: _Location, source: Path) -> bool:
    folder = where.agent.homes()[0] / where.root / where.within

    def exists(log: Path) -> bool:
        return stores.foreign_log(source.parent / os.path.relpath(log, folder), None).exists()

    return bool(where.agent.log_owning(folder, exists) or where.agent.log_owning_file(folder, source.name))


def _placed(source: Path, where: _Location, watch: Watch) -> Foreign | PassedOver:
    agent = where.agent
    root = watch.path.with_name(where.root) if where.root in agent.side_folders else watch.path
    place = root / (where.within if watch.recursive else "") / source.name
    if watch.method is None:
        advice = f"`rolloutd enable {agent.name}` lets it." if agent.offered_method else "Copy it yourself."
        return PassedOver(source, f"rolloutd may not write in {agent.label}'s folder. {advice}", True)
    is_log = watch.matches(agent.original_name(source.name)) or agent is GENERIC
    if not (agent.keeps(place.parent, place.name) and (is_log or _is_side_file(where, source))):
        return PassedOver(source, "it is no session.")
    return Foreign(stores.foreign_log(source, watch.method), watch, place)


def _watch_for(where: _Location, watches: Sequence[Watch]) -> Watch:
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
    """Where a store is the agent's own folder, a second log with one id must lie elsewhere."""
    if IMPORT_CONFLICT in place.name and not terms_for(watch).archives:
        return imported_watch(), imported_folder() / watch.profile.name / place.name
    return watch, place


def other_sides_of(watch: Watch, sources: frozenset[Path] | None) -> list[Path]:
    """Those that `home_of_branch` has put elsewhere: of these logs, or of all of the watch's agent."""
    agent = watch.profile
    wanted = {agent.trunk_of(each).name for each in sources or ()}
    folder = imported_folder() / agent.name
    sides = (folder / name for name in sorted(read_listing(folder).logs))
    return [each for each in sides if sources is None or agent.trunk_of(each).name in wanted]
