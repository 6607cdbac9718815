"""Holds the daemon back from a log that may be part of a backup being copied in.

An archive made too early is a stub, which `cp -u` or `cp -n` then keeps in place of the real one. And half
of a log that is being copied next to its archive looks like a file that was started anew.
"""

from contextlib import suppress

from rolloutd import clock
from rolloutd.archive.lines import after_newlines
from rolloutd.daemon.folder import DATED_BACK, Folder, Tracked
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk, writers
from rolloutd.history.identity import says_it_is_lean
from rolloutd.watch import Watch

_FOR_ANY_FILE = 0.5  # `cp -p` sets the old mtime only once it has written the file
_AFTER_THE_LAST_COPY = 5.0
_WHILE_IT_IS_OPEN = 10.0
_FOR_A_LEAN_FILE = 600.0
_MOST_READ = 32 << 20


def hold_off(folder: Folder, tracked: Tracked) -> float:
    """Seconds until it is worth asking again, or 0 to go ahead."""
    if tracked.arrived_at is None or tracked.facts.change:
        return 0
    waited = clock.monotonic() - tracked.arrived_at
    if waited < _FOR_ANY_FILE:
        return _FOR_ANY_FILE - waited
    with suppress(OSError, RolloutdError):  # the step will report it
        if file := disk.open_file(tracked.facts.path):
            with file:
                if tracked.facts.archive.allocated:
                    return _FOR_ANY_FILE if waited < _WHILE_IT_IS_OPEN and writers.is_open(file) else 0
                return _for_its_archive(folder, file, waited)
    return 0


def _for_its_archive(folder: Folder, file: disk.File, waited: float) -> float:
    status = file.stat()
    copied = status.st_ctime - status.st_mtime > DATED_BACK
    if waited > _FOR_A_LEAN_FILE:
        return 0
    if says_it_is_lean(file) or (copied and _has_only_last_lines(file, folder.watch)):
        return _AFTER_THE_LAST_COPY
    return max(0, folder.last_copy_at + _AFTER_THE_LAST_COPY - clock.monotonic()) if copied else 0


def _has_only_last_lines(file: disk.File, watch: Watch) -> bool:
    """A generic lean file has no mark, and not every copy keeps its tag."""
    return (
        not watch.profile.writing.lean
        and after_newlines(file.chunks(0, _MOST_READ), watch.keep_lines) == file.size()
    )
