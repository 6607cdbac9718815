"""Half-written files from a crash. They never held the only copy of anything."""

from pathlib import Path

from rolloutd.changes.locks import lock_for
from rolloutd.fs import disk
from rolloutd.history.names import Listing
from rolloutd.watch import Watch


def leftovers(listing: Listing) -> list[Path]:
    return [listing.store / name for name in listing.own if name.endswith(".new")]


def sweep(listing: Listing, watch: Watch, *, wait: bool = True) -> None:
    if paths := leftovers(listing):
        with lock_for(listing.folder, watch, wait=wait):
            for path in paths:
                disk.unlink(path)
