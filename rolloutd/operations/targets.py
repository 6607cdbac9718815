"""Turns the PATH arguments of a command into watches and sources."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents import AGENTS, GENERIC, guardian_of, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.agents.others import needed_by
from rolloutd.errors import RolloutdError, UsageError
from rolloutd.history.log import Log
from rolloutd.history.names import is_in_own_mount, is_source_name
from rolloutd.sessions.inventory import all_logs, covers, imported, unwatched
from rolloutd.sessions.resolver import Twins, resolve_all
from rolloutd.sessions.session import Session, sessions_in, sessions_of, without_old_names
from rolloutd.watch import Mode, Watch


class Target(NamedTuple):
    watch: Watch
    only: frozenset[Path] | None = None  # the files that were named, if not the whole folder
    known: bool = True  # False where the profile is a mere fallback

    def sessions(self) -> list[Session]:
        return list(sessions_of(self.watch, self.only)) if self.only else sessions_in([self.watch])

    def logs(self) -> list[Log]:
        """Of a session that was named, without the copies that lie beside it."""
        if self.only is None:
            return all_logs(self.watch)
        members = (each for session in self.sessions() for each in session.members)
        wanted = (
            each.log
            for each in members
            if each.is_own_log or each.is_side_file or each.log.source in self.only
        )
        return list({log.source: log for log in wanted}.values())

    def with_subfolders(self, recursive: bool) -> "Target":
        return (
            self._replace(watch=replace(self.watch, recursive=True)) if recursive and not self.only else self
        )


def sessions_for(targets: Sequence[Target], *, old_names_too: bool = False) -> list[Session]:
    """Each once, also one that lies in several of an agent's folders."""
    whole = sessions_in(each.watch for each in targets if each.only is None)
    named = (session for each in targets if each.only for session in each.sessions())
    sessions = list({each.log.source: each for each in (*whole, *named)}.values())
    return sessions if old_names_too else without_old_names(sessions)


def session_at(source: Path, watches: Sequence[Watch]) -> Session:
    return target_for(source, watches).sessions()[0]


def _recorded_profile(source: Path) -> Agent | None:
    with suppress(OSError, RolloutdError), stores.log_for(source).view(follow_renames=False) as view:
        return AGENTS.get(view.state.profile)
    return None


def _profile_by_name(names: Sequence[str]) -> Agent | None:
    for profile in AGENTS.values():
        if profile.named_uniquely and any(map(Watch.with_defaults(Path(), profile).matches, names)):
            return profile
    return None


def target_for(path: Path, watches: Sequence[Watch], profile: Agent | None = None) -> Target:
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
        chosen = replace(chosen, mode=watch.mode)  # a flag does not lift what the configuration forbids
    return Target(replace(chosen, recursive=chosen.recursive and is_folder), only, profile is not None)


def merged(targets: list[Target]) -> list[Target]:
    """One target for each watch, so that no session is handled twice."""
    by_watch: dict[Watch, Target] = {}
    for target in targets:
        earlier = by_watch.get(target.watch, target)
        only = earlier.only | target.only if earlier.only and target.only else None
        by_watch[target.watch] = target._replace(only=only)
    return list(by_watch.values())


def paths_meant(
    paths: Sequence[Path], watches: Sequence[Watch], *, by_title: bool, twins: Twins, destroys: bool = False
) -> list[Path]:
    """A part of an id stands for its session. Our own files, which a glob brings along, are left out."""
    for path in filter(is_in_own_mount, paths):
        raise UsageError(
            f"{path}: this lies in rolloutd's own mount. Name the session's id or its real folder."
        )
    logs = [path for path in paths if path.is_dir() or is_source_name(stores.source_of(path).name)] or paths
    meant = partial(resolve_all, watches=lambda: watches, by_title=by_title, twins=twins, destroys=destroys)
    return [each for path in logs for each in ([path] if stores.is_folder(path) else meant(str(path)))]


def watches_under(folder: Path, watches: Sequence[Watch]) -> list[Target]:
    root = os.path.realpath(folder)
    return [Target(each) for each in watches if Path(os.path.realpath(each.path)).is_relative_to(root)]


def unwatched_sessions(watches: Sequence[Watch]) -> list[Target]:
    return [Target(each, known=False) for each in unwatched(watches)]


def targets_to_read(
    paths: Sequence[Path], watches: Sequence[Watch], *, recursive: bool = False, twins: Twins = Twins.ALL
) -> list[Target]:
    if not paths:
        return [Target(watch) for watch in (*watches, *imported(watches))]
    targets = []
    for path in paths_meant(paths, watches, by_title=True, twins=twins):
        target = target_for(path, watches)
        folder = Path(os.path.realpath(path))
        if (
            target.only is None
            and not any(watch.reaches(folder) for watch in watches)
            and not owner_of(folder)
        ):
            target = target._replace(watch=replace(target.watch, pattern=GENERIC.pattern))
            targets += watches_under(folder, watches)
        elif target.only is None and target.watch.profile.root_of(folder) is None:
            targets += [
                each for each in watches_under(folder, watches) if not target.watch.reaches(each.watch.path)
            ]
        targets.append(target.with_subfolders(recursive))
        if recursive and not target.only and not needed_by(folder):  # a recursive watch leaves these out
            targets += [
                each
                for each in unwatched_sessions(watches)
                if Path(os.path.realpath(each.watch.path)).is_relative_to(folder)
            ]
    return merged(targets)
