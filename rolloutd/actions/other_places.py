"""Measures the folders listed in `agents/others.py`, and finds the logs agents need among unknown ones."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rolloutd.agents import GENERIC
from rolloutd.agents.agent import Agent
from rolloutd.agents.conversation.any_log import is_transcript
from rolloutd.agents.others import existing_folders, resumes_from
from rolloutd.archive.diff import split_lines
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.targets import Target
from rolloutd.errors import RolloutdError
from rolloutd.log.sampling import HEAD
from rolloutd.platform import disk
from rolloutd.policy.facts import Facts
from rolloutd.watch import Mode, Watch

_READ_FOR_TURNS = 1 << 20


def watch_of(place: Agent, folder: Path) -> Watch:
    """Return a watch that only observes the files that this program (`place`) keeps in a folder."""
    plain = Watch.with_defaults(folder, GENERIC)
    return replace(plain, mode=Mode.OBSERVE, method=None, pattern=place.pattern, recursive=place.recursive)


def targets_in(place: Agent, named: Sequence[Target] | None) -> list[Target]:
    """Return the folders to measure for one program (`place`), narrowed to any that the user has `named`.

    A folder that lies within a named one is taken whole. Of one that holds a named file or subfolder, only
    that file or subfolder is taken.
    """
    found = []
    wholes = [watch_of(place, folder) for folder in existing_folders(place)]
    for file in filter(os.path.isfile, place.chosen_files()):
        wholes.append(replace(watch_of(place, file.parent), pattern=f"{glob.escape(file.name)}*"))
    for whole in wholes:
        real = Path(os.path.realpath(whole.path))
        if named is None or any(
            real.is_relative_to(os.path.realpath(each.watch.path)) for each in named if not each.only
        ):
            found.append(Target(whole, known=False))
            continue
        for each in (each for each in named if whole.reaches(each.watch.path)):
            only = each.only and frozenset(path for path in each.only if whole.matches(path.name))
            if only != frozenset():
                found.append(Target(replace(whole, path=each.watch.path), only, known=False))
    return found


def measured(catalog: Catalog, targets: Sequence[Target]) -> list[Facts]:
    """Return the sizes and dates of the logs in these folders, without opening any file."""
    return [log.outline() for target in targets for log in catalog.logs(target)]


def needed_among(logs: Sequence[Facts]) -> dict[Path, str]:
    """Return those of the logs that an agent resumes from, or may, each with that agent's name."""
    needed = {each.path: each.needed_by for each in logs if each.needed_by}
    for each in (each for each in logs if not each.needed_by):
        with suppress(OSError, RolloutdError):
            if file := disk.open_file(each.path):
                with file:
                    if agent := resumes_from(file.read(0, HEAD)):
                        needed[each.path] = agent.label
                    elif is_transcript(split_lines(file.chunks(0, _READ_FOR_TURNS), _READ_FOR_TURNS)):
                        needed[each.path] = "an agent that may resume from them"
    return needed
