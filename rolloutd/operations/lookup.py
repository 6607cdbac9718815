"""Finds the session that a SESSION argument stands for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.errors import UsageError
from rolloutd.history.names import exists, is_source_name, names_for, source_of

if TYPE_CHECKING:
    from rolloutd.watch import Watch


def find_session(argument: str, watches: Callable[[], Sequence["Watch"]], *, by_title: bool = True) -> Path:
    """The source that a path, a unique part of an id, or failing that of a title, stands for."""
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
    from rolloutd.operations.by_name import find_by_name  # a hook gives a path, and must start quickly

    return find_by_name(argument, watches(), by_title=by_title)
