"""Says where the vault (the backup folder) keeps a folder's archives, safe from the agent's own cleanup.

Each folder at the vault's top mirrors one tree, and its name holds that tree's path. So the vault alone says
which logs are kept in it, whatever the configuration says now. A path in the home folder is written from
`home` on, which lets a vault move to another machine.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from rolloutd.errors import VaultMissingError
from rolloutd.platform import disk
from rolloutd.platform.folders import (
    data_folder,
    leave_signpost,
    read_signpost,
    state_folder,
    usual_data_folder,
)

_HOME, _SIGNPOST = "home", "vault"


def existing_vaults() -> Iterator[str]:
    """Yield the path of each vault (folder of session backups) that exists, starting with the one to use.

    Several places are tried. The reason is that a service and a shell may differ in XDG_DATA_HOME, and they
    must not each start a vault of their own.
    """
    yield from filter(_top_folders, [f"{data_folder()}/vault"])
    yield from filter(_top_folders, map(str, filter(None, [read_signpost(_SIGNPOST)])))
    yield from filter(_top_folders, [f"{usual_data_folder()}/vault"])


def vault_folder() -> str:
    """Return the path of the vault (the folder of session backups) in use, or where one would be made."""
    return next(existing_vaults(), f"{data_folder()}/vault")


def _top_folders(vault: str) -> list[str]:
    """Return the names of the backup folder's subfolders that each back up one tree of an agent's.

    An empty mount point has none.
    """
    try:
        status = os.stat(vault)
        if disk.has_settled(status):
            return _top_folders_as_of(vault, (status.st_dev, status.st_ino, status.st_ctime_ns))
        return _top_folders_as_of.__wrapped__(vault, ())
    except (FileNotFoundError, NotADirectoryError):
        return []


@lru_cache(4)
def _top_folders_as_of(vault: str, _status: tuple[int, ...]) -> list[str]:
    return [name for name in os.listdir(vault) if name.startswith((_HOME, "%2F"))]


def remember_vault() -> None:
    """Record where the backup folder is, so that a missing one can be told from one that never existed."""
    if not os.path.lexists(state_folder() / _SIGNPOST) and (vault := next(existing_vaults(), None)):
        leave_signpost(_SIGNPOST, Path(vault))


def why_vault_is_missing() -> str:
    """Return a message if the backup folder has been in use and is not there now, or else ""."""
    if (known := read_signpost(_SIGNPOST)) and not _top_folders(str(known)):
        place, record = str(known), str(state_folder() / _SIGNPOST)
    else:
        links = (data_folder(), f"{data_folder()}/vault")
        place = record = next(
            (each for each in links if os.path.islink(each) and not os.path.exists(each)), ""
        )
    return place and (
        f"{place}: the vault is not there, so its sessions can be neither read nor added to. Mount its disk. "
        f"If you have moved or deleted it on purpose, delete the link {record}."
    )


def require_vault() -> None:
    """Raise VaultMissingError if the vault (the backup folder) has been in use and is not there now."""
    if why := why_vault_is_missing():
        raise VaultMissingError(why)


def lock_folder_of(mirror: Path) -> Path:
    """Return the folder whose lock covers a subfolder of the backup folder: its project's, or itself.

    A session can have more folders than a process may open files, so its folders must share a lock.
    """
    parts = mirror.parts
    tops = (at for at in range(1, len(parts)) if parts[at - 1] == "vault" and "%2F" in parts[at])
    return Path(*parts[: next(tops, len(parts)) + 2])


def mirror_for(root: Path) -> Path:
    """Return the backup folder's subfolder for this directory tree, whether or not it exists yet."""
    require_vault()
    home = Path.home()
    written = _HOME / root.relative_to(home) if root.is_relative_to(home) else root
    return Path(vault_folder(), quote(os.fsencode(written), safe=""))


def _root_of(name: str) -> Path:
    written = Path(unquote(name, errors="surrogateescape"))
    return Path.home().joinpath(*written.parts[1:]) if written.parts[:1] == (_HOME,) else written


class Mirrors:
    """A snapshot of which directory trees the backup folder covers, so that a walk lists them only once."""

    def __init__(self) -> None:
        self._vault = next(existing_vaults(), "")
        self._why_missing = why_vault_is_missing()
        names = sorted(_top_folders(self._vault), key=len, reverse=True) if self._vault else []
        roots = {name: root for name in names if (root := _root_of(name)).is_absolute()}
        self._real = {name: f"{os.path.realpath(root)}/" for name, root in roots.items()}
        self._written = {name: f"{os.path.abspath(root)}/" for name, root in roots.items()}

    @property
    def roots(self) -> list[Path]:
        """Return the root of each directory tree that is backed up in the vault (the backup folder)."""
        return [Path(each) for each in self._written.values()]

    def of(self, folder: Path, real: str = "") -> Path | None:
        """Return where the vault (the backup folder) keeps this folder's archives, or None if it does not.

        The folder is looked up by its `real` path and then as it is written, since a link may lead out of the
        backed-up tree. Raise VaultMissingError if the vault is missing and might hold this folder.
        """
        if self._why_missing and _may_be_mirrored(folder):
            raise VaultMissingError(self._why_missing)
        if self._real:
            for path, tops in (
                (real or os.path.realpath(folder), self._real),
                (os.path.abspath(folder), self._written),
            ):
                for name, top in tops.items():
                    if f"{path}/".startswith(top):
                        return Path(f"{self._vault}/{name}/{path[len(top) :]}")
        return None


def _may_be_mirrored(folder: Path) -> bool:
    """Return whether the folder belongs to an agent that can use the vault (the backup folder).

    Other agents' folders stay usable while the vault is missing.
    """
    from rolloutd.agents import guardian_of  # Reading a log by its path usually needs no agent.

    guardian = guardian_of(folder)
    return guardian is not None and guardian.uses_vault


def mirror_of(folder: Path) -> Path | None:
    """Return where the vault (the backup folder) keeps this folder's archives, or None if it does not."""
    return Mirrors().of(folder)


def is_in_vault(path: Path) -> bool:
    vault = vault_folder()
    return os.path.isdir(vault) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(vault))


def original_of(path: Path) -> Path:
    """Map a path in the backup folder to the path that it backs up. Any other is returned as it is."""
    if not is_in_vault(path):
        return path
    parts = Path(os.path.realpath(path)).relative_to(os.path.realpath(vault_folder())).parts
    return _root_of(parts[0]).joinpath(*parts[1:]) if parts else path
