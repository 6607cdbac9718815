"""Which files other processes have open, by device and inode. For where there are no leases.

Paths would not do: one file has many paths, by case, Unicode form and mount.
"""

import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from rolloutd import clock

_SHARED_FOR = 1.0  # seconds, against a grace period of ten

# From xnu's sys/proc_info.h and sys/fcntl.h.
_LIST_DESCRIPTORS = _VNODE_INFO = _VNODE = 1
_FWRITE = 2
_DESCRIPTOR = struct.Struct("=iI")  # proc_fdinfo: the number and the type
_VNODE_FDINFO = struct.Struct("=I20xI4xQ136x")  # fi_openflags, vst_dev and vst_ino


class Opened(NamedTuple):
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
    """Lets a batch of files share a scan, which costs the same for one file as for all."""
    global _sharing, _last
    before, _sharing = _sharing, True
    try:
        yield
    finally:
        _sharing, _last = before, _last if before else None


def is_open(status: os.stat_result, *, readers_too: bool) -> bool:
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
    """Each call returns 0 where it is refused, which skips just that process or descriptor."""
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
