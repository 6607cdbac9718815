"""Helps to read the files in which an agent says which of its sessions are running."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolloutd.jsonline import glance


def is_alive(pid: object) -> bool:
    """Whether that is the number of a process, whoever owns it."""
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
    """Empty where the file is missing, or holds no JSON object."""
    with suppress(OSError):
        return glance(path.read_bytes())
    return {}
