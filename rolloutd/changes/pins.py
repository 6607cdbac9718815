"""A pin is a file beside the source. It keeps the session from any quota and from `prune`."""

from contextlib import suppress

from rolloutd.fs import disk
from rolloutd.fs.lock import folder_lock
from rolloutd.history.names import Names


def pin(names: Names) -> None:
    # Before the lock: a removal that holds it looks for the pin at its last moment.
    with suppress(FileExistsError):
        disk.create(names.pin).close()
    with folder_lock(names.folder):
        disk.sync_folder(names.folder)


def unpin(names: Names, former: Names | None) -> None:
    with folder_lock(names.folder):
        for each in filter(None, (names, former)):
            disk.unlink(each.pin)
        disk.sync_folder(names.folder)
