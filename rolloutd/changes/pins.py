"""A pin is a file beside the source. It keeps the session from any quota and from `prune`."""

import os

from rolloutd.fs import disk
from rolloutd.fs.lock import folder_lock
from rolloutd.history.names import Names


def is_pinned(names: Names) -> bool:
    return os.path.lexists(names.pin)


def set_pinned(names: Names, pinned: bool) -> None:
    if pinned and not is_pinned(names):
        # Before the lock: a removal that holds it looks for the pin at its last moment.
        disk.create(names.pin).close()
    with folder_lock(names.folder):
        if not pinned:
            disk.unlink(names.pin)
        disk.sync_folder(names.folder)
