"""What Claude Code notes about a session outside its transcript."""

import os
from contextlib import suppress
from pathlib import Path

from rolloutd.profiles.jsonline import as_text, glance


def title_beside(transcript: Path) -> str:
    with suppress(OSError):
        return as_text(
            glance((transcript.with_suffix("") / "custom-title.json").read_bytes()).get("customTitle")
        )
    return ""


def is_running(home: Path, session: str) -> bool:
    """It holds no file open between two lines, so only its own list tells."""
    for path in home.glob("sessions/*.json"):
        with suppress(OSError, ValueError, OverflowError):
            if glance(path.read_bytes()).get("sessionId") == session:
                os.kill(int(path.stem), 0)
                return True
    return False
