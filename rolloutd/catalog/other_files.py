"""Finds an agent's files that belong to no session, but may repeat a secret that was pasted into one.

These are all the others in its home, and its own in the temporary folders. Only those that are known to be
histories, caches or logs may be overwritten. Any other may be a setting, a credential or the user's own work.
"""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents.agent import Agent
from rolloutd.catalog.catalog import Catalog
from rolloutd.platform.macos import temporary_folders
from rolloutd.watch import Watch


class OtherFile(NamedTuple):
    """One of an agent's files that belongs to no session, and whether `redact` may overwrite text in it."""

    path: Path
    agent: Agent
    may_be_overwritten: bool


def other_files_of(catalog: Catalog, watches: Iterable[Watch]) -> list[OtherFile]:
    """Return the files of these watches' agents that belong to no session, each file once."""
    homes = dict[tuple[Agent, Path], list[Watch]]()
    for watch in (each for each in watches if each.profile.home):
        agent, root = watch.profile, watch.profile.nearest_root(watch.path)
        for each in agent.roots_with(root) if root else ():
            home = each.parents[agent.folder.count("/")]
            homes.setdefault((agent, home), []).append(replace(watch, path=each, recursive=agent.recursive))
        if root is None:  # Its own settings have sent its sessions out of its home.
            home = agent.homes()[0]
            homes.setdefault((agent, home), []).append(replace(watch, path=home / agent.folder))
    found = [file for (agent, home), roots in homes.items() for file in _in_home(catalog, agent, home, roots)]
    found += (
        file for agent in dict.fromkeys(agent for agent, _ in homes) for file in _temporary_files(agent)
    )
    return list({each.path: each for each in found}.values())


def _in_home(catalog: Catalog, agent: Agent, home: Path, roots: list[Watch]) -> Iterator[OtherFile]:
    """Yield the files in this home that are in no session under `roots`, and the settings files beside it."""

    def is_known(path: Path) -> bool:
        return any(fnmatchcase(os.path.relpath(path, home), each) for each in agent.quoted_in)

    paths, listed = list[Path](), set[Path]()
    for watch in dict.fromkeys(roots):
        for folder in catalog.folders(watch):
            listed |= {folder.path, folder.listing.archive_folder}
            paths += (folder.path / name for name in folder.listing.logs.difference(folder.names))
    linked = [
        each for each in home.glob("*") if each.is_symlink() and is_known(each / "*") and each not in listed
    ]
    paths += (path for top in (home, *linked) for path in _files_under(top, listed))
    for path in paths:
        yield OtherFile(path, agent, is_known(path))
    for pattern in agent.settings_outside:
        yield from (OtherFile(each, agent, False) for each in home.parent.glob(pattern))


def _temporary_files(agent: Agent) -> Iterator[OtherFile]:
    chosen = os.environ.get(agent.temporary_variable)
    for folder in [*([Path(chosen)] if chosen else []), *temporary_folders()]:
        for pattern in agent.temporary_files:
            for top in (folder / each for each in glob.glob(pattern, root_dir=folder)):
                # Anyone can put a file with such a name there, and a link in it leads to a session's own log.
                if top.lstat().st_uid == os.geteuid() and not top.is_symlink():
                    paths = _files_under(top, set()) if top.is_dir() else [top]
                    yield from (OtherFile(each, agent, True) for each in paths if not each.is_symlink())


def _files_under(top: Path, skipped: set[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = (each for each in subfolders if Path(folder, each) not in skipped)
        yield from (Path(folder, name) for name in names)
