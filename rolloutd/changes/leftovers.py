"""Half-written files from a crash. They never held the only copy of anything."""

from collections.abc import Callable
from pathlib import Path

from rolloutd.changes.edit import Editor
from rolloutd.fs import disk
from rolloutd.history.listing import Listing


def half_written(listing: Listing) -> list[Path]:
    return [path for path in listing.own if path.name.endswith(".new")]


def sweep(listing: Listing, editor_of: Callable[[Path], Editor], *, wait: bool = True) -> None:
    if paths := half_written(listing):
        with editor_of(listing.folder / paths[0].name).lock(wait=wait):
            for path in paths:
                disk.unlink(path)
