"""Finds the folder of a project that has moved, or that a session's log names by another machine's path."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolloutd.jsonline import as_text, glance
from rolloutd.platform.folders import state_folder

_IN_A_HOME = re.compile(r"(?:/home/[^/]+|(?:\w:)?/Users/[^/]+|/root)(/.*)?")


def moves_file() -> str:
    return f"{state_folder()}/projects.json"


def read_moves() -> dict[str, Any]:
    """Return the folder that `resume --in` has given for each project that has moved."""
    with suppress(OSError), open(moves_file(), "rb") as file:
        return glance(file.read())
    return {}


def where_it_is_now(project: str) -> str:
    """Return the folder in which a project is now, which may not be the one that its log names.

    If that folder is gone, try the one that `--in` has given before, and then the same path under this user's
    home. If neither exists, return `project` as it is.
    """
    if not project or os.path.isdir(project):
        return project
    within = _IN_A_HOME.fullmatch(project.replace("\\", "/"))
    likely = (as_text(read_moves().get(project)), f"{Path.home()}{within[1] or ''}" if within else "")
    return next(filter(os.path.isdir, likely), project)
