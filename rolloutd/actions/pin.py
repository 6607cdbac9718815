"""Pins a session, so that no quota or rule removes it from its agent's folder, or takes the pin away."""

from contextlib import suppress

from rolloutd.archive.names import pins_of
from rolloutd.catalog.sessions import Session
from rolloutd.log.writing.edit import Editor
from rolloutd.platform import disk
from rolloutd.stores.methods import editor_on_request


def pin(editor: Editor) -> None:
    lock = editor.lock()
    disk.make_folders(editor.names.archive_folder)
    # Create the pin before taking the lock, since a removal that holds it looks for a pin at its last moment.
    with suppress(FileExistsError):
        disk.create(editor.names.pin).close()
    with lock:
        disk.sync_folder(editor.names.archive_folder)


def unpin(editor: Editor) -> None:
    with editor.lock():
        facts = editor.log.facts()
        for path in pins_of((facts and facts.archive.names) or editor.names):
            disk.unlink(path)
        disk.sync_folder(editor.names.archive_folder)


def set_pinned(session: Session, pinned: bool, *, dry_run: bool) -> bool:
    """Pin or unpin a session, and return whether that is a change. A damaged session can be pinned too."""
    editor_on_request(session.log, session.watch)  # This raises for a folder that rolloutd may not write in.
    with_pins = [log for log in session.logs if (facts := log.facts()) and facts.pinned]
    to_change = with_pins if not pinned else [] if with_pins else [session.log]
    for log in () if dry_run else to_change:
        (pin if pinned else unpin)(editor_on_request(log, session.watch))
    return bool(to_change)
