"""Half-written files from a crash, and parity whose archive has gone. Neither is anyone's only copy."""

from collections.abc import Callable
from pathlib import Path

from rolloutd import clock
from rolloutd.changes.edit import Editor
from rolloutd.fs import disk
from rolloutd.fs.lock import folder_lock
from rolloutd.history.listing import Listing, read_listing
from rolloutd.history.names import ARCHIVE, OWN_PREFIX, PARITY, PART, parity_name

_ARRIVES_WITHIN = 600  # seconds


def half_written(listing: Listing) -> list[Path]:
    return [path for path in listing.own if path.name.endswith(".new")]


def stray_parity(listing: Listing) -> list[Path]:
    """It may hold the text of an archive that was deleted by hand, or by an older release."""
    names = listing.parity and listing.parity - set(map(parity_name, listing.archived))
    parts = (found[0] for path in listing.own if (found := PART.search(path.name)))
    tags = {each.removeprefix(".part-").removesuffix(ARCHIVE) for each in parts}
    of_parts = (path for path in listing.own if path.name.startswith(OWN_PREFIX) and path.suffix == PARITY)
    return [
        *(listing.archive_folder / name for name in names),
        *(path for path in of_parts if path.name.split(".")[2] not in tags),
    ]


def sweep(listing: Listing, editor_of: Callable[[Path], Editor], *, wait: bool = True) -> None:
    """Without `wait` it is the daemon, which may be looking at a backup that has only half arrived."""
    for folder in listing.to_move_from:
        with folder_lock(folder, wait=wait):
            pass  # A lock in that folder is what tells the next change to move its files.
        with editor_of(listing.folder / "any").lock(wait=wait):
            return
    strays = [path for path in stray_parity(listing) if wait or _has_settled(path)]
    if paths := half_written(listing) + strays:
        with editor_of(listing.folder / paths[0].name).lock(wait=wait):
            if strays:  # the listing is from before the lock
                still = stray_parity(
                    read_listing(listing.folder, listing.archive_folder, listing.other_folders)
                )
                paths = [*half_written(listing), *set(strays).intersection(still)]
            for path in paths:
                disk.unlink(path)


def _has_settled(path: Path) -> bool:
    status = disk.lstat(path)
    return status is not None and clock.now() - status.st_ctime > _ARRIVES_WITHIN
