"""Chooses the folders and files that a command may change, and refuses any other that the user names."""

from collections.abc import Sequence
from pathlib import Path

from rolloutd.agents.agent import Agent
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.lookup import Twins
from rolloutd.catalog.targets import Target, merged, target_for, watches_under
from rolloutd.errors import RefusedError, UsageError
from rolloutd.stores.methods import is_suitable, require_suitable, terms_for
from rolloutd.watch import Mode, refuse_guarded


def targets_to_remove_from(catalog: Catalog, paths: Sequence[Path], profile: Agent | None) -> list[Target]:
    """Return the folders or files that `prune` may delete from. Raise if a path names one that it may not."""
    targets = targets_to_change(catalog, paths, profile, destroys=True)
    for target in targets:
        if paths and not terms_for(target.watch).has_quotas:
            raise RefusedError(
                f"{target.watch.path}: no rule ever deletes {target.watch.profile.label}'s sessions. "
                + target.watch.how_to_delete
            )
        if paths and target.watch.mode != Mode.MANAGE:
            raise RefusedError(
                f'{target.watch.path}: its watch has mode = "archive". '
                "Change that in the configuration first."
            )
    return [each for each in targets if terms_for(each.watch).has_quotas]


def targets_to_change(
    catalog: Catalog,
    paths: Sequence[Path],
    profile: Agent | None,
    *,
    method: str | None = None,
    recursive: bool = False,
    destroys: bool = False,
) -> list[Target]:
    """Return the folders or files that these paths name, or with no paths, every watch that may be changed.

    Raise if a path names something that may not be changed. A `method` (a way to shrink or keep logs) leaves
    out the folders that it does not suit, so that a command need not name the suitable ones.
    """
    usable = [_with_method(Target(each), method).watch for each in catalog.watches]
    changeable = [each for each in usable if each.mode != Mode.OBSERVE]
    targets = [] if paths else [Target(each) for each in changeable if profile in (None, each.profile)]
    for path in catalog.paths_meant(paths, by_title=False, twins=Twins.NONE, destroys=destroys):
        target = _with_method(target_for(path, catalog.watches, profile), method).with_subfolders(recursive)
        inner = [each for each in watches_under(path, changeable) if each.watch.path.is_dir()]
        if inner and (not target.known or (target.watch.method is None and not target.only)):
            targets += inner
        else:
            require_changeable(path, target)
            targets.append(target)
    suited = [each for each in targets if method is None or is_suitable(method, each.watch.profile)]
    if method and targets and not suited:
        require_suitable(method, targets[0].watch.profile)
    return merged(suited)


def _with_method(target: Target, method: str | None) -> Target:
    suits = method and is_suitable(method, target.watch.profile)
    return target._replace(watch=target.watch.with_method(method)) if method and suits else target


def require_changeable(path: Path, target: Target) -> None:
    """Raise if the folder's agent needs its files as they are, or the folder is only observed or unknown."""
    refuse_guarded(path, target.watch.path, target.watch)
    if target.watch.mode == Mode.OBSERVE:
        raise RefusedError(f'{path}: its watch has mode = "observe". Change that in the configuration first.')
    if not target.known:
        raise UsageError(
            f"{path}: cannot tell from the name which agent wrote this. Add --profile zcode, --profile "
            "magic-agent, or --profile generic, which leaves only the last line in the file."
        )
