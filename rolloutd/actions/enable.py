"""Turns the keeping or shrinking of an agent's logs on or off, by editing the configuration file."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from rolloutd import stores
from rolloutd.actions.advice import advice_on, describe, filled_in, freed_by
from rolloutd.actions.compact import preview
from rolloutd.agents import AGENTS, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.targets import Target
from rolloutd.config import Config, load_config, parse_config, why_not_freed
from rolloutd.errors import ConfigError, NoDaemonError, RefusedError, UsageError
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically
from rolloutd.platform.sockets import ask
from rolloutd.stores.methods import METHODS, terms_for
from rolloutd.text import listed, quoted, short_path
from rolloutd.units import format_size
from rolloutd.watch import SUGGESTED_FREE_AFTER, Mode, Watch


class Change(NamedTuple):
    """A proposed edit of the configuration file, with what to tell the user about it."""

    path: Path
    text: str | None  # the file's new content, or None if it needs no change
    explanation: list[str]
    obstacle: str = ""


def found_agents() -> list[Agent]:
    """Return the agents that have sessions here, and that must be enabled before those are kept or shrunk."""
    offered = (each for each in AGENTS.values() if each.offered_method)
    return [each for each in offered if any(map(stores.is_folder, each.default_folders()))]


def plan_keeping(config_path: Path | None) -> Change:
    """Work out the configuration change that keeps agents' sessions in the vault, the central archive.

    It covers every agent that can use the vault, installed or not, except those that the user has disabled.
    """
    before = load_config(config_path)
    document = _document(before)
    for agent in (each for each in AGENTS.values() if each.uses_vault):
        tables = _tables_of(document, agent)
        own = [each for each in before.listed if each.profile is agent]
        if not _is_disabled(own, tables):
            for table in (each for each in tables if each.get("mode") != Mode.OBSERVE):
                table.setdefault("method", agent.offered_method)
            _add_tables(before, document, agent, agent.known_folders(), {"method": agent.offered_method})
    return _change(before, document, [])


def _is_disabled(watches: list[Watch], tables: list[Any]) -> bool:
    if any("method" in each for each in tables):
        return False
    # Release 0.2 disabled an agent by taking out its method. Only its sessions in the vault show that.
    has_mirror = any(stores.archive_folder_of(each.path) != each.path for each in watches)
    return has_mirror or any(each.get("mode") == Mode.OBSERVE for each in tables)


def _add_tables(
    before: Config, document: Any, agent: Agent, folders: list[Path], keys: Mapping[str, str]
) -> None:
    """Add `[[watch]]` tables with these keys for those of the folders that no table covers yet."""

    def is_free(folder: Path) -> bool:
        wanted = Watch.with_defaults(folder, agent)
        return not any(each.reaches(folder) or wanted.reaches(each.path) for each in before.listed)

    missing = list(filter(is_free, folders))
    # A table with no path follows the agent's settings, but would mean another home in another shell.
    if missing == agent.default_folders() and not _has_chosen_home(agent):
        document["watch"].append({"profile": agent.name, **keys})
        return
    for folder in missing:
        document["watch"].append({"path": short_path(folder), "profile": agent.name, **keys})


def _has_chosen_home(agent: Agent) -> bool:
    return bool(agent.offered_method and os.environ.get(agent.home_variable))


def _change(before: Config, document: Any, explanation: list[str]) -> Change:
    text = tomlkit.dumps(document)
    is_the_same = set(parse_config(before.path, text).watches) == set(before.watches)
    return Change(before.path, None if is_the_same else text, explanation)


def keys_for(agent: Agent, limits: Mapping[str, str]) -> dict[str, str]:
    """Return the configuration keys that enable an agent with these limits. Raise for one it cannot have."""
    for key in limits.keys() - limits_of(agent):
        if key == "max_dir_size":
            raise UsageError(
                f"--max-size deletes sessions, and no rule ever deletes {agent.label}'s. "
                + ("--free-above bounds its folder without that." if agent.may_be_freed else "Leave it out.")
            )
        raise UsageError(f"--{key.replace('_', '-')}: {why_not_freed(agent)} Leave it out.")
    return {"method": agent.offered_method, **limits} if agent.offered_method else dict(limits)


def limits_of(agent: Agent) -> set[str]:
    """Return the keys that `enable` may set for this agent."""
    if agent.default_method:
        return {"max_dir_size"}
    return {"free_after", "free_above"} if agent.may_be_freed else set()


def plan_enabling(config_path: Path | None, agent: Agent, limits: Mapping[str, str]) -> Change:
    """Work out the change that enables an agent. `limits` has the keys to set, as they were typed."""
    keys, before = keys_for(agent, limits), load_config(config_path)
    document, notes = _document(before), []
    for table in _tables_of(document, agent):
        if _has_chosen_home(agent) and "path" not in table:
            continue  # Without the variable, this table stands for another home.
        table.update(keys)
        if table.get("mode", Mode.MANAGE) != Mode.MANAGE:
            notes.append(f'Its watch has mode = "{table["mode"]}", which becomes "manage".')
            table["mode"] = Mode.MANAGE.value
    watches = _watches_in(before.path, document, agent)
    missing = [each for each in agent.default_folders() if not any(watch.reaches(each) for watch in watches)]
    if missing and _has_chosen_home(agent):
        notes.append(f"{agent.home_variable} is set, so this is for {short_path(agent.homes()[0])} alone.")
    if missing and (other := _watch_in_the_way(before, agent, missing)):
        raise RefusedError(
            f"{before.path}: its {other.profile.name} watch of {short_path(other.path)} lies in "
            f"{agent.label}'s folder. Run `rolloutd restore {quoted(other.path)}`, and take that watch out."
        )
    if missing:
        places = [{"path": short_path(each)} for each in missing] if _has_chosen_home(agent) else [{}]
        for place in places:
            document["watch"].append({**place, "profile": agent.name, **keys})
    if not (watches := _watches_in(before.path, document, agent)):
        raise ConfigError(
            f"{before.path}: another watch covers {agent.label}'s folder. Narrow that one first."
        )
    if agent.default_method:
        return _change(before, document, [*(f"{describe(each)}." for each in watches), *notes])
    method = METHODS[agent.offered_method]
    explanation = [filled_in(advice_on(watches[0]).promise, watches)]
    explanation += filter(None, [_what_is_freed(watches[0])])
    freed = sum(
        each.frees_now for watch in watches for each in preview(Catalog(watches), Target(watch)).findings
    )
    effect = f"frees about {format_size(freed)}" if freed >= 0 else f"takes about {format_size(-freed)} more"
    explanation += [f"With the sessions that are there now, that {effect}.", *notes]
    explanation += [
        f"Its new sessions are out of reach, since {why}." for why in [agent.why_not_followed()] if why
    ]
    obstacle = next(filter(None, map(method.obstacle, watches)), "")
    unchanged = watches == [each for each in before.watches if each.profile is agent and each.method]
    return Change(before.path, None if unchanged else tomlkit.dumps(document), explanation, obstacle)


def _watch_in_the_way(config: Config, profile: Agent, folders: list[Path]) -> Watch | None:
    """Return a watch for another kind of log that lies in this agent's folders, if there is one.

    This applies only to an agent whose sessions go to the vault, the central archive. Such a watch dates from
    before the agent had a profile of its own.
    """
    wanted = [Watch.with_defaults(each, profile) for each in folders if profile.uses_vault]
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


def plan_disabling(config_path: Path | None, agent: Agent) -> Change:
    """Work out the configuration change that makes rolloutd only observe an agent's logs.

    `service install` then leaves that setting as it is.
    """
    before = load_config(config_path)
    document = _document(before)
    if not _tables_of(document, agent):
        document["watch"].append({"profile": agent.name})
    for table in _tables_of(document, agent):
        for key in ("method", "free_after", "free_above") if agent.offered_method else ():
            table.pop(key, None)
        table["mode"] = Mode.OBSERVE.value
    watches = [each for each in before.watches if each.profile is agent and each.mode != Mode.OBSERVE]
    way_back = [filled_in(advice_on(watches[0]).way_back, watches)] if watches else []
    text = tomlkit.dumps(document)
    return Change(before.path, None if text == before.text else text, way_back)


def plan_syncing(config_path: Path | None, folder: Path | None) -> Change:
    """Work out the change that makes this the sync folder, or with None turns syncing off."""
    before = load_config(config_path)
    if folder == before.sync_dir:
        return Change(before.path, None, [])
    document = tomlkit.parse(before.text or "")
    if folder is None:
        del document["sync_dir"]
        return Change(before.path, tomlkit.dumps(document), [])
    if not (folder.is_dir() or (folder.parent.is_dir() and not os.path.lexists(folder))):
        raise UsageError(f"{folder}: this is no folder. Mount its disk, or create it first.")
    if (
        owner_of(folder)
        or stores.is_own_folder(folder)
        or any(each.reaches(folder) for each in before.watches)
    ):
        raise UsageError(f"{folder}: this is an agent's folder or the vault. Name a folder of its own.")
    document["sync_dir"] = short_path(folder)
    agents = listed(
        [each.label for each in AGENTS.values() if each.is_synced and each.name not in before.disabled]
    )
    explanation = [
        f"This copies the sessions of {agents} to {short_path(folder)}, and takes in those that your other "
        "machines have put there. No logins or settings go with them.",
        "They are not encrypted. Whoever can read that folder can read your conversations, "
        "with any keys in them.",
    ]
    return Change(before.path, tomlkit.dumps(document), explanation)


def apply(change: Change, socket: Path) -> bool:
    """Write the changed configuration and ask the daemon to reload. Return whether a daemon has loaded it."""
    assert change.text is not None
    path = Path(os.path.realpath(change.path))  # it may be a link into someone's dotfiles
    disk.make_folders(path.parent)
    old = disk.lstat(path)
    newline = "\r\n" if old and b"\r\n" in path.read_bytes() else "\n"
    write_atomically(path, [change.text.replace("\n", newline).encode()])
    if old:
        path.chmod(stat.S_IMODE(old.st_mode))
    with suppress(NoDaemonError):
        reloaded = ask(socket, "reload")["config"]
        return bool(reloaded) and os.path.realpath(reloaded) == str(path)
    return False


def _document(config: Config) -> Any:
    """Return the configuration file as a TOML document to edit, with at least one `[[watch]]` table."""
    text = config.text or ""
    document = tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")
    if not document.get("watch"):  # Once there is a table, an agent with none is only observed.
        document.pop("watch", None)
        document["watch"] = [
            {"profile": each.name} for each in AGENTS.values() if each.home and each.default_method
        ]
    return document


def _tables_of(document: Any, profile: Agent) -> list[Any]:
    def profile_of(table: Any) -> Agent | None:
        return AGENTS[table["profile"]] if "profile" in table else owner_of(Path(table["path"]).expanduser())

    return [table for table in document.get("watch", []) if profile_of(table) is profile]


def _watches_in(path: Path, document: Any, profile: Agent) -> list[Watch]:
    watches = parse_config(path, tomlkit.dumps(document)).listed
    return [each for each in watches if each.profile is profile and each.method]
