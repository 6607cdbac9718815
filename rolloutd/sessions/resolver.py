"""Turns what the user typed into the path of one log."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd import stores
from rolloutd.errors import UsageError
from rolloutd.history.names import is_source_name

if TYPE_CHECKING:
    from rolloutd.watch import Watch


def resolve(
    argument: str,
    watches: Callable[[], Sequence["Watch"]],
    *,
    by_title: bool = True,
    whole: bool = False,
    destroys: bool = False,
) -> Path:
    """A path, a whole id, a unique part of an id, or failing that of a title.

    For the `whole` session, it is the path of its own log, even if only its other files are left.
    What `destroys` takes no part of a file's name, and never the old name of a log that was renamed.
    """
    if os.path.isdir(argument):
        raise UsageError(
            f"{argument}: this is a folder. Name one session; `rolloutd ls {argument}` lists them."
        )
    if not argument:
        raise UsageError("The session's name is empty. `rolloutd ls` lists the sessions.")
    source = stores.source_of(Path(argument))
    if not stores.log_for(source).exists():
        from rolloutd.sessions.by_name import find_by_name, refuse_if_gone  # a hook must start quickly

        refuse_if_gone(argument, source)
        session = find_by_name(argument, watches(), by_title=by_title, whole=whole, destroys=destroys)
        source = session.members[0].owner if whole and not session.whole else session.log.source
    elif not is_source_name(source.name):
        raise UsageError(
            f"{source}: this is one of rolloutd's own files. Name the session's log or its archive."
        )
    if destroys and (successor := stores.log_for(source).renamed_to()):
        raise UsageError(f"{source}: this session was renamed to {successor.name}. Name it that way.")
    return source
