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

    DIAGNOSTIC = auto()  # nothing reads them back
    SHOWN = auto()  # the app shows them, so they must stay, and a missing one was deleted there
    RESUMED = auto()  # it resumes from them, so they stay as they are unless the user opts in
    NOT_A_SESSION = auto()  # they only take space


@dataclass(frozen=True, eq=False)
class Places:
    """The part of an agent that the configuration, `scan` and the guards use to find its folders."""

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
        """The one that its variable names, if any, and the usual one."""
        chosen, usual = os.environ.get(self.home_variable), _path(os.path.expanduser("~"), self.home)
        return [Path(chosen).expanduser().absolute(), usual] if chosen else [usual]

    def folder_names(self) -> tuple[str, ...]:
        return (self.folder,)

    def variables(self) -> tuple[str, ...]:
        """All that move its files."""
        return (self.home_variable,)

    def variables_for(self, home: Path) -> dict[str, str]:
        """Those that lead it to this home."""
        return {self.home_variable: str(home)}

    def configured_folders(self) -> list[Path]:
        """For an agent whose own settings say where it writes."""
        return []

    def chosen_files(self) -> list[Path]:
        """Return single files that its variables name, outside its folders. Only `scan` looks at these."""
        return []

    def folders_of_other_builds(self) -> list[Path]:
        """Only `scan` looks in these."""
        return []

    def default_folder(self) -> Path | None:
        return next(iter(self.default_folders()), None)

    def default_folders(self) -> list[Path]:
        if not self.home:
            return []
        configured = self.configured_folders()
        homes = self.homes()[:-1] if configured else self.homes()[:1]
        distinct: dict[str, Path] = {}
        for each in (*configured, *(home / name for home in homes for name in self.folder_names())):
            distinct.setdefault(os.path.realpath(each), each)
        return list(distinct.values())

    def known_folders(self) -> list[Path]:
        """Return its default folders, and those of its usual home too if a variable has chosen another."""
        usual = (self.homes()[-1] / name for name in self.folder_names() if self.home)
        return list(dict.fromkeys([*self.default_folders(), *filter(os.path.isdir, usual)]))

    def why_not_followed(self) -> str:
        """Name any setting of its own that sends its sessions where rolloutd cannot find them."""
        return ""

    def root_of(self, folder: Path) -> Path | None:
        """The usual folder that this one is or lies in, as a path in the agent's home."""
        names, text = self.folder_names(), f"{folder}/"
        usual = [home / name for home in self.homes() for name in names]
        if usual and text.startswith(f"{usual[0]}/"):  # nearly always, and it takes no look at the disk
            return usual[0]
        copied = (
            each for each in (folder, *folder.parents) if each.name in names and each.parent.name == self.home
        )
        return next(filter(Place(folder).lies_in, usual), None) or next(copied, None)

    def nearest_root(self, folder: Path) -> Path | None:
        """Also in a home that only the configuration names."""
        named_alike = (each for each in (folder, *folder.parents) if each.name in self.folder_names())
        root = self.root_of(folder) or next(named_alike, None)
        return root or ((side := self.side_folder_around(folder)) and side.with_name(self.folder))

    def roots_with(self, root: Path) -> list[Path]:
        """Return the folders among which the logs of one session may lie, given one of them."""
        return [root]

    def side_folders_of(self, root: Path) -> list[Path]:
        return [root.with_name(name) for name in self.side_folders]

    def side_folder_around(self, folder: Path) -> Path | None:
        """Return the side folder that this one is or lies in."""
        text = f"{folder}/"
        for name in self.side_folders:
            if (at := text.rfind(f"/{name}/")) > text.rfind(f"/{self.folder}/"):
                home = Path(text[:at])
                if home.name == self.home or home in self.homes() or os.path.isdir(home / self.folder):
                    return home / name
        return None

    def owns(self, place: Place) -> bool:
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
