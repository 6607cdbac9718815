"""Reads the configuration, which says which folders are watched, and how.

Its errors name the file, the key and the value.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

from rolloutd.agents import AGENTS, GENERIC, guardian_of, owner_of
from rolloutd.agents.agent import Agent
from rolloutd.errors import ConfigError, UsageError, explain
from rolloutd.text import to_json
from rolloutd.units import parse_duration, parse_size
from rolloutd.watch import ArchiveDir, HeldOpen, Mode, Watch


@dataclass(frozen=True)
class Config:
    """The parsed configuration file, and the watched folders that follow from it."""

    path: Path
    text: str | None  # This is None if there is no file.
    listed: tuple[Watch, ...]  # These are the watches that the file's tables name.
    watches: tuple[Watch, ...]  # These also include the usual folders of the other known agents.
    sync_dir: Path | None = None
    disabled: frozenset[str] = frozenset()  # Every table of these agents says that it is only to be observed.

    @property
    def exists(self) -> bool:
        return self.text is not None

    def with_folders_as_now(self) -> "Config":
        """Return the same settings, with each agent's folders looked up again in the agent's own settings."""
        return parse_config(self.path, self.text)


def default_config_path() -> Path:
    import platformdirs

    return platformdirs.user_config_path("rolloutd") / "config.toml"


def known_watches() -> tuple[Watch, ...]:
    """Return a watch with default settings for each usual folder of every known agent."""
    return tuple(
        _guarded(Watch.with_defaults(folder, profile))
        for profile in AGENTS.values()
        for folder in profile.default_folders()
    )


def load_config(path: Path | None) -> Config:
    """Load the configuration from `path`, or from the default file if `path` is None.

    A file that is named must exist, but the default one need not.
    """
    if path is None:
        path = default_config_path()
        if not os.path.lexists(path):
            return parse_config(path, None)
    return parse_config(path, read_text(path))


def parse_config(path: Path, text: str | None) -> Config:
    """Parse and check a configuration's text, which is None if there is no file."""
    data = _parse_toml(path, text) if text else {}
    _refuse_unknown(data, ["watch", "sync_dir"], f"{path}:")
    tables = data.get("watch", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigError(f"{path}: write each watch under [[watch]], with two brackets on each side.")
    groups = [_watches(table, f"{path}: watch {index}:") for index, table in enumerate(tables, 1)]
    resolve = cache(os.path.realpath)  # each watch is compared with every other

    def overlap(first: Watch, second: Watch) -> bool:
        return first.reaches(second.path, resolve) or second.reaches(first.path, resolve)

    # If one of an agent's usual folders has a table of its own, that table wins over the agent's.
    named = [group[0] for group, table in zip(groups, tables, strict=True) if "path" in table]
    watches = tuple(
        watch
        for group, table in zip(groups, tables, strict=True)
        for watch in group
        if "path" in table
        or not any(overlap(watch, other) and (group[1:] or other.profile is watch.profile) for other in named)
    )
    for first, second in combinations(watches, 2):
        if overlap(first, second):
            raise ConfigError(f"{path}: the watches of {first.path} and {second.path} overlap. Remove one.")
    chosen = [
        each.archive_dir.path for each in watches if each.archive_dir and each.archive_dir.path != each.path
    ]
    for folder in chosen:
        if chosen.count(folder) > 1 or any(each.reaches(folder, resolve) for each in watches):
            raise ConfigError(
                f"{path}: archive_dir {folder} is in use by another watch. Give it a folder of its own."
            )
    # An agent that no table names can still be searched. But a file with tables must ask for any change.
    others = [each for each in known_watches() if not any(overlap(each, other) for other in watches)]
    others = [replace(each, mode=Mode.OBSERVE) for each in others] if watches else others
    try:
        sync_dir = _folder(data["sync_dir"]) if "sync_dir" in data else None
    except ValueError as error:
        raise ConfigError(f"{path}: sync_dir = {to_json(data['sync_dir'])}: {error}") from None
    modes = [(group[0].profile.name, table.get("mode")) for group, table in zip(groups, tables, strict=True)]
    disabled = {name for name, _ in modes} - {name for name, mode in modes if mode != Mode.OBSERVE}
    return Config(path, text, watches, (*watches, *others), sync_dir, frozenset(disabled))


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(explain(error)) from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f'{path}: not valid TOML: {error}. Values with units need quotes, like "2GiB".'
        ) from None


def _nearest(word: str, choices: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.5)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(choices)}."


def _refuse_unknown(table: dict[str, Any], known: Iterable[str], where: str) -> None:
    for key in table:
        if key not in known:
            hint = "Put it under a [[watch]] line." if key in _PARSERS else _nearest(key, known)
            hint = "Put it above the first [[watch]] line." if key == "sync_dir" else hint
            raise ConfigError(f"{where} unknown key {to_json(key)}. {hint}")


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("it must be text in quotes.")
    return value


def _folder(value: object) -> Path:
    path = Path(os.path.expanduser(_text(value)))
    if not path.is_absolute():
        raise ValueError('it must start with / or ~, like "~/.zcode/cli/rollout".')
    return path


def _pattern(value: object) -> str:
    if "/" in _text(value):
        raise ValueError('it matches names, like "*.jsonl". For subfolders set recursive = true.')
    return _text(value)


def _choice(choices: Iterable[str]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if _text(value) not in choices:
            raise ValueError(f"unknown. {_nearest(_text(value), choices)}")
        return _text(value)

    return parse


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes.")
    return value


def _count(value: object) -> int:
    if value == "off":
        return 0
    if type(value) is not int or value < 0:
        raise ValueError("it must be a whole number from 0 up, like 3, without quotes.")
    return value


def _size(value: object) -> int | None:
    return parse_size(str(value))


def _duration(value: object) -> float | None:
    return parse_duration(str(value))


def _sizes(value: object) -> tuple[int, ...]:
    sizes = map(_size, value if isinstance(value, list) else [value])
    return tuple(sorted(size for size in sizes if size is not None))


_LIMIT_PARSERS: dict[str, Callable[[object], Any]] = {
    "max_file_size": _size,
    "idle_after": _duration,
    "max_dir_size": _size,
    "max_archive_size": _size,
    "max_age": _duration,
    "keep_last": _count,
}
_PARSERS: dict[str, Callable[[object], Any]] = {
    "path": _folder,
    "profile": _choice(AGENTS),
    "mode": lambda value: Mode(_choice(list(Mode))(value)),
    "method": _text,
    "held_open": lambda value: HeldOpen(_choice(list(HeldOpen))(value)),
    "pattern": _pattern,
    "recursive": _flag,
    "keep_lines": _count,
    "warn_at": _sizes,
    "pack_after": _duration,
    "free_after": _duration,
    "free_above": _size,
    "parity": _flag,
    "archive_dir": lambda value: os.path.expanduser(_text(value)),
    **_LIMIT_PARSERS,
}


def _watches(table: dict[str, Any], where: str) -> list[Watch]:
    _refuse_unknown(table, _PARSERS, where)
    values = {}
    for key, value in table.items():
        try:
            values[key] = _PARSERS[key](value)
        except ValueError as error:
            raise ConfigError(f"{where} {key} = {to_json(value)}: {error}") from None
    path = values.pop("path", None)
    profile = AGENTS[values.pop("profile")] if "profile" in values else path and owner_of(path)
    folders = [path] if path else profile.default_folders() if profile else []
    if not folders:
        raise ConfigError(f'{where} it needs a folder, like path = "~/.zcode/cli/rollout".')
    if not profile:
        raise ConfigError(
            f'{where} it needs a profile, like profile = "generic". Known: {", ".join(AGENTS)}.'
        )
    limits = replace(profile.limits, **{key: values.pop(key) for key in _LIMIT_PARSERS if key in values})
    if values.get("held_open") == HeldOpen.DIVERT and profile is not GENERIC:
        raise ConfigError(f'{where} held_open = "divert" is for the generic profile alone. Leave it out.')
    if "method" in values:
        _check_method(values["method"], profile, where)
        values.setdefault("mode", Mode.MANAGE)
    for key in (each for each in ("free_after", "free_above") if values.get(each) is not None):
        if not profile.may_be_freed:
            raise ConfigError(f"{where} {key}: {why_not_freed(profile)} Leave it out.")
        if "method" not in values:
            raise ConfigError(f'{where} {key} needs method = "{profile.offered_method}". Add that line.')
    archive_dir = values.pop("archive_dir", None)
    watches = [
        _guarded(replace(Watch.with_defaults(each, profile), limits=limits, **values)) for each in folders
    ]
    return [_with_archive_dir(each, archive_dir, where) for each in watches] if archive_dir else watches


def _with_archive_dir(watch: Watch, chosen: str, where: str) -> Watch:
    path = Path(os.path.normpath(watch.path / chosen))
    if not watch.profile.default_method or (watch.recursive and path != watch.path):
        raise ConfigError(
            f"{where} archive_dir is for one folder of ZCode's, magic-agent's or generic logs, "
            "with no subfolders. Leave it out."
        )
    return replace(watch, archive_dir=ArchiveDir(watch.path, path))


def why_not_freed(profile: Agent) -> str:
    """Return the end of an error message on why this agent's archived sessions must stay in its folder."""
    others = ", ".join(each.name for each in AGENTS.values() if each.may_be_freed)
    return f"only sessions of {others} can be freed, and none of {profile.name}."


def _check_method(name: str, profile: Agent, where: str) -> None:
    from rolloutd.stores.methods import require_suitable  # readers need not load what writes

    try:
        require_suitable(name, profile)
    except UsageError as error:
        raise ConfigError(f"{where} method = {to_json(name)}: {error}") from None


def _guarded(watch: Watch) -> Watch:
    """Return a watched folder's settings, switched to only observing if its files must not be altered.

    That is so if no method of shrinking or keeping logs is set, or if the folder belongs to an agent that
    needs its files unchanged and the settings are another agent's.
    """
    allowed = watch.method and guardian_of(watch.path) in (None, watch.profile)
    return watch if allowed else replace(watch, mode=Mode.OBSERVE)
