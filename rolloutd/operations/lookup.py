"""Finds the session that a SESSION argument stands for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rolloutd.errors import AmbiguousError, NotFoundError, UsageError
from rolloutd.history.names import distinct_ids, exists, is_source_name, names_for, source_of
from rolloutd.planning.inventory import members
from rolloutd.watch import Watch

_CANDIDATES_SHOWN = 20


def find_session(argument: str, watches: Callable[[], Sequence[Watch]]) -> Path:
    """The source that a path, or a unique part of an id, stands for."""
    if os.path.isdir(argument):
        raise UsageError(
            f"{argument}: this is a folder. Name one session; `rolloutd ls {argument}` lists them."
        )
    if not argument:
        raise UsageError("The session's name is empty. `rolloutd ls` lists the sessions.")
    source = source_of(Path(argument))
    if exists(names_for(source)):
        if not is_source_name(source.name):
            raise UsageError(
                f"{source}: this is one of rolloutd's own files. Name the session's log or its archive."
            )
        return source
    ids = distinct_ids(all_sources(watches()))
    found = [path for path, name in ids.items() if argument in path.name or argument in name]
    exact = [path for path in found if argument in (path.name, path.stem, ids[path])]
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
