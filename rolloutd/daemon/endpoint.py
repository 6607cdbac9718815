"""The daemon's claim to its socket. A lock beside it makes this the only daemon, and any old socket stale."""

import os
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

from rolloutd.errors import LockedError, RefusedError
from rolloutd.fs import disk
from rolloutd.fs.lock import exclusive
from rolloutd.system.sockets import socket_address


class AlreadyRunningError(RefusedError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: rolloutd is already running. See `rolloutd status`.")


class Endpoint:
    def __init__(self, path: Path) -> None:
        self.path, self._lock_path = path, path.with_name(path.name + ".lock")
        self._lock = ExitStack()
        self._ours: dict[Path, int] = {}  # by inode

    @property
    def is_intact(self) -> bool:
        """Cleaners of temporary folders delete sockets and locks too."""
        return self._is_ours(self.path) and self._is_ours(self._lock_path)

    def _is_ours(self, path: Path) -> bool:
        status = disk.lstat(path)
        return status is not None and status.st_ino == self._ours.get(path)

    def claim(self) -> socket.socket:
        """A new listener, at the start or after the old one's name has gone."""
        path, address = self.path, socket_address(self.path)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder = path.parent.stat()
        if folder.st_uid not in (0, os.geteuid()) or (
            folder.st_mode & 0o002 and not folder.st_mode & stat.S_ISVTX
        ):
            raise RefusedError(
                f"{path.parent}: others could replace a socket here. Choose a private folder with --socket."
            )
        if not self._is_ours(self._lock_path):
            self._take_lock()
        if (old := disk.lstat(path)) and not stat.S_ISSOCK(old.st_mode):
            raise RefusedError(
                f"{path}: this is not a socket, so it stays. Choose another path with --socket."
            )
        disk.unlink(path)
        with ExitStack() as unless_it_works:
            listener = unless_it_works.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address)
            self._ours[path] = path.lstat().st_ino
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(128)
            unless_it_works.pop_all()
        return listener

    def _take_lock(self) -> None:
        self._lock.close()
        self._ours.pop(self._lock_path, None)
        try:
            self._lock.enter_context(exclusive(self._lock_path, wait=False))
        except LockedError:
            raise AlreadyRunningError(self.path) from None
        self._ours[self._lock_path] = self._lock_path.lstat().st_ino

    def close(self) -> None:
        if self.is_intact:
            disk.unlink(self.path)
        self._lock.close()
