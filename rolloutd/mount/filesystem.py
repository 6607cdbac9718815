"""Answers the calls that FUSE makes. They come one at a time, so nothing here needs a lock."""

import errno
import os
import stat
from collections.abc import Callable
from itertools import count
from pathlib import Path, PurePosixPath

import xxhash

from rolloutd import clock
from rolloutd.archive.names import MOUNT_MARKER
from rolloutd.errors import NotFoundError, RolloutdError
from rolloutd.mount.growing import Allowance, GrowingFile, Readers
from rolloutd.mount.tree import ROOT, Tree

_READ_SIZE = 1 << 20  # what `cat` and others take from st_blksize
_INODE_BITS = 52  # JavaScript's numbers hold these exactly


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Filesystem:
    """The read-only filesystem of the mount. Its public methods are the operations that FUSE calls."""

    use_ns = True

    def __init__(self, tree: Tree, on_mounted: Callable[[], None]) -> None:
        self.was_mounted, self._on_mounted = False, on_mounted
        self._tree, self._readers, self._allowance = tree, Readers(), Allowance()
        self._files: dict[Path, GrowingFile] = {}
        self._open: dict[int, GrowingFile] = {}
        self._handles = count(1)
        self._started_ns = round(clock.now() * 1e9)

    def init(self, path: str) -> None:
        self.was_mounted = True
        self._on_mounted()

    def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
        where = PurePosixPath(path)
        place = self._tree.place(where)
        if where == ROOT / MOUNT_MARKER:
            return _attributes(path, stat.S_IFREG | 0o400, 0, self._started_ns)
        if place is None and (where == ROOT or self._tree.leading_to_watches(where)):
            return _attributes(path, stat.S_IFDIR | 0o500, 0, self._started_ns)
        if place and place.is_folder:
            changed = place.path.stat().st_mtime_ns if place.path.exists() else self._started_ns
            return _attributes(path, stat.S_IFDIR | 0o500, 0, changed)
        file = self._session(path)
        return _attributes(path, stat.S_IFREG | 0o400, file.size, file.mtime_ns)

    def readdir(self, path: str, handle: int) -> list[tuple[str, dict[str, int], int]]:
        where = PurePosixPath(path)
        place = self._tree.place(where)
        names = place.names() if place else self._tree.leading_to_watches(where)
        paths = {".": where, "..": where.parent} | {name: where / name for name in names}
        if where == ROOT:
            paths[MOUNT_MARKER] = ROOT / MOUNT_MARKER
        # The C library passes over an entry without an inode number.
        return [(name, {"st_ino": _inode(str(each))}, 0) for name, each in paths.items()]

    def open(self, path: str, flags: int) -> int:
        if PurePosixPath(path) == ROOT / MOUNT_MARKER:
            return 0
        file, handle = self._session(path), next(self._handles)
        file.follow()
        self._open[handle] = file
        return handle

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        try:
            return self._readers.read(handle, self._open[handle], offset, size) if handle else b""
        except (OSError, RolloutdError):
            raise _error(errno.EIO) from None

    def release(self, path: str, handle: int) -> None:
        self._open.pop(handle, None)
        self._readers.close(handle)

    def _session(self, path: str) -> GrowingFile:
        place = self._tree.place(PurePosixPath(path))
        if place is None or not place.may_be_session:
            raise _error(errno.ENOENT)
        file = self._files.get(place.path) or GrowingFile(place.path, self._allowance)
        try:
            file.refresh()
        except NotFoundError:
            self._files.pop(place.path, None)
            raise _error(errno.ENOENT) from None
        return self._files.setdefault(place.path, file)


def _inode(path: str) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(path)) >> (64 - _INODE_BITS)


def _attributes(path: str, mode: int, size: int, mtime_ns: int) -> dict[str, int]:
    owner = {"st_uid": os.geteuid(), "st_gid": os.getegid()}
    times = dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), mtime_ns)
    sizes = {"st_size": size, "st_blocks": -(-size // 512), "st_blksize": _READ_SIZE}
    return {"st_mode": mode, "st_ino": _inode(path), "st_nlink": 1} | owner | times | sizes
