"""Says where rolloutd keeps data of its own, and whether one folder lies in another."""

import os
import sys
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path


class Place:
    """A folder that can be asked whether it lies in another.

    Folders are compared by device and inode, since case, Unicode form and mounts all give them other names.
    """

    def __init__(self, folder: Path) -> None:
        real = os.path.realpath(folder)
        self.paths = {os.path.abspath(folder), real}
        self._exists = os.path.exists(real)

    @cached_property
    def _within(self) -> set[tuple[int, int]]:
        above = {each[:at] or "/" for each in self.paths for at in _ends_of_names(each)}
        return set(filter(None, map(_identity, above)))

    def lies_in(self, root: str | Path) -> bool:
        if identity := _identity(root):
            return identity in self._within
        if self._exists:
            return False
        # Neither exists yet, so names decide. A root that is no link keeps its last name when resolved.
        name = os.path.basename(os.path.abspath(root))
        if not os.path.islink(root) and not any(name in each for each in self.paths):
            return False
        real_root = os.path.realpath(root)
        return any(Path(each).is_relative_to(real_root) for each in self.paths)


def _ends_of_names(path: str) -> list[int]:
    return [*(at for at, character in enumerate(path) if character == "/"), len(path)]


def _identity(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def data_folder() -> str:
    """Return rolloutd's data folder, which follows XDG_DATA_HOME if that is set.

    Every reader asks for this, so it avoids platformdirs, which takes time to import.
    """
    chosen = os.environ.get("XDG_DATA_HOME", "")
    return f"{chosen}/rolloutd" if os.path.isabs(chosen) else usual_data_folder()


def usual_data_folder() -> str:
    """Return where rolloutd's data folder is when XDG_DATA_HOME is not set."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.expanduser(f"{usual}/rolloutd")


def imported_folder() -> Path:
    """Return the folder in which `import` puts logs for which it has no agent's folder."""
    return Path(data_folder(), "imported")


def cache_folders() -> list[Path]:
    """Return the cache folder in use, followed by the usual one if that is another."""
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "rolloutd"
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""), "rolloutd")
    return [chosen, usual] if chosen.is_absolute() and chosen != usual else [usual]


def index_file(cache: Path | None = None) -> Path:
    return (cache or cache_folders()[0]) / "index.sqlite"


def editor_settings() -> Path:
    """Return the folder in which VS Code and its relatives each keep a folder of settings."""
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def state_folder() -> Path:
    """Return the folder for rolloutd's own state.

    It depends on HOME alone, since a service and a shell may differ in every other variable.
    """
    return _state_folder_in(os.path.expanduser("~"))


@lru_cache(4)
def _state_folder_in(home: str) -> Path:
    return Path(home, ".local/state/rolloutd")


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
        return _place_meant(state_folder(), os.readlink(f"{state_folder()}/{name}"))
    return None


@lru_cache(16)
def _place_meant(folder: Path, link: str) -> Path:
    """Return the path that a link in the state folder stands for.

    Every look at the vault, the central folder of archives, asks this.
    """
    if os.path.isabs(link):
        return Path(link)
    target, home = Path(os.path.normpath(folder.resolve() / link)), Path.home().resolve()
    return Path.home() / target.relative_to(home) if target.is_relative_to(home) else target
