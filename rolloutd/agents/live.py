"""Helps to read an agent's settings, and the files in which it says which of its sessions are running."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolloutd.jsonline import as_dict, as_text, glance

_STRING_OR_COMMENT = rb'(?s)("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/'


def is_alive(pid: object) -> bool:
    """Return whether `pid` is the id of an existing process, whoever owns that process."""
    try:
        number = int(str(pid))
        if number > 0:
            os.kill(number, 0)
    except PermissionError:
        return True
    except (OSError, ValueError, OverflowError):
        return False
    return number > 0


def record_in(path: Path) -> dict[str, Any]:
    """Return the JSON object in this file, or an empty dict if the file cannot be read or holds none."""
    with suppress(OSError):
        return glance(path.read_bytes())
    return {}


def setting_in(path: Path, *keys: str) -> str:
    """Return the text under these keys in an agent's settings file, which may have comments in its JSON."""
    value: object = None
    with suppress(OSError):
        value = glance(re.sub(_STRING_OR_COMMENT, rb"\1", path.read_bytes()))
    for key in keys:
        value = as_dict(value).get(key)
    return as_text(value).strip().replace("\0", "")
