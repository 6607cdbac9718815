"""What macOS does to files and folders that the rest of rolloutd has to allow for."""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

IS_MACOS = sys.platform == "darwin"

# A program that looks into one of these makes macOS ask the user for permission.
_GUARDED_IN_HOME = ("Desktop", "Documents", "Downloads", "Movies", "Music", "Pictures", "Library")
_GUARDED_SETTINGS = ("AddressBook", "CallHistory*", "FileProvider", "Knowledge", "MobileSync", "com.apple.*")


def is_finders(name: str) -> bool:
    """Return whether this is a file that a Mac leaves beside others, which can turn up on any system.

    Finder leaves `.DS_Store` in each folder. On exFAT, SMB and in tar files, each file gains a `._NAME`.
    """
    return name == ".DS_Store" or name.startswith("._")


def raises_privacy_prompt(folder: Path) -> bool:
    """Return whether macOS would ask the user before it lets a program look into this folder."""
    if not IS_MACOS:
        return False
    real, home = Path(os.path.realpath(folder)), Path.home().resolve()
    parts = real.relative_to(home).parts if real.is_relative_to(home) else ()
    if parts[:2] == ("Library", "Application Support") and parts[2:]:
        return any(fnmatchcase(parts[2], each) for each in _GUARDED_SETTINGS)
    return parts[0] in _GUARDED_IN_HOME if parts else real.is_relative_to("/Volumes")


def has_complete_file_events() -> bool:
    """Return whether a lost file event is always reported. On macOS, events can vanish without a sign."""
    return not IS_MACOS


def temporary_folders() -> list[Path]:
    """Return where agents put temporary files. On macOS some use /tmp, whatever TMPDIR says."""
    chosen = os.environ.get("TMPDIR")
    return [*([Path(chosen)] if chosen else []), *([Path("/tmp")] if IS_MACOS or not chosen else [])]
