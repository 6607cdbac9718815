"""Half-written files from a crash. They never held the only copy of anything."""

from pathlib import Path

from rolloutd.fs import disk
from rolloutd.fs.lock import folder_lock
from rolloutd.history.names import Listing


def leftovers(listing: Listing) -> list[Path]:
    return [listing.folder / name for name in listing.own if name.endswith(".new")]


def sweep(listing: Listing, *, wait: bool = True) -> None:
    if paths := leftovers(listing):
        with folder_lock(listing.folder, wait=wait):
            for path in paths:
                disk.unlink(path)
