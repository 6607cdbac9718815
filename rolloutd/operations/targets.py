"""Turns the PATH and SESSION arguments of a command into watches and sources."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolloutd.changes.edit import Session, refuse_observed
from rolloutd.config import OBSERVE, Watch
from rolloutd.errors import AmbiguousError, NotFoundError, RefusedError, RolloutdError, UsageError
from rolloutd.history.names import is_source_name, list_folder, names_for, source_of
from rolloutd.history.view import Orphans, View
from rolloutd.planning.inventory import members
from rolloutd.profiles import GENERIC, PROFILES, owner_of
from rolloutd.profiles.profile import Profile

_CANDIDATES_SHOWN = 20


class Target(NamedTuple):
    watch: Watch
    only: frozenset[Path] | None = None  # the files that were named, if not the whole folder
    known: bool = True  # False where the profile is a mere fallback

    def members(self) -> Iterator[tuple[Path, Orphans]]:
        return members(self.watch, self.only)


def _exists(source: Path) -> bool:
    names = names_for(source)
    return any(os.path.lexists(path) for path in (names.source, names.archive, names.aside))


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
    is_folder = path.is_dir()
    path = Path(os.path.abspath(path)) if is_folder else source_of(path)
    folder, only = (path, None) if is_folder else (path.parent, frozenset([path]))
    watch = next(
        (each for each in watches if each.reaches(folder) and (is_folder or each.matches(path.name))), None
    )
    if watch and profile in (None, watch.profile):
        return Target(replace(watch, path=folder, recursive=watch.recursive and is_folder), only)
    observed = (each.profile for each in watches if each.profile.observe_only and each.reaches(folder))
    owner = next(observed, None) or owner_of(folder)
    if owner and owner.observe_only:
        profile = owner
    elif is_folder:
        profile = profile or owner or _profile_by_name(list(list_folder(folder).sessions))
    else:
        owner = owner if owner and Watch.with_defaults(folder, owner).matches(path.name) else None
        profile = profile or _recorded_profile(path) or _profile_by_name([path.name]) or owner
    chosen = Watch.with_defaults(folder, profile or GENERIC)
    if watch and chosen.mode != OBSERVE:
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


def _resolved(paths: Sequence[Path], watches: Sequence[Watch]) -> list[Path]:
    """A part of an id stands for its session. Our own files, which a glob brings along, are left out."""
    logs = [path for path in paths if path.is_dir() or is_source_name(source_of(path).name)] or paths
    return [path if path.is_dir() else find_session(str(path), lambda: watches) for path in logs]


def _watches_under(folder: Path, watches: Sequence[Watch]) -> list[Target]:
    root = os.path.realpath(folder)
    return [Target(each) for each in watches if Path(os.path.realpath(each.path)).is_relative_to(root)]


def targets_to_read(paths: Sequence[Path], watches: Sequence[Watch]) -> list[Target]:
    if not paths:
        return [Target(watch) for watch in watches]
    targets = []
    for path in _resolved(paths, watches):
        target = target_for(path, watches)
        folder = Path(os.path.realpath(path))
        if (
            target.only is None
            and not any(watch.reaches(folder) for watch in watches)
            and not owner_of(folder)
        ):
            target = target._replace(watch=replace(target.watch, pattern=GENERIC.pattern))
            targets += _watches_under(folder, watches)
        targets.append(target)
    return _merged(targets)


def targets_to_change(
    paths: Sequence[Path], watches: Sequence[Watch], profile: Profile | None
) -> list[Target]:
    if not paths and profile:
        watches = [watch for watch in watches if watch.profile is profile]
    if not paths:
        return [Target(watch) for watch in watches if watch.mode != OBSERVE]
    targets = []
    for path in _resolved(paths, watches):
        target = target_for(path, watches, profile)
        inner = [
            each
            for each in _watches_under(path, watches)
            if each.watch.mode != OBSERVE and each.watch.path.is_dir()
        ]
        if inner and not target.known:
            targets += inner
        else:
            require_changeable(path, target)
            targets.append(target)
    return _merged(targets)


def session_to_change(source: Path, watches: Sequence[Watch]) -> Session:
    """For `pin`, `restore` and `repair`, which a watch's mode does not forbid."""
    target = target_for(source, watches)
    _refuse_observing_profile(source, target)
    return Session(source, target.watch)


def _refuse_observing_profile(path: Path, target: Target) -> None:
    refuse_observed(path, target.watch.path)
    if target.watch.profile.observe_only:
        raise RefusedError(
            f"{path}: the {target.watch.profile.name} profile only observes, so nothing was changed."
        )


def require_changeable(path: Path, target: Target) -> None:
    _refuse_observing_profile(path, target)
    if target.watch.mode == OBSERVE:
        raise RefusedError(f'{path}: its watch has mode = "observe". Change that in the configuration first.')
    if not target.known:
        raise UsageError(
            f"{path}: cannot tell from the name which agent wrote this. Add --profile zcode, --profile "
            "magic-agent, or --profile generic, which leaves only the last line in the file."
        )


def find_session(argument: str, watches: Callable[[], Sequence[Watch]]) -> Path:
    """The source that a path, or a unique part of an id, stands for."""
    if os.path.isdir(argument):
        raise UsageError(
            f"{argument}: this is a folder. Name one session; `rolloutd ls {argument}` lists them."
        )
    if not argument:
        raise UsageError("The session's name is empty. `rolloutd ls` lists the sessions.")
    source = source_of(Path(argument))
    if _exists(source):
        if not is_source_name(source.name):
            raise UsageError(
                f"{source}: this is one of rolloutd's own files. Name the session's log or its archive."
            )
        return source
    found = [] if "/" in argument else [path for path in all_sources(watches()) if argument in path.name]
    exact = [path for path in found if argument in (path.name, path.stem, session_id(path))]
    if len(exact) == 1 or len(found) == 1:
        return (exact or found)[0]
    if not found:
        raise NotFoundError(
            f"{argument}: no such file or folder, and no session's id contains it. "
            "See `rolloutd ls`, or `rolloutd ls --deleted`."
        )
    raise AmbiguousError(argument, found[:_CANDIDATES_SHOWN], len(found))


def all_sources(watches: Sequence[Watch]) -> list[Path]:
    return [path for watch in watches for path, _ in members(watch)]


def session_id(source: Path) -> str:
    return source.name.removesuffix(".jsonl").removeprefix("model-io-") or source.name
