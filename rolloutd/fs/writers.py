"""Tells whether any process has a file open for writing.

A Linux lease answers for certain. Elsewhere a scan of descriptors is only a hint, so callers wait longer.
"""

import errno
import fcntl
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock
from rolloutd.errors import RefusedError
from rolloutd.fs import disk


class Caution(NamedTuple):
    quiet_before: float  # how long a file must have been unchanged before it is replaced
    grace: float  # how long a displaced file must stay unchanged before it is unlinked


WITH_LEASES = Caution(quiet_before=0, grace=2)
WITHOUT_LEASES = Caution(quiet_before=60, grace=10)


def lease_probe(file: disk.File, *, readers_too: bool = False) -> bool | None:
    """True if the file is open for writing, False if it is not, None where there are no leases."""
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


def caution(file: disk.File) -> Caution:
    return WITHOUT_LEASES if lease_probe(file) is None else WITH_LEASES


def is_open(file: disk.File, *, readers_too: bool = False) -> bool:
    answer = lease_probe(file, readers_too=readers_too)
    if answer is None:
        return os.path.realpath(file.path) in _scan(readers_too)
    return answer


def open_among(paths: Iterable[Path]) -> set[Path]:
    """Those of the files that are open for writing, for the price of one scan at most."""
    answers = {path: _probe_path(path) for path in paths}
    if any(answers.values()):
        clock.sleep(0.02)  # one append is over by then; a writer that holds on is not
    found = {path for path, answer in answers.items() if answer and _probe_path(path)}
    unsure = [path for path, answer in answers.items() if answer is None]
    scanned = _scan(readers_too=False) if unsure else set()
    return found | {path for path in unsure if os.path.realpath(path) in scanned}


def _probe_path(path: Path) -> bool | None:
    with suppress(OSError, RefusedError):
        if file := disk.open_file(path):
            with file:
                return lease_probe(file)
    return False


def _scan(readers_too: bool) -> set[str]:
    import psutil

    paths = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for entry in process.open_files():
                mode = getattr(entry, "mode", None)  # macOS does not say how a file was opened
                theirs = process.pid != os.getpid()
                if (theirs and (readers_too or mode is None)) or mode not in (None, "r"):
                    paths.add(entry.path)
    return paths
