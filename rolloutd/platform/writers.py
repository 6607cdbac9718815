"""Tells whether any process has a file open for writing.

A Linux lease answers for certain. Elsewhere a scan of descriptors is only a hint, so callers wait longer.
"""

import errno
import fcntl
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock
from rolloutd.errors import RefusedError
from rolloutd.platform import descriptors, disk

_PLANS_TRUST = 30.0  # A plan trusts one look at the mounts for this many seconds.


class Caution(NamedTuple):
    """How many seconds to wait before and after swapping a file out, so that no writer is missed."""

    quiet_before: float  # how long a file must have been unchanged before it is replaced
    grace: float  # how long a displaced file must stay unchanged before it is unlinked


WITH_LEASES = Caution(quiet_before=0, grace=2)
WITHOUT_LEASES = Caution(quiet_before=60, grace=10)

_leases_by_device: dict[int, bool] = {}


class Hold(StrEnum):
    """A reason why a writer's next line would still land in the old file after its name went to another."""

    OPEN = "open for writing"
    MOUNTED = "mounted on its own, as in a container"


def lease_probe(file: disk.File, *, readers_too: bool = False) -> bool | None:
    """Return whether a lease shows the file to be open for writing, or None where there are no leases.

    With `readers_too`, being open elsewhere for reading also counts.
    """
    refused = _is_lease_refused(file, readers_too)
    return None if refused and not _grants_leases(file) else refused


def _is_lease_refused(file: disk.File, readers_too: bool) -> bool | None:
    if sys.platform != "linux":
        return None
    try:
        # A writer that arrives during the probe signals us. SIGIO would kill; SIGURG is ignored.
        fcntl.fcntl(file.fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_WRLCK if readers_too else fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _grants_leases(file: disk.File) -> bool:
    """Return whether the file's filesystem grants leases at all, by trying a closed file of our own.

    NFSv4 refuses every lease as if the file were open.
    """
    device = file.stat().st_dev
    if device not in _leases_by_device:
        path = file.path.with_name(f".rolloutd-lease-{os.getpid()}.new")
        with suppress(OSError):  # If this test fails, the refusal counts as a writer.
            disk.create(path).close()
            try:
                _leases_by_device[device] = (
                    _probe_path(path, lambda own: _is_lease_refused(own, False)) is False
                )
            finally:
                disk.unlink(path)
    return _leases_by_device.get(device, True)


def caution(file: disk.File) -> Caution:
    """Return how long to wait for writers around swapping this file out, which is longer without leases."""
    return WITHOUT_LEASES if lease_probe(file) is None else WITH_LEASES


def is_open(file: disk.File, *, readers_too: bool = False) -> bool:
    """Return whether the file is open for writing, by a lease if possible and otherwise by a scan.

    With `readers_too`, being open elsewhere for reading also counts.
    """
    answer = lease_probe(file, readers_too=readers_too)
    return descriptors.is_open(file.stat(), readers_too=readers_too) if answer is None else answer


def hold_on(file: disk.File) -> Hold | None:
    """Return what keeps this file from being replaced safely, or None if nothing does."""
    if descriptors.is_mounted(file):
        return Hold.MOUNTED
    return Hold.OPEN if is_open(file) else None


def open_among(paths: Iterable[Path]) -> set[Path]:
    """Return the paths that are open for writing both now and 20 ms later.

    The second check rules out a brief append. All checks share at most one scan of open descriptors.
    """
    with descriptors.shared_scans():
        found = [path for path in paths if _probe_path(path, is_open)]
        if found:
            clock.sleep(0.02)  # one append is over by then; a writer that holds on is not
        return {path for path in found if _probe_path(path, is_open)}


def held_among(paths: Iterable[Path]) -> dict[Path, Hold]:
    """Return why each of these files cannot be replaced, for those mounted or kept open for writing.

    The answer may be stale, which is good enough for a plan. The change itself looks again.
    """
    paths = list(paths)
    mounted = [
        path for path in paths if _probe_path(path, lambda file: descriptors.is_mounted(file, _PLANS_TRUST))
    ]
    return dict.fromkeys(open_among(paths), Hold.OPEN) | dict.fromkeys(mounted, Hold.MOUNTED)


def _probe_path(path: Path, probe: Callable[[disk.File], bool | None]) -> bool | None:
    with suppress(OSError, RefusedError):
        if file := disk.open_file(path):
            with file:
                return probe(file)
    return False
