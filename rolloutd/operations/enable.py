"""Opts in to an agent's method, or out, by editing the configuration as its owner would."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from rolloutd.agents import AGENTS, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.config import Config, load_config, parse_config, read_as_saved, read_text
from rolloutd.errors import ConfigError, NoDaemonError
from rolloutd.fs import disk
from rolloutd.operations.compact import preview
from rolloutd.operations.targets import Target
from rolloutd.stores.methods import METHODS
from rolloutd.system.client import ask
from rolloutd.text import quoted, short_path
from rolloutd.units import format_duration, format_size
from rolloutd.watch import Mode, Watch


class Change(NamedTuple):
    path: Path
    text: str | None  # None where it already says so
    explanation: list[str]
    obstacle: str = ""


def plan_enabling(config_path: Path | None, profile: Agent) -> Change:
    before, method = load_config(config_path), METHODS[profile.offered_method]
    document = _document(before)
    if not document.get("watch"):  # with any table, only those are watched
        document.pop("watch", None)
        document["watch"] = [{"profile": each.name} for each in AGENTS.values() if each.home]
    notes, chosen_home = [], os.environ.get(profile.home_variable)
    for table in _tables_of(document, profile):
        if chosen_home and "path" not in table:
            continue  # without the variable, it stands for another home
        table["method"] = method.name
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
    for place in [{"path": short_path(each)} for each in missing] if chosen_home else [{}] if missing else []:
        document["watch"].append({**place, "profile": profile.name, "method": method.name})
    watches = _watches_in(before.path, document, profile)
    if not watches:
        raise ConfigError(
            f"{before.path}: another watch covers {profile.label}'s folder. Narrow that one first."
        )
    explanation = [_filled_in(method.promise, watches), *filter(None, [method.warning(watches[0])])]
    unchanged = watches == [each for each in before.watches if each.profile is profile and each.method]
    obstacle = next(filter(None, map(method.obstacle, watches)), "")
    freed = sum(each.frees_now for watch in watches for each in preview(Target(watch)).findings)
    effect = f"frees about {format_size(freed)}" if freed >= 0 else f"takes about {format_size(-freed)} more"
    explanation += [f"With the sessions that are there now, that {effect}.", *notes]
    return Change(before.path, None if unchanged else tomlkit.dumps(document), explanation, obstacle)


def plan_disabling(config_path: Path | None, profile: Agent) -> Change:
    before = load_config(config_path)
    document = _document(before)
    removed = [table.pop("method") for table in _tables_of(document, profile) if "method" in table]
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
    disk.write_atomically(path, [change.text.replace("\n", newline).encode(encoding)])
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
        idle="ever" if idle_after is None else format_duration(idle_after),
        place=METHODS[watches[0].profile.offered_method].place(),
        folders=" ".join(quoted(each.path) for each in present),
    )
