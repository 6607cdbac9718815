"""Finds the files that processes have open, and those that are mounted on their own as by `docker -v`.

Open files are matched by device and inode, since one file has many paths, by case, Unicode form and mount.

A mount of a single file stays with the file when its name moves, and no lease sees it. Linux shows every
process's mounts to any user, each with its device and the file's current path on that device.
"""

import os
import re
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from rolloutd import clock
from rolloutd.platform.disk import File

_SHARED_FOR = 1.0  # seconds, against a grace period of ten

# From xnu's sys/proc_info.h and sys/fcntl.h.
_LIST_DESCRIPTORS = _VNODE_INFO = _VNODE = 1
_FWRITE = 2
_DESCRIPTOR = struct.Struct("=iI")  # proc_fdinfo: the number and the type
_VNODE_FDINFO = struct.Struct("=I20xI4xQ136x")  # fi_openflags, vst_dev and vst_ino
_FRESH_FOR = 1.0  # seconds; less than any grace period, so the last look always comes after the exchange


class Opened(NamedTuple):
    """One open descriptor: its process, its file's device and inode, and whether it is open for writing."""

    process: int
    file: tuple[int, int]
    writes: bool


class _Scan(NamedTuple):
    when: float
    written: set[tuple[int, int]]
    used_by_others: set[tuple[int, int]]


_sharing = False
_last: _Scan | None = None


@contextmanager
def shared_scans() -> Iterator[None]:
    """Let the calls to `is_open` in this block share a scan, which costs the same for one file as for all."""
    global _sharing, _last
    before, _sharing = _sharing, True
    try:
        yield
    finally:
        _sharing, _last = before, _last if before else None


def is_open(status: os.stat_result, *, readers_too: bool) -> bool:
    """Return whether a scan of descriptors finds this file open for writing.

    With `readers_too`, it also counts if another process has it open for reading.
    """
    global _last
    scan = _last
    if scan is None or clock.monotonic() - scan.when > _SHARED_FOR:
        found = list(_on_macos(_libproc()) if sys.platform == "darwin" else _on_linux())
        others = {each.file for each in found if each.process != os.getpid()}
        scan = _Scan(clock.monotonic(), {each.file for each in found if each.writes}, others)
        _last = scan if _sharing else None
    file = _identity(status.st_dev, status.st_ino)
    return file in scan.written or (readers_too and file in scan.used_by_others)


def _identity(device: int, inode: int) -> tuple[int, int]:
    return device & 0xFFFFFFFF, inode  # macOS gives a device as signed in one place and unsigned in another


def _on_linux() -> Iterator[Opened]:
    for process in filter(str.isdigit, os.listdir("/proc")):
        numbers = []
        with suppress(OSError):
            numbers = os.listdir(f"/proc/{process}/fd")
        for number in numbers:
            with suppress(OSError):  # one that is refused must not hide the rest
                link = f"/proc/{process}/fd/{number}"
                status, writes = os.stat(link), bool(os.lstat(link).st_mode & stat.S_IWUSR)
                yield Opened(int(process), _identity(status.st_dev, status.st_ino), writes)


def _libproc() -> Any:
    import ctypes  # slow to import, and Linux does not need it

    return ctypes.CDLL("/usr/lib/libproc.dylib")


def _on_macos(libproc: Any) -> Iterator[Opened]:
    """Yield every open file that libproc shows.

    Each call to libproc returns 0 if it is refused, which skips just that process or descriptor.
    """
    import ctypes

    processes = (ctypes.c_int * (libproc.proc_listallpids(None, 0) + 256))()
    count = libproc.proc_listallpids(processes, ctypes.sizeof(processes))
    if count <= 0:
        raise OSError("The list of processes cannot be read, so nobody can tell who is writing")
    info, no_argument = ctypes.create_string_buffer(_VNODE_FDINFO.size), ctypes.c_uint64(0)
    for process in processes[:count]:
        room = libproc.proc_pidinfo(process, _LIST_DESCRIPTORS, no_argument, None, 0)
        table = ctypes.create_string_buffer(max(room, 0) + 256 * _DESCRIPTOR.size)
        size = libproc.proc_pidinfo(process, _LIST_DESCRIPTORS, no_argument, table, len(table))
        for number, kind in _DESCRIPTOR.iter_unpack(table.raw[: max(size, 0)]):
            if kind == _VNODE and libproc.proc_pidfdinfo(process, number, _VNODE_INFO, info, len(info)) > 0:
                flags, device, inode = _VNODE_FDINFO.unpack(info.raw)
                yield Opened(process, _identity(device, inode), bool(flags & _FWRITE))


class _Mount(NamedTuple):
    id: bytes
    device: bytes
    root: bytes
    place: bytes


class _Seen(NamedTuple):
    when: float
    roots: set[tuple[bytes, bytes]]  # device and path
    names: set[bytes]


_seen = _Seen(float("-inf"), set(), set())


def is_mounted(file: File, fresh_for: float = _FRESH_FOR) -> bool:
    """Return whether any process has this file mounted on its own. This is always False outside Linux.

    A look at the mounts is reused for `fresh_for` seconds.
    """
    global _seen
    if sys.platform != "linux":
        return False
    if abs(clock.monotonic() - _seen.when) > fresh_for:
        began, roots = clock.monotonic(), _all_roots()
        _seen = _Seen(began, roots, {os.path.basename(root) for _, root in roots})
    return os.fsencode(file.path.name) in _seen.names and _place_on_device(file) in _seen.roots


def _all_roots() -> set[tuple[bytes, bytes]]:
    roots, views = set(), set()
    for process in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        view: object = process
        with suppress(OSError):  # for other users' processes we cannot tell which share their mounts
            view = os.readlink(f"/proc/{process}/ns/mnt"), os.readlink(f"/proc/{process}/root")
        if view not in views:
            with suppress(OSError):
                roots |= {(each.device, each.root) for each in _mounts_of(process)}
                views.add(view)
    return roots


def _mounts_of(process: str) -> list[_Mount]:
    with open(f"/proc/{process}/mountinfo", "rb") as table:
        rows = [line.split(b" ", 5) for line in table]
    return [_Mount(row[0], row[2], _unescaped(row[3]), _unescaped(row[4])) for row in rows]


def _unescaped(path: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path)


def _place_on_device(file: File) -> tuple[bytes, bytes] | None:
    """Return the file's device and its path on that device, as mount tables show them, or None.

    They come from our own mount of it, since on btrfs and overlays `st_dev` is not the device that mounts
    show.
    """
    with open(f"/proc/self/fdinfo/{file.fd}", "rb") as info:
        number = re.search(rb"mnt_id:\s*(\d+)", info.read())
    path = os.readlink(b"/proc/self/fd/%d" % file.fd)
    for mount in _mounts_of("self"):
        if number and mount.id == number[1]:
            return mount.device, os.path.normpath(
                os.path.join(mount.root, os.path.relpath(path, mount.place))
            )
    return None
