"""An exchange for a log that has no archive to hold the intent.

The temporary file's name is the intent: it gives the hashes of the log before and after. A leftover that
matches either holds nothing that would be lost.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path

from rolloutd.changes.edit import Edit
from rolloutd.changes.swap import is_untouched, require_quiet, try_exchange
from rolloutd.errors import BusyError, RefusedError
from rolloutd.fs import disk, writers
from rolloutd.fs.disk import File
from rolloutd.fs.scratch import Scratch
from rolloutd.heartbeat import pause
from rolloutd.history.identity import digest_of
from rolloutd.history.names import EXCHANGED

OnChange = Callable[[], None]
"""Called whenever the log may have become another file."""


def hash_of(file: File) -> str:
    return f"{digest_of(file.chunks(0, file.size())):016x}"


class NameJournal:
    def __init__(self, before: str, new: Scratch, suffix: str, on_change: OnChange = lambda: None) -> None:
        self._new, self._on_change = new, on_change
        self._temporary = new.path.with_suffix(f".{before}.{new.sum:016x}{suffix}")

    def intend(self) -> Path:
        self._on_change()
        return self._temporary

    def exchanged(self) -> None:
        """The hashes in the name already tell."""

    def aborted(self) -> None:
        """The name has gone."""

    def recover(self) -> None:
        if self._new.is_at(self._temporary):
            disk.unlink(self._temporary)


def exchange_by_name(edit: Edit, source: File, status: os.stat_result, new: Scratch) -> None:
    """Puts the new file in the place of the source, which must still stand at `status`."""
    require_quiet(source)
    with ExitStack() as held:

        def may_go() -> bool:
            held.enter_context(edit.editor.method.closed(edit))  # as late as can be, since the agent waits
            return is_untouched(source, status)

        if not try_exchange(source, new, NameJournal(hash_of(source), new, EXCHANGED), may_go):
            raise BusyError(f"{source.path}: it is being written to. Quit the agent, then try again.")


def settle_named(edit: Edit, suffix: str, on_change: OnChange = lambda: None) -> float:
    """Returns how long to wait before trying again, or 0 once there is no displaced file."""
    quiet, folder = edit.editor.quiet, edit.names.folder
    for path in folder.glob(f"{edit.names.scratch.stem}.*.*{suffix}"):
        if file := disk.open_file(path):
            with file:
                if wait := quiet.remaining(file):
                    return wait
                before, after = path.name.split(".")[2:4]
                if not (hash_of(file) in (before, after) and quiet.unlink(file)):
                    _put_back(edit, path, after, on_change)
            disk.sync_folder(folder)
            on_change()
    return 0


def _put_back(edit: Edit, displaced: Path, rewritten: str, on_change: OnChange) -> None:
    """No archive can take a late write, so it cancels the change. This always raises."""
    source, quiet = edit.names.source, edit.editor.quiet
    current = disk.open_file(source)
    with current or nullcontext():
        if current and hash_of(current) == rewritten and not writers.is_open(current):
            disk.exchange(displaced, source)
            current.path = displaced
            on_change()
            disk.sync_folder(edit.names.folder)
            pause(quiet.remaining(current), edit.heartbeat)
            if hash_of(current) == rewritten and quiet.unlink(current):
                raise BusyError(
                    f"{source}: it was written to meanwhile, so it was put back. "
                    f"Quit {edit.watch.profile.label}, then try again."
                )
    raise RefusedError(
        f"{source}: something wrote to it while it was being replaced, and {displaced.name} beside it has "
        "lines that it lacks. Both are kept; copy those lines over, then remove that file."
    )
