"""Holds one package for each way of keeping a log, each with a `read` and a `write` half.

This module works out which of them has a given file, so that nothing outside has to ask. It only reads;
`methods` is the way to the halves that write.
"""

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.archive.names import ARCHIVE, ASIDE, PART, PIN, Names, names_beside, source_name, stem_for
from rolloutd.archive.pack import forget_frames
from rolloutd.errors import VaultMissingError
from rolloutd.log.reading.listing import RECORD_NAME, Listing, read_listing
from rolloutd.log.reading.log import Log
from rolloutd.platform import disk
from rolloutd.platform.lock import LOCK_NAME
from rolloutd.stores.beside.read import (
    ArchiveFolders,
    BesideLog,
    archive_folders_of,
    logs_folder_of,
    usual_folders_of,
    usual_logs_folder,
)
from rolloutd.stores.native.read import ROLLOUT, SUFFIX, NativeLog, plain_name
from rolloutd.stores.offloaded.read import ATTACHMENTS, OffloadedLog, unused_images
from rolloutd.stores.offloaded.read import attachments_size as shared_size
from rolloutd.stores.vault.mirrors import (
    Mirrors,
    existing_vaults,
    is_in_vault,
    lock_folder_of,
    mirror_for,
    mirror_of,
    remember_vault,
    require_vault,
    vault_folder,
)
from rolloutd.stores.vault.mirrors import original_of as original_in_vault
from rolloutd.stores.vault.packs import PACKS, Packed, packed_in
from rolloutd.stores.vault.read import VaultLog

if TYPE_CHECKING:
    from rolloutd.watch import Watch

__all__ = [
    "PACKS",
    "ArchiveFolders",
    "Mirrors",
    "archive_folders_of",
    "existing_vaults",
    "forget_frames",
    "is_own_folder",
    "lock_folder_of",
    "original_of",
    "plain_name",
    "remember_vault",
    "require_vault",
    "shared_size",
    "unused_images",
    "usual_folders_of",
    "usual_logs_folder",
    "vault_folder",
]


def log_for(source: Path, watch: "Watch | None" = None, listing: Listing | None = None) -> Log:
    """Return the `Log` that reads an agent's file, whichever way its content is stored.

    A file that is not stored yet gets the kind of `Log` that suits the watched folder's storage method.
    """
    log = _log_in_its_store(source, watch, listing)
    log.listing = listing
    return log


def _log_in_its_store(source: Path, watch: "Watch | None", listing: Listing | None) -> Log:
    folder, name, method = source.parent, source.name, watch.method if watch else None

    def has(entry: str) -> bool:
        return entry in listing.entries if listing else os.path.lexists(f"{folder}/{entry}")

    def beside() -> Log:
        folders = (
            ArchiveFolders(listing.archive_folder, listing.other_folders)
            if listing
            else archive_folders_of(folder, watch)
        )
        return BesideLog(folders.names_for(source), folders, method)

    if listing and listing.other_folders:
        return beside()
    if has(stem_for(name) + ARCHIVE) and not (listing and stem_for(name) + ARCHIVE in listing.logs):
        # It got this archive before its folder was in the vault.
        if listing and listing.archive_folder != folder:
            return BesideLog(names_beside(source), ArchiveFolders(folder), method)
        return beside()
    if (mirror := listing.archive_folder if listing else mirror_of(folder) or folder) != folder:
        return VaultLog(Names(source, mirror))
    if watch and method == "vault":
        root = watch.profile.side_folder_around(folder) or watch.profile.root_of(folder) or watch.path
        return VaultLog(Names(source, _mirror_to_be(root, folder, listing)))
    is_rollout = ROLLOUT.fullmatch(name) and (has(name + SUFFIX) or not (method or has(LOCK_NAME)))
    if is_rollout or method == "native":
        return NativeLog(names_beside(source))
    if method == "offload" or (method is None and has(ATTACHMENTS)):
        return OffloadedLog(names_beside(source))
    return beside()


def foreign_log(source: Path, method: str | None) -> Log:
    """Return the `Log` that reads one of the logs among another machine's files.

    There, all of a log's files are in one folder, whichever store kept it.
    """
    if method == "vault" or source.name in packed_in(source.parent)[0]:
        return VaultLog(names_beside(source))
    is_rollout = ROLLOUT.fullmatch(source.name) and not os.path.lexists(names_beside(source).archive)
    return (
        NativeLog(names_beside(source))
        if is_rollout
        else Log(usual_folders_of(source.parent).names_for(source))
    )


def _mirror_to_be(root: Path, folder: Path, listing: Listing | None) -> Path:
    mirror = (listing and listing.mirror_to_be) or mirror_for(root) / _path_within(root, folder)
    if listing:
        listing.mirror_to_be = mirror
    return mirror


def _path_within(root: Path, folder: Path) -> Path:
    real_root, real = Path(os.path.realpath(root)), Path(os.path.realpath(folder))
    return real.relative_to(real_root) if real.is_relative_to(real_root) else folder.relative_to(root)


def archive_folder_of(folder: Path) -> Path:
    """Return where this folder's archives belong: in the vault (the backup folder), if that covers it."""
    return mirror_of(folder) or archive_folders_of(folder).wanted


def is_folder(path: Path) -> bool:
    """Return whether the path is a folder, or was one that the agent deleted and rolloutd still keeps."""
    if os.path.isdir(path) or os.path.isdir(stored := archive_folder_of(Path(os.path.abspath(path)))):
        return True
    return any(packed_in(stored))


def is_own_folder(path: Path) -> bool:
    """Return whether this folder holds only archives of logs that lie elsewhere."""
    return is_in_vault(path) or logs_folder_of(path) != path


def original_of(path: Path) -> Path:
    """Map a path among rolloutd's archives back to the matching path in the agent's folder.

    Any other path is returned as it is.
    """
    if (folder := logs_folder_of(path)) != path:
        return folder
    return original_in_vault(logs_folder_of(path.parent) / path.name)


def records_of(folder: Path) -> list[Path]:
    """Return the paths at which the file that lists a folder's deleted logs may lie."""
    mirror = mirror_of(folder)
    wanted, earlier = ArchiveFolders(mirror) if mirror else archive_folders_of(folder)
    return [each / RECORD_NAME for each in (*earlier, wanted)]


def list_folder(
    folder: Path, mirrors: Mirrors | None = None, real: str = "", watch: "Watch | None" = None
) -> Listing:
    """List a folder's logs, together with the archives and other files that rolloutd keeps of them.

    A walk through many folders can pass what it knows already: the backup folder's top folders as `mirrors`,
    and the folder's `real` path, without links.
    """
    if mirror := (mirrors or Mirrors()).of(folder, real):
        listing = with_packed(read_listing(folder, mirror, is_agents=True))
    elif watch and not watch.profile.default_method:
        listing = read_listing(folder, is_agents=watch.profile.uses_vault)
    else:
        listing = read_listing(folder, *archive_folders_of(folder, watch))
    listing.logs = set(map(plain_name, listing.logs))
    return listing


def with_packed(listing: Listing) -> Listing:
    """Add to a folder's listing the files that are kept in packs (multi-file archives), and return it.

    The subfolders that have any such files are added too.
    """
    listing.packed, subfolders = packed_in(listing.archive_folder)
    set_aside = {
        name for name in listing.logs if name.endswith(ASIDE) and name.removesuffix(ASIDE) in listing.packed
    }
    listing.logs = (listing.logs - set_aside).union(listing.packed)
    listing.subfolders.update(subfolders.difference(listing.entries))
    return listing


def source_of(path: Path) -> Path:
    """Return the path of the agent's own file that a path refers to.

    The path may be that file, an archive or other file that rolloutd keeps of it, or a link to either.
    """
    path = Path(os.path.abspath(path))
    if path.is_symlink() and not log_for(path).has_archive():
        path = Path(os.path.realpath(path))
    stem = PART.sub("", plain_name(path.name).removesuffix(ARCHIVE))
    return original_of(path.with_name(source_name(path.parent, stem)) if stem and stem != path.name else path)


def change_key(source: str, watch: "Watch", listing: Listing | None = None) -> tuple[object, ...]:
    """Return a cheap fingerprint of a log's files, which changes whenever the log's facts may have changed.

    The daemon calls this often, so it avoids `Path`.
    """
    folder, name = os.path.split(source)
    stem, packed = stem_for(name), None
    try:
        beside = folder
        if listing and (watch.method == "vault" or listing.other_folders):
            folder = str(listing.archive_folder)
        elif not listing and watch.method == "vault":
            folder = str(archive_folder_of(Path(folder)))
        elif not listing and watch.profile.default_method:
            folder = str(archive_folders_of(Path(folder), watch).wanted)
        plain, stored = disk.lstat(source), disk.lstat(f"{folder}/{stem}{ARCHIVE}")
        if stored is None and folder != beside and watch.method != "vault":
            stored = disk.lstat(f"{beside}/{stem}{ARCHIVE}")
        if stored is None and watch.profile.uses_vault:
            packed = (listing.packed if listing else packed_in(Path(folder))[0]).get(name)
        if stored is None and ROLLOUT.fullmatch(name):
            stored = disk.lstat(source + SUFFIX)
            plain = plain or stored
    except OSError as error:
        return (error.errno,)
    except VaultMissingError:
        return (errno.ENODEV,)
    return (
        plain and (plain.st_ino, plain.st_size, plain.st_ctime_ns),
        (packed.member.sum, packed.member.size, packed.member.mtime_ns)
        if isinstance(packed, Packed)
        else stored and (stored.st_ino, stored.st_size, stored.st_ctime_ns),
        stem + PIN in listing.pins if listing else os.path.lexists(f"{folder}/{stem}{PIN}"),
    )
