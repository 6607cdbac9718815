"""Where the vault keeps a folder's archives, out of reach of the agent's own cleanup.

Each folder at the vault's top mirrors one tree, and its name holds that tree's path. So the vault alone says
which logs are kept in it, whatever the configuration says now. A path in the home folder is written from
`home` on, which lets a vault move to another machine.
"""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from rolloutd.system.data import data_folder

_HOME = "home"


def vault_folder() -> str:
    return f"{data_folder()}/vault"


def mirror_for(root: Path) -> Path:
    """The top folder that would hold this tree."""
    home = Path.home()
    encoded = _HOME / root.relative_to(home) if root.is_relative_to(home) else root
    return Path(vault_folder(), quote(os.fsencode(encoded), safe=""))


def _root_of(name: str) -> Path:
    encoded = Path(unquote(name, errors="surrogateescape"))
    return Path.home().joinpath(*encoded.parts[1:]) if encoded.parts[:1] == (_HOME,) else encoded


def store_of(folder: Path) -> Path:
    """The folder that holds this one's archives: itself, unless it is mirrored in the vault."""
    vault = vault_folder()
    if not os.path.isdir(vault):
        return folder
    real = f"{os.path.realpath(folder)}/"
    for name in sorted(os.listdir(vault), key=len, reverse=True):
        root = _root_of(name)
        if root.is_absolute() and real.startswith(top := f"{os.path.realpath(root)}/"):
            return Path(vault, name, real[len(top) :])
    return folder


def is_in_vault(path: Path) -> bool:
    vault = vault_folder()
    return os.path.isdir(vault) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(vault))


def original_of(path: Path) -> Path:
    """What a path in the vault mirrors. Any other path is its own original."""
    parts = (
        Path(os.path.realpath(path)).relative_to(os.path.realpath(vault_folder())).parts
        if is_in_vault(path)
        else ()
    )
    return _root_of(parts[0]).joinpath(*parts[1:]) if parts else path
