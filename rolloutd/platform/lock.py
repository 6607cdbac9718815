"""Provides the folder lock that every change holds. The lock file is never deleted."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rolloutd.errors import LockedError

LOCK_NAME = ".rolloutd.lock"


class _Held(threading.local):
    def __init__(self) -> None:
        self.folders: set[str] = set()


_held = _Held()


@contextmanager
def exclusive(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold an exclusive `flock` on this file, creating it if need be.

    If another holds it, wait for it or raise LockedError, as `wait` says.
    """
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise LockedError(f"{path.parent}: another rolloutd process is working here.") from None
        yield
    finally:
        os.close(fd)


@contextmanager
def folder_lock(folder: Path, *, wait: bool = True, name: str = LOCK_NAME) -> Iterator[None]:
    """Hold the folder's lock for this block. Without `wait`, raise LockedError if another holds it.

    The lock is re-entrant within a thread. A forked child shares it, and keeps it if its parent dies.
    """
    key = f"{os.path.realpath(folder)}/{name}"
    if key in _held.folders:
        yield
        return
    with exclusive(folder / name, wait=wait):
        _held.folders.add(key)
        try:
            yield
        finally:
            _held.folders.discard(key)


def is_locked(path: Path) -> bool:
    """Return whether someone holds a lock on this file. The probe lets go at once, and creates nothing."""
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False
