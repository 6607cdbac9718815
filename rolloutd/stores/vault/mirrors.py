"""Where the vault keeps a folder's archives, out of reach of the agent's own cleanup.

Each folder at the vault's top mirrors one tree, and its name holds that tree's path. So the vault alone says
which logs are kept in it, whatever the configuration says now. A path in the home folder is written from
`home` on, which lets a vault move to another machine.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from rolloutd.system.data import data_folder, follow_signpost, usual_data_folder

_HOME = "home"


def existing_vaults() -> Iterator[str]:
    """A service and a shell may differ in XDG_DATA_HOME. They must not start a vault each."""
    yield from filter(os.path.isdir, [f"{data_folder()}/vault"])
    yield from map(str, filter(None, [follow_signpost("vault")]))
    yield from filter(os.path.isdir, [f"{usual_data_folder()}/vault"])


def vault_folder() -> str:
    return next(existing_vaults(), f"{data_folder()}/vault")


def mirror_for(root: Path) -> Path:
    """The top folder that would hold this tree."""
    home = Path.home()
    written = _HOME / root.relative_to(home) if root.is_relative_to(home) else root
    return Path(vault_folder(), quote(os.fsencode(written), safe=""))


def _root_of(name: str) -> Path:
    written = Path(unquote(name, errors="surrogateescape"))
    return Path.home().joinpath(*written.parts[1:]) if written.parts[:1] == (_HOME,) else written


class Mirrors:
    """The vault's top folders as they are now. A walk through many folders looks at them once."""

    def __init__(self) -> None:
        self._vault = next(existing_vaults(), "")
        names = sorted(os.listdir(self._vault), key=len, reverse=True) if self._vault else []
        roots = {name: root for name in names if (root := _root_of(name)).is_absolute()}
        self._real = {name: f"{os.path.realpath(root)}/" for name, root in roots.items()}
        self._written = {name: f"{os.path.abspath(root)}/" for name, root in roots.items()}

    @property
    def roots(self) -> list[Path]:
        return [Path(each) for each in self._written.values()]

    def of(self, folder: Path, real: str = "") -> Path | None:
        """The folder that holds this one's archives. A link may lead out of the mirrored tree."""
        if self._real:
            for path, tops in (
                (real or os.path.realpath(folder), self._real),
                (os.path.abspath(folder), self._written),
            ):
                for name, top in tops.items():
                    if f"{path}/".startswith(top):
                        return Path(f"{self._vault}/{name}/{path[len(top) :]}")
        return None


def mirror_of(folder: Path) -> Path | None:
    return Mirrors().of(folder)


def is_in_vault(path: Path) -> bool:
    vault = vault_folder()
    return os.path.isdir(vault) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(vault))


def original_of(path: Path) -> Path:
    """What a path in the vault mirrors. Any other path is its own original."""
    if not is_in_vault(path):
        return path
    parts = Path(os.path.realpath(path)).relative_to(os.path.realpath(vault_folder())).parts
    return _root_of(parts[0]).joinpath(*parts[1:]) if parts else path
