"""Opts in to an agent's method, or out, by editing the configuration as its owner would."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from rolloutd import stores
from rolloutd.agents import AGENTS, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.config import Config, load_config, parse_config, read_as_saved, read_text, why_not_freed
from rolloutd.errors import ConfigError, NoDaemonError, RefusedError, UsageError
from rolloutd.fs import disk
from rolloutd.fs.scratch import write_atomically
from rolloutd.operations.compact import preview
from rolloutd.operations.targets import Target
from rolloutd.stores.methods import METHODS, terms_for
from rolloutd.system.client import ask
from rolloutd.text import quoted, short_path
from rolloutd.units import format_duration, format_size
from rolloutd.watch import SUGGESTED_FREE_AFTER, Mode, Watch, freed_by


class Change(NamedTuple):
    path: Path
    text: str | None  # None where it already says so
    explanation: list[str]
    obstacle: str = ""


def found_agents() -> list[Agent]:
    offered = (each for each in AGENTS.values() if each.offered_method)
    return [each for each in offered if any(map(stores.is_folder, each.default_folders()))]


def plan_enabling(config_path: Path | None, profile: Agent, freeing: Mapping[str, str]) -> Change:
    """`freeing` has the keys to set, as they were typed."""
    if freeing and not profile.may_be_freed:
        raise UsageError(f"--{next(iter(freeing)).replace('_', '-')}: {why_not_freed(profile)} Leave it out.")
    before, method = load_config(config_path), METHODS[profile.offered_method]
    document = _document(before)
    if not document.get("watch"):  # with any table, only those are watched
        document.pop("watch", None)
        document["watch"] = [{"profile": each.name} for each in AGENTS.values() if each.home]
    notes, chosen_home = [], os.environ.get(profile.home_variable)
    for table in _tables_of(document, profile):
        if chosen_home and "path" not in table:
            continue  # without the variable, it stands for another home
        table.update({"method": method.name, **freeing})
        if table.get("mode", Mode.MANAGE) != Mode.MANAGE:
            notes.append(f'Its watch has mode = "{table["mode"]}", which becomes "manage".')
            table["mode"] = Mode.MANAGE.value
    watches = _watches_in(before.path, document, profile)
    missing = [
        each for each in profile.default_folders() if not any(watch.reaches(each) for watch in watches)
    ]
    if missing and chosen_home:
        notes.append(
            f"{profile.home_variable} is set, so this is for {short_path(profile.homes()[0])} alone."
        )
    if missing and (other := _watch_in_the_way(before, profile, missing)):
        raise RefusedError(
            f"{before.path}: its {other.profile.name} watch of {short_path(other.path)} lies in "
            f"{profile.label}'s folder. Run `rolloutd restore {quoted(other.path)}`, and take that watch out."
        )
    for place in [{"path": short_path(each)} for each in missing] if chosen_home else [{}] if missing else []:
        document["watch"].append({**place, "profile": profile.name, "method": method.name, **freeing})
    watches = _watches_in(before.path, document, profile)
    if not watches:
        raise ConfigError(
            f"{before.path}: another watch covers {profile.label}'s folder. Narrow that one first."
        )
    explanation = [_filled_in(method.promise, watches)]
    explanation += filter(None, [_what_is_freed(watches[0]), method.warning(watches[0])])
    unchanged = watches == [each for each in before.watches if each.profile is profile and each.method]
    obstacle = next(filter(None, map(method.obstacle, watches)), "")
    freed = sum(each.frees_now for watch in watches for each in preview(Target(watch)).findings)
    effect = f"frees about {format_size(freed)}" if freed >= 0 else f"takes about {format_size(-freed)} more"
    explanation += [f"With the sessions that are there now, that {effect}.", *notes]
    return Change(before.path, None if unchanged else tomlkit.dumps(document), explanation, obstacle)


def _watch_in_the_way(config: Config, profile: Agent, folders: list[Path]) -> Watch | None:
    """One from before the agent had a profile."""
    wanted = [Watch.with_defaults(each, profile) for each in folders if profile.was_generic]
    others = (each for each in config.watches if each.profile is not profile)
    return next((other for other in others if any(each.reaches(other.path) for each in wanted)), None)


def _what_is_freed(watch: Watch) -> str:
    agent = watch.profile
    if watch.frees:
        return (
            f"It frees {freed_by(watch)}: they leave {agent.label}'s folder once every byte is "
            f"proved to be kept. {agent.label}'s own picker then no longer lists them, "
            "and `rolloutd resume` does. Pinned and live sessions stay."
        )
    if terms_for(watch).rotates:
        return ""
    more = f" --free-after {SUGGESTED_FREE_AFTER} would." if agent.may_be_freed else ""
    return f"Nothing in {agent.label}'s folder changes, so this frees no space.{more}"


def plan_disabling(config_path: Path | None, profile: Agent) -> Change:
    before = load_config(config_path)
    document = _document(before)
    removed = [table.pop("method") for table in _tables_of(document, profile) if "method" in table]
    for table, key in product(_tables_of(document, profile), ("free_after", "free_above")):
        table.pop(key, None)
    watches = [each for each in before.watches if each.profile is profile]
    way_back = [_filled_in(METHODS[profile.offered_method].way_back, watches)] if watches else []
    return Change(before.path, tomlkit.dumps(document) if removed else None, way_back)


def apply(change: Change, socket: Path) -> bool:
    """Returns whether a daemon has taken it up."""
    assert change.text is not None
    path = Path(os.path.realpath(change.path))  # it may be a link into someone's dotfiles
    disk.make_folders(path.parent)
    old = disk.lstat(path)
    saved, encoding = read_as_saved(path) if old else ("", "utf-8")
    newline = next(iter(re.findall("\r\n|\n|\r", saved)), "\n")
    write_atomically(path, [change.text.replace("\n", newline).encode(encoding)])
    if old:
        path.chmod(stat.S_IMODE(old.st_mode))
    with suppress(NoDaemonError):
        reloaded = ask(socket, "reload")["config"]
        return bool(reloaded) and os.path.realpath(reloaded) == str(path)
    return False


def _document(config: Config) -> Any:
    text = read_text(config.path) if config.exists else ""
    return tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")


def _tables_of(document: Any, profile: Agent) -> list[Any]:
    def profile_of(table: Any) -> Agent | None:
        return AGENTS[table["profile"]] if "profile" in table else owner_of(Path(table["path"]).expanduser())

    return [table for table in document.get("watch", []) if profile_of(table) is profile]


def _watches_in(path: Path, document: Any, profile: Agent) -> list[Watch]:
    watches = parse_config(path, tomlkit.dumps(document)).watches
    return [each for each in watches if each.profile is profile and each.method]


def _filled_in(text: str, watches: list[Watch]) -> str:
    idle_after = watches[0].limits.idle_after
    present = [each for each in watches if each.path.exists()] or watches[:1]
    return text.format(
        agent=watches[0].profile.label,
        idle="ever" if idle_after is None else format_duration(idle_after),
        place=METHODS[watches[0].profile.offered_method].place(),
        folders=" ".join(quoted(each.path) for each in present),
    )
