"""A pin is a file beside the archive. It keeps the session from any quota, from `prune` and from `rm`."""

from contextlib import suppress

from rolloutd.changes.edit import Editor
from rolloutd.fs import disk
from rolloutd.history.names import Names


def pin(editor: Editor) -> None:
    lock = editor.lock()
    disk.make_folders(editor.names.archive_folder)
    # Before taking the lock: a removal that holds it looks for the pin at its last moment.
    with suppress(FileExistsError):
        disk.create(editor.names.pin).close()
    with lock:
        disk.sync_folder(editor.names.archive_folder)


def unpin(editor: Editor, predecessor: Names | None) -> None:
    with editor.lock():
        for each in filter(None, (editor.names, predecessor)):
            disk.unlink(each.pin)
        disk.sync_folder(editor.names.archive_folder)
