"""Says where an agent keeps its files, by its usual home, its variables and its own settings."""

import os
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from rolloutd.platform.folders import Place

_path = lru_cache(64)(Path)  # Every change to a log asks for each agent's home.


class Use(Enum):
    """What the agent needs its files for, which decides what rolloutd may do to them."""

    DIAGNOSTIC = auto()  # Nothing reads the files back.
    SHOWN = auto()  # The app shows them, so they must stay, and a missing one was deleted there.
    RESUMED = auto()  # The agent resumes from them, so they stay as they are unless the user opts in.
    NOT_A_SESSION = auto()  # The files only take space.


@dataclass(frozen=True, eq=False)
class Places:
    """Says where an agent keeps its files, for the configuration, `scan` and the safety checks."""

    name: str  # This is the name of its profile in the configuration.
    label: str = ""
    # Its logs lie in `$home_variable` or `~/home`, then in `folder`, and their names fit `pattern`.
    home: str = ""
    home_variable: str = ""
    folder: str = ""
    pattern: str = "*.jsonl"
    ignore: str = ""
    recursive: bool = False
    named_uniquely: bool = False  # A name that fits `pattern` can only be this agent's.
    landmark: str = ""  # This file gives its home away, wherever that is.
    _: KW_ONLY
    use: Use = Use.DIAGNOSTIC
    # These folders lie beside `folder`, and their entries are named after the sessions that they belong to.
    side_folders: tuple[str, ...] = ()

    def homes(self) -> list[Path]:
        """Return the agent's homes: the one that its variable names, if any, and then the usual one."""
        chosen, usual = os.environ.get(self.home_variable), _path(os.path.expanduser("~"), self.home)
        return [Path(chosen).expanduser().absolute(), usual] if chosen else [usual]

    def folder_names(self) -> tuple[str, ...]:
        """Return the names of the folders in the agent's home that hold its logs."""
        return (self.folder,)

    def variables(self) -> tuple[str, ...]:
        """Return the names of all the environment variables that move the agent's files."""
        return (self.home_variable,)

    def variables_for(self, home: Path) -> dict[str, str]:
        """Return the environment variables that make the agent use this home."""
        return {self.home_variable: str(home)}

    def configured_folders(self) -> list[Path]:
        """Return the agent's log folders if its own settings say where it writes, or else []."""
        return []

    def chosen_files(self) -> list[Path]:
        """Return the single files that the agent's variables name, outside its folders.

        Only `scan` looks at these.
        """
        return []

    def folders_of_other_builds(self) -> list[Path]:
        """Return the log folders of the agent's other builds, such as a beta. Only `scan` looks in them."""
        return []

    def default_folder(self) -> Path | None:
        """Return the first of `default_folders`, or None if there are none."""
        return next(iter(self.default_folders()), None)

    def default_folders(self) -> list[Path]:
        """Return the folders in which the agent keeps its logs, given its variables and settings.

        A folder that several paths lead to is listed once. The folders need not exist.
        """
        if not self.home:
            return []
        configured = self.configured_folders()
        homes = self.homes()[:-1] if configured else self.homes()[:1]
        distinct: dict[str, Path] = {}
        for each in (*configured, *(home / name for home in homes for name in self.folder_names())):
            distinct.setdefault(os.path.realpath(each), each)
        return list(distinct.values())

    def known_folders(self) -> list[Path]:
        """Return the default folders, and those of the usual home too if a variable has chosen another."""
        usual = (self.homes()[-1] / name for name in self.folder_names() if self.home)
        return list(dict.fromkeys([*self.default_folders(), *filter(os.path.isdir, usual)]))

    def why_not_followed(self) -> str:
        """Return why rolloutd cannot find the agent's sessions, or "" if it can.

        The reason names the agent's own setting that sends them elsewhere.
        """
        return ""

    def root_of(self, folder: Path) -> Path | None:
        """Return the agent's log folder that `folder` is or lies in, as a path in the agent's home, or None.

        A copy of a home counts too, if it still has the usual name.
        """
        names, text = self.folder_names(), f"{folder}/"
        usual = [home / name for home in self.homes() for name in names]
        # This is nearly always true, and it takes no look at the disk.
        if usual and text.startswith(f"{usual[0]}/"):
            return usual[0]
        copied = (
            each for each in (folder, *folder.parents) if each.name in names and each.parent.name == self.home
        )
        return next(filter(Place(folder).lies_in, usual), None) or next(copied, None)

    def nearest_root(self, folder: Path) -> Path | None:
        """Return the agent's log folder that `folder` is, lies in or holds further session files for.

        Return None if there is none. Unlike `root_of`, this accepts any folder with the right name, and so it
        also works in a home that only the configuration names.
        """
        named_alike = (each for each in (folder, *folder.parents) if each.name in self.folder_names())
        root = self.root_of(folder) or next(named_alike, None)
        return root or ((side := self.side_folder_around(folder)) and side.with_name(self.folder))

    def roots_with(self, root: Path) -> list[Path]:
        """Return the folders among which the logs of one session may lie, given one of them."""
        return [root]

    def side_folders_of(self, root: Path) -> list[Path]:
        """Return the folders beside this log folder that hold further files of its sessions."""
        return [root.with_name(name) for name in self.side_folders]

    def side_folder_around(self, folder: Path) -> Path | None:
        """Return the folder of further session files, beside the logs, that `folder` is or is in, or None."""
        text = f"{folder}/"
        for name in self.side_folders:
            if (at := text.rfind(f"/{name}/")) > text.rfind(f"/{self.folder}/"):
                home = Path(text[:at])
                if home.name == self.home or home in self.homes() or os.path.isdir(home / self.folder):
                    return home / name
        return None

    def owns(self, place: Place) -> bool:
        """Return whether this place is or lies in one of the agent's folders, even in a copied home."""
        if not self.home:
            return False
        for folder in map(Path, place.paths):
            if f"/{self.home}/{self.folder}/" in f"{folder}/":
                return True
            if (
                self.landmark
                and folder.name == self.folder
                and os.path.lexists(folder.parent / self.landmark)
            ):
                return True
        homes = self.homes()
        roots = [*(home / self.folder for home in homes), *self.configured_folders()]
        # Nothing in the home of an agent that resumes from its files is ours to alter.
        return any(map(place.lies_in, [*roots, *homes] if self.use == Use.RESUMED else roots))
