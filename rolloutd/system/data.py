"""Where rolloutd keeps data of its own."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def data_folder() -> str:
    """Every reader asks this, so it does without platformdirs and the time to import that."""
    chosen = os.environ.get("XDG_DATA_HOME", "")
    return f"{chosen}/rolloutd" if os.path.isabs(chosen) else usual_data_folder()


def usual_data_folder() -> str:
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.expanduser(f"{usual}/rolloutd")


def imported_folder() -> Path:
    """For what `import` has no agent's folder for."""
    return Path(data_folder(), "imported")


def cache_folders() -> list[Path]:
    """The one in use, and the usual one if that is another."""
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "rolloutd"
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""), "rolloutd")
    return [chosen, usual] if chosen.is_absolute() and chosen != usual else [usual]


def index_file(cache: Path | None = None) -> Path:
    return (cache or cache_folders()[0]) / "index.sqlite"


def editor_settings() -> Path:
    """Where VS Code and its relatives each have a folder."""
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def state_folder() -> Path:
    """It depends on HOME alone, since a service and a shell may differ in every other variable."""
    return Path.home() / ".local/state/rolloutd"


def leave_signpost(name: str, target: Path) -> None:
    """Leave a link in the state folder, by which a process with other variables finds the same place.

    A link to a place in the home folder is relative, so that it stays right if the home is moved or copied.
    """
    with suppress(OSError):
        state_folder().mkdir(0o700, parents=True, exist_ok=True)
        if target.is_relative_to(Path.home()):
            within = Path.home().resolve() / target.relative_to(Path.home())
            target = Path(os.path.relpath(within, state_folder().resolve()))
        (state_folder() / name).unlink(missing_ok=True)
        (state_folder() / name).symlink_to(target)


def read_signpost(name: str) -> Path | None:
    """Return where the link with this name leads, whether or not anything is there now."""
    with suppress(OSError):
        target = (state_folder() / name).readlink()
        if target.is_absolute():
            return target
        target, home = Path(os.path.normpath(state_folder().resolve() / target)), Path.home().resolve()
        return Path.home() / target.relative_to(home) if target.is_relative_to(home) else target
    return None
