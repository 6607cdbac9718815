"""Turns what the user typed into the path of a log."""

import os
from collections.abc import Callable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd import stores
from rolloutd.errors import UsageError
from rolloutd.history.names import is_source_name

if TYPE_CHECKING:
    from rolloutd.watch import Watch

_Watches = Callable[[], Sequence["Watch"]]


class Twins(Enum):
    """What a name stands for, where it fits one chat's copies in several projects."""

    ALL = auto()
    LATEST = auto()  # if that has every line
    NONE = auto()  # what deletes or overwrites needs the path of each


def resolve(argument: str, watches: _Watches, *, by_title: bool = True, destroys: bool = False) -> Path:
    """A path, a whole id, a unique part of an id, or failing that of a title.

    What `destroys` takes no part of a file's name, and never the old name of a log that was renamed.
    """
    twins = Twins.NONE if destroys else Twins.LATEST
    (source,) = resolve_all(argument, watches, by_title=by_title, twins=twins, destroys=destroys)
    return source


def resolve_all(
    argument: str, watches: _Watches, *, by_title: bool, twins: Twins, destroys: bool = False
) -> list[Path]:
    """Unless it is to read the latest, it gives a session's own log even if only its other files are left."""
    if os.path.isdir(argument):
        raise UsageError(
            f"{argument}: this is a folder. Name one session; `rolloutd ls {argument}` lists them."
        )
    if not argument:
        raise UsageError("The session's name is empty. `rolloutd ls` lists the sessions.")
    source = stores.source_of(Path(argument))
    sources = [source]
    if not stores.log_for(source).exists():
        from rolloutd.sessions.by_name import find_by_name, refuse_if_gone  # a hook must start quickly

        refuse_if_gone(argument, source)
        sources = [
            each.log.source if each.whole or twins == Twins.LATEST else each.members[0].owner
            for each in find_by_name(argument, watches(), by_title=by_title, twins=twins, destroys=destroys)
        ]
    elif not is_source_name(source.name):
        raise UsageError(
            f"{source}: this is one of rolloutd's own files. Name the session's log or its archive."
        )
    for source in sources if destroys else ():
        if successor := stores.log_for(source).renamed_to():
            raise UsageError(f"{source}: this session was renamed to {successor.name}. Name it that way.")
    return sources
