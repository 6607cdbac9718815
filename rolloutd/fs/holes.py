"""Frees blocks in the middle of a file, for which Python has no call."""

import fcntl
import os
import struct
import sys
from pathlib import Path

from rolloutd.fs.renames import c_library

_F_PUNCHHOLE = 99
_PUNCH_HOLE_KEEP_SIZE = 3


def punch_hole(fd: int, start: int, length: int, path: Path) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, _F_PUNCHHOLE, struct.pack("IIqq", 0, 0, start, length))
        return
    import ctypes

    libc = c_library()
    fallocate = getattr(libc, "fallocate64", None) or libc.fallocate  # musl's offsets always have 64 bits
    if fallocate(fd, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
