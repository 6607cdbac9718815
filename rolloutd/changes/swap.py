"""Puts another file under the source's name without losing a write. Every method and `restore` use this.

A file has a `.new` name only while it is ours alone, and may then be deleted on sight. It gets its
temporary name once the intent is on the disk, and from then on it is judged by content, never by name.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from rolloutd import clock
from rolloutd.errors import BusyError
from rolloutd.fs import disk, writers
from rolloutd.fs.disk import File, Stamp
from rolloutd.fs.scratch import Scratch


class Rewrite(NamedTuple):
    """What an exchange made of a source."""

    size_before: int
    size_after: int
    images: int = 0
    base64_left: int = 0


class Journal(Protocol):
    """Where an exchange's intent and outcome are recorded."""

    def intend(self) -> Path:
        """Returns the temporary name, which recovery must be able to explain from now on."""

    def exchanged(self) -> None: ...

    def aborted(self) -> None: ...

    def recover(self) -> None:
        """After an error that leaves it open whether the exchange happened."""


def require_quiet(source: File) -> None:
    """Without leases, only time can tell that nobody is writing."""
    quiet_before = writers.caution(source).quiet_before
    if quiet_before and abs(clock.now() - source.stat().st_mtime) < quiet_before:
        raise BusyError(
            f"{source.path}: this system cannot tell for certain who is writing to it, so it must be "
            "unchanged for a minute first. Try again then."
        )


def is_in_place(source: File) -> bool:
    """It is still the user's own file under that name."""
    return source.is_at(source.path) and not disk.why_not_ours(source.stat())


def is_replaceable(source: File) -> bool:
    return not writers.hold_on(source) and is_in_place(source)


def is_untouched(source: File, status: os.stat_result) -> bool:
    if not is_replaceable(source):
        return False
    now = source.stat()  # after the probe, so that it shows what a writer did before closing
    return (Stamp.of(now), now.st_ctime_ns) == (Stamp.of(status), status.st_ctime_ns)


def try_exchange(source: File, new: Scratch, journal: Journal, may_go: Callable[[], bool]) -> bool:
    """Steps 2 to 4. Afterwards the old source is the displaced file, or else nothing has changed."""
    folder = source.path.parent
    new.resemble(source)
    new.read_back()
    temporary = journal.intend()
    disk.rename_new(new.path, temporary)
    try:
        disk.sync_folder(folder)
        if exchanged := may_go():
            disk.exchange(temporary, source.path)
    except FileNotFoundError:
        exchanged = False
    except Exception:
        journal.recover()
        raise
    if not exchanged:
        disk.rename_new(temporary, new.path)
    disk.sync_folder(folder)
    if exchanged:
        journal.exchanged()
    else:
        journal.aborted()
    return exchanged
