"""A pin is a file beside the archive. It keeps the session from any quota, from `prune` and from `rm`."""

from contextlib import suppress

from rolloutd.changes.edit import Session
from rolloutd.fs import disk
from rolloutd.history.names import Names


def pin(session: Session) -> None:
    lock = session.lock()
    # Before taking the lock: a removal that holds it looks for the pin at its last moment.
    with suppress(FileExistsError):
        disk.create(session.names.pin).close()
    with lock:
        disk.sync_folder(session.names.store)


def unpin(session: Session, predecessor: Names | None) -> None:
    with session.lock():
        for each in filter(None, (session.names, predecessor)):
            disk.unlink(each.pin)
        disk.sync_folder(session.names.store)
