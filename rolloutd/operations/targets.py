"""Turns the PATH arguments of a command into watches and sources."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.methods import is_suitable, require_suitable, terms_for
from rolloutd.errors import RefusedError, RolloutdError, UsageError
from rolloutd.history.names import is_in_own_mount, is_source_name, list_folder, names_for, source_of
from rolloutd.history.siblings import Siblings
from rolloutd.history.vault import original_of, store_of
from rolloutd.history.view import View
from rolloutd.operations.lookup import find_session
from rolloutd.planning.inventory import members
from rolloutd.profiles import GENERIC, PROFILES, guardian_of, owner_of
from rolloutd.profiles.elsewhere import PLACES, Kind, needed_by
from rolloutd.profiles.profile import Profile
from rolloutd.watch import Mode, Watch, refuse_guarded


class Target(NamedTuple):
    watch: Watch
    only: frozenset[Path] | None = None  # the files that were named, if not the whole folder
    known: bool = True  # False where the profile is a mere fallback

    def members(self, *, companions: bool = False) -> Iterator[tuple[Path, Siblings]]:
        return members(self.watch, self.only, companions=companions)

    def with_subfolders(self, recursive: bool) -> "Target":
        return (
            self._replace(watch=replace(self.watch, recursive=True)) if recursive and not self.only else self
        )


def _is_folder(path: Path) -> bool:
    return path.is_dir() or store_of(Path(os.path.abspath(path))).is_dir()


def _recorded_profile(source: Path) -> Profile | None:
    with suppress(OSError, RolloutdError), View(names_for(source)) as view:
        return PROFILES.get(view.state.profile)
    return None


def _profile_by_name(names: Sequence[str]) -> Profile | None:
    for profile in PROFILES.values():
        if profile.named_uniquely and any(map(Watch.with_defaults(Path(), profile).matches, names)):
            return profile
    return None


def target_for(path: Path, watches: Sequence[Watch], profile: Profile | None = None) -> Target:
    is_folder = _is_folder(path)
    path = original_of(Path(os.path.abspath(path))) if is_folder else source_of(path)
    folder, only = (path, None) if is_folder else (path.parent, frozenset([path]))
    watch = next(
        (each for each in watches if each.reaches(folder) and (is_folder or each.matches(path.name))), None
    )
    if watch and profile in (None, watch.profile):
        return Target(replace(watch, path=folder, recursive=watch.recursive and is_folder), only)
    observed = (each.profile for each in watches if each.method is None and each.reaches(folder))
    guardian, owner = next(observed, None) or guardian_of(folder), owner_of(folder)
    if guardian:
        profile = guardian
    elif is_folder:
        profile = profile or owner or _profile_by_name(list(list_folder(folder).sessions))
    else:
        owner = owner if owner and Watch.with_defaults(folder, owner).matches(path.name) else None
        profile = profile or _recorded_profile(path) or _profile_by_name([path.name]) or owner
    chosen = Watch.with_defaults(folder, profile or GENERIC)
    if watch and chosen.mode != Mode.OBSERVE:
        chosen = replace(chosen, mode=watch.mode)  # a flag does not lift what the configuration forbids
    return Target(replace(chosen, recursive=chosen.recursive and is_folder), only, profile is not None)


def _merged(targets: list[Target]) -> list[Target]:
    """One target for each watch, so that no session is handled twice."""
    merged: dict[Watch, Target] = {}
    for target in targets:
        earlier = merged.get(target.watch, target)
        only = earlier.only | target.only if earlier.only and target.only else None
        merged[target.watch] = target._replace(only=only)
    return list(merged.values())


def _resolved(paths: Sequence[Path], watches: Sequence[Watch], *, by_title: bool) -> list[Path]:
    """A part of an id stands for its session. Our own files, which a glob brings along, are left out."""
    for path in filter(is_in_own_mount, paths):
        raise UsageError(
            f"{path}: this lies in rolloutd's own mount. Name the session's id or its real folder."
        )
    logs = [path for path in paths if path.is_dir() or is_source_name(source_of(path).name)] or paths
    return [
        path if _is_folder(path) else find_session(str(path), lambda: watches, by_title=by_title)
        for path in logs
    ]


def _watches_under(folder: Path, watches: Sequence[Watch]) -> list[Target]:
    root = os.path.realpath(folder)
    return [Target(each) for each in watches if Path(os.path.realpath(each.path)).is_relative_to(root)]


def unwatched_sessions(watches: Sequence[Watch]) -> list[Target]:
    """Those of agents that rolloutd only reads, such as pi."""
    folders = (folder for place in PLACES if place.kind == Kind.NEEDED for folder in place.folders())
    return [
        Target(replace(Watch.with_defaults(folder, GENERIC), recursive=True), known=False)
        for folder in folders
        if not any(needed_by(watch.path) and watch.reaches(folder) for watch in watches)
    ]


def targets_to_read(
    paths: Sequence[Path], watches: Sequence[Watch], *, recursive: bool = False
) -> list[Target]:
    if not paths:
        return [Target(watch) for watch in watches]
    targets = []
    for path in _resolved(paths, watches, by_title=True):
        target = target_for(path, watches)
        folder = Path(os.path.realpath(path))
        if (
            target.only is None
            and not any(watch.reaches(folder) for watch in watches)
            and not owner_of(folder)
        ):
            target = target._replace(watch=replace(target.watch, pattern=GENERIC.pattern))
            targets += _watches_under(folder, watches)
        elif target.only is None and target.watch.profile.root_of(folder) is None:
            targets += [
                each for each in _watches_under(folder, watches) if not target.watch.reaches(each.watch.path)
            ]
        targets.append(target.with_subfolders(recursive))
        if recursive and not target.only and not needed_by(folder):  # a recursive watch leaves these out
            targets += [
                each
                for each in unwatched_sessions(watches)
                if Path(os.path.realpath(each.watch.path)).is_relative_to(folder)
            ]
    return _merged(targets)


def targets_to_remove_from(
    paths: Sequence[Path], watches: Sequence[Watch], profile: Profile | None
) -> list[Target]:
    targets = targets_to_change(paths, watches, profile)
    for target in targets:
        if paths and not terms_for(target.watch).has_quotas:
            raise RefusedError(
                f"{target.watch.path}: no rule ever deletes {target.watch.profile.label}'s sessions. "
                + target.watch.profile.to_delete
            )
        if paths and target.watch.mode != Mode.MANAGE:
            raise RefusedError(
                f'{target.watch.path}: its watch has mode = "archive". '
                "Change that in the configuration first."
            )
    return [each for each in targets if terms_for(each.watch).has_quotas]


def targets_to_change(
    paths: Sequence[Path],
    watches: Sequence[Watch],
    profile: Profile | None,
    *,
    method: str | None = None,
    recursive: bool = False,
) -> list[Target]:
    """A method leaves out the folders that it does not suit, so that a command need not name the others."""
    usable = [_with_method(Target(each), method).watch for each in watches]
    changeable = [each for each in usable if each.mode != Mode.OBSERVE]
    targets = [] if paths else [Target(each) for each in changeable if profile in (None, each.profile)]
    for path in _resolved(paths, watches, by_title=False):
        target = _with_method(target_for(path, watches, profile), method).with_subfolders(recursive)
        inner = [each for each in _watches_under(path, changeable) if each.watch.path.is_dir()]
        if inner and (not target.known or (target.watch.method is None and not target.only)):
            targets += inner
        else:
            require_changeable(path, target)
            targets.append(target)
    suited = [each for each in targets if method is None or is_suitable(method, each.watch.profile)]
    if method and targets and not suited:
        require_suitable(method, targets[0].watch.profile)
    return _merged(suited)


def _with_method(target: Target, method: str | None) -> Target:
    suits = method and is_suitable(method, target.watch.profile)
    return target._replace(watch=target.watch.with_method(method)) if method and suits else target


def require_changeable(path: Path, target: Target) -> None:
    refuse_guarded(path, target.watch.path, target.watch)
    if target.watch.mode == Mode.OBSERVE:
        raise RefusedError(f'{path}: its watch has mode = "observe". Change that in the configuration first.')
    if not target.known:
        raise UsageError(
            f"{path}: cannot tell from the name which agent wrote this. Add --profile zcode, --profile "
            "magic-agent, or --profile generic, which leaves only the last line in the file."
        )
