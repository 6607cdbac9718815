"""File operations.

Every write, sync, rename, exchange and unlink in rolloutd goes through this module. Callers write them as
`disk.unlink(...)`, so that tests can put a crash or an agent's write at each one.
"""

import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rolloutd.errors import RefusedError
from rolloutd.platform.syscalls import (
    NOT_SUPPORTED,
    Flag,
    attribute_names,
    get_attribute,
    punch_hole,
    rename_with,
    set_attribute,
)

CHUNK = 256 << 10  # small enough to stay in the CPU's cache between reading and using it
_TAG = "user.rolloutd.lean"
_LATEST_NS = (1 << 63) - 1  # some filesystems take dates that JSON readers do not


class NoExchangeError(RefusedError):
    """The filesystem cannot swap two names in one step."""


class Stamp(NamedTuple):
    """A file's inode, size and mtime, which tell that it has changed without reading it."""

    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, max(-_LATEST_NS, min(status.st_mtime_ns, _LATEST_NS)))


class File:
    """An open regular file. Its errors carry its path."""

    def __init__(self, path: Path, fd: int) -> None:
        self.path, self.fd = path, fd

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def stat(self) -> os.stat_result:
        return os.fstat(self.fd)

    def size(self) -> int:
        return self.stat().st_size

    def stamp(self) -> Stamp:
        return Stamp.of(self.stat())

    def is_at(self, path: Path) -> bool:
        """Return whether `path` now names this very file."""
        status = lstat(path)
        return status is not None and os.path.samestat(status, self.stat())

    def read(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self.fd, size, offset)
        except OSError as error:
            raise self._named(error) from None

    def heal(self) -> bool:
        """Try to repair the file after a checksum has failed, and return whether to read it again.

        A plain file cannot be repaired, so this is for subclasses to override.
        """
        return False

    def chunks(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield the bytes from `start` to `stop` in chunks, or fewer bytes if the file has shrunk."""
        while start < stop and (chunk := self.read(start, min(CHUNK, stop - start))):
            start += len(chunk)
            yield chunk

    def write(self, offset: int, data: bytes | bytearray) -> None:
        rest = memoryview(data)
        try:
            while rest:
                written = os.pwrite(self.fd, rest, offset)
                rest, offset = rest[written:], offset + written
        except OSError as error:
            raise self._named(error) from None

    def truncate(self, size: int) -> None:
        try:
            os.ftruncate(self.fd, size)
        except OSError as error:
            raise self._named(error) from None

    def punch(self, start: int, stop: int) -> None:
        """Free the whole blocks in that range. They read as zeros afterwards, and the size stays."""
        block = self.stat().st_blksize
        start, stop = -(-start // block) * block, stop // block * block
        if start < stop and (writable := open_file(self.path, write=True)):
            with writable:
                if os.path.samestat(writable.stat(), self.stat()):
                    punch_hole(writable.fd, start, stop - start, self.path)

    def require_holes(self) -> None:
        """Raise RefusedError if the filesystem cannot punch holes. The file must be open for writing.

        It tries beyond the file's end, where there is nothing to free.
        """
        block = self.stat().st_blksize
        try:
            punch_hole(self.fd, (self.size() // block + 1) * block, block, self.path)
        except OSError as error:
            if error.errno in {errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}:
                raise RefusedError(
                    f"{self.path.parent}: this filesystem cannot punch holes, so diverting would free "
                    'nothing. Set held_open = "wait".'
                ) from None

    def sync(self) -> None:
        try:
            _flush(self.fd)
        except OSError as error:
            raise self._named(error) from None

    def forget(self) -> None:
        """Drop the synced pages from the cache. macOS only stops caching, and may still serve old pages."""
        if sys.platform == "darwin":
            fcntl.fcntl(self.fd, fcntl.F_NOCACHE, 1)
        else:
            os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def resemble(self, model: "File") -> None:
        """Take the other file's group, mode, extended attributes and times."""
        status = model.stat()
        mode = stat.S_IMODE(status.st_mode)
        if status.st_gid != self.stat().st_gid:
            try:
                os.fchown(self.fd, -1, status.st_gid)
            except PermissionError:
                mode &= ~stat.S_IRWXG  # another group must not gain access
        with suppress(OSError):
            for name in set(attribute_names(model.fd)) - {_TAG}:
                with suppress(OSError):
                    set_attribute(self.fd, name, get_attribute(model.fd, name))
        os.fchmod(self.fd, mode)
        self.set_mtime(status.st_mtime_ns)

    def tag(self) -> bytes:
        """Return the extended attribute that `set_tag` stored, or b"". It survives a rename and `cp -a`."""
        with suppress(OSError):
            return get_attribute(self.fd, _TAG)
        return b""

    def set_tag(self, tag: bytes) -> None:
        """Store a tag in an extended attribute. It is only a hint, so a failure is ignored."""
        with suppress(OSError):
            set_attribute(self.fd, _TAG, tag)

    def set_mtime(self, mtime_ns: int) -> None:
        os.utime(self.fd, ns=(mtime_ns, mtime_ns))

    def _named(self, error: OSError) -> OSError:
        return OSError(error.errno, error.strerror, str(self.path))


def _flush(fd: int) -> None:
    if sys.platform == "darwin":
        # A plain fsync stops at the drive's cache there. Network volumes refuse the full one.
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in {*NOT_SUPPORTED, errno.ENOTTY}:
                raise
    os.fsync(fd)


def lstat(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp(path: Path | str) -> Stamp | None:
    status = lstat(path)
    return None if status is None else Stamp.of(status)


def allocated(status: os.stat_result | None) -> int:
    """Return the bytes that a file takes on the disk, or 0 if there is no file."""
    return status.st_blocks * 512 if status else 0


def why_not_regular(status: os.stat_result) -> str | None:
    if stat.S_ISLNK(status.st_mode):
        return "it is a symbolic link; name the file that it points to"
    return None if stat.S_ISREG(status.st_mode) else "it is not a regular file"


def why_not_ours(status: os.stat_result) -> str | None:
    """Return why rolloutd may not alter this file, or None if it may.

    It alters only the user's own regular files with one link.
    """
    if reason := why_not_regular(status):
        return reason
    if status.st_uid != os.geteuid():
        return "it belongs to another user; run rolloutd as that user"
    if status.st_nlink > 1:
        return "it has other hard links, so replacing it would free nothing; remove those first"
    return None


def open_file(path: Path, *, write: bool = False) -> File | None:
    """Open a regular file, or return None if nothing is there. Raise RefusedError for any other kind.

    It never follows a link or waits on a FIFO.
    """
    status = lstat(path)
    if status is None:
        return None
    reason = why_not_regular(status)
    if reason is None:
        try:
            fd = os.open(path, (os.O_RDWR if write else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        reason = why_not_regular(os.fstat(fd))
        if reason is None:
            return File(path, fd)
        os.close(fd)
    raise RefusedError(f"{path}: {reason}.")


def create(path: Path) -> File:
    """Create and open a new file that only the user can read. Raise FileExistsError if the name is taken."""
    return File(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, 0o600))


def unlink(path: Path) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def rename(old: Path, new: Path) -> None:
    os.rename(old, new)


def rename_new(old: Path, new: Path) -> None:
    """Rename, but raise FileExistsError rather than replace a file."""
    if not rename_with(old, new, Flag.NO_REPLACE):
        os.link(old, new)
        os.unlink(old)


def exchange(first: Path, second: Path) -> None:
    """Swap two names in one step."""
    if not rename_with(first, second, Flag.EXCHANGE):
        raise NoExchangeError(
            f"{second}: this filesystem cannot exchange two names atomically, so the file cannot be "
            'replaced safely. Set mode = "archive" for it, or move it to a local disk.'
        )


def sync_folder(folder: Path) -> None:
    with File(folder, os.open(folder, os.O_RDONLY | os.O_DIRECTORY)) as opened:
        opened.sync()


def make_folders(folder: Path) -> None:
    """Create a folder and its missing parents, each private to the user and synced to the disk."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def free_space(folder: Path) -> int:
    status = os.statvfs(nearest_existing(folder))
    return status.f_bavail * status.f_frsize


def nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.exists())


def is_nearly_full(folder: Path) -> bool:
    """Return whether the folder's disk has both under a twentieth and under a gibibyte free."""
    status = os.statvfs(folder)
    return status.f_bavail * status.f_frsize < min(1 << 30, status.f_blocks * status.f_frsize // 20)


def has_settled(status: os.stat_result) -> bool:
    """Return whether a file's last change is so long ago that the next will alter its coarse timestamps."""
    return time.time() - status.st_ctime > (2.0 if status.st_ctime_ns % 10**9 == 0 else 0.05)
