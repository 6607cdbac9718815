"""Makes the system calls that Python has no portable function for.

They rename with a flag, handle extended attributes, and free blocks in the middle of a file. On macOS the
functions for attributes also take a position and options, which are always zero here.
"""

import errno
import fcntl
import os
import struct
import sys
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from rolloutd.errors import RefusedError
from rolloutd.platform import macos

NOT_SUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
_AT_CWD = -100
# These are the system call's numbers by machine and word size. They serve a C library that lacks the wrapper,
# such as musl before 1.2.6.
_RENAMEAT2 = {
    ("x86_64", 64): 316,
    ("x86_64", 32): 353,
    ("i686", 32): 353,
    ("aarch64", 64): 276,
    ("aarch64", 32): 382,
    ("armv6l", 32): 382,
    ("armv7l", 32): 382,
    ("armv8l", 32): 382,
    ("riscv64", 64): 276,
    ("loongarch64", 64): 276,
    ("ppc64le", 64): 357,
    ("s390x", 64): 347,
}
_LARGEST = 64 << 10  # Linux allows no larger attribute, and no longer list of names.
_F_PUNCHHOLE = 99
_PUNCH_HOLE_KEEP_SIZE = 3


class Flag(Enum):
    """A flag for renaming. Each value holds its number on Linux and its number on macOS."""

    NO_REPLACE = (1, 4)
    EXCHANGE = (2, 2)


@cache
def c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def rename_with(old: Path, new: Path, flag: Flag) -> bool:
    """Rename with this flag and return True, or return False if the kernel or the filesystem lacks it."""
    import ctypes

    libc, (on_linux, on_macos) = c_library(), flag.value
    if sys.platform == "darwin":
        failed = libc.renamex_np(bytes(old), bytes(new), on_macos)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_CWD, bytes(old), _AT_CWD, bytes(new), on_linux)
    elif number := _RENAMEAT2.get((os.uname().machine, 8 * ctypes.sizeof(ctypes.c_long))):
        call, here, flags = map(ctypes.c_long, (number, _AT_CWD, on_linux))
        failed = libc.syscall(call, here, bytes(old), here, bytes(new), flags)
    elif flag == Flag.EXCHANGE:
        raise RefusedError(
            f"{new}: this system's C library has no renameat2, so the file cannot be replaced safely. "
            'Upgrade it (musl has it from 1.2.6), or set mode = "archive".'
        )
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in NOT_SUPPORTED:
        raise OSError(code, os.strerror(code), str(new))
    return not failed


def attribute_names(fd: int) -> list[str]:
    if sys.platform == "linux" and not macos.IS_MACOS:
        return os.listxattr(fd)
    import ctypes

    names = ctypes.create_string_buffer(_LARGEST)
    length = _checked(c_library().flistxattr(fd, names, ctypes.c_size_t(_LARGEST), 0))
    return [os.fsdecode(each) for each in names.raw[:length].split(b"\0") if each]


def get_attribute(fd: int, name: str) -> bytes:
    if sys.platform == "linux" and not macos.IS_MACOS:
        return os.getxattr(fd, name)
    import ctypes

    value = ctypes.create_string_buffer(_LARGEST)
    length = _checked(c_library().fgetxattr(fd, os.fsencode(name), value, ctypes.c_size_t(_LARGEST), 0, 0))
    return value.raw[:length]


def set_attribute(fd: int, name: str, value: bytes) -> None:
    if sys.platform == "linux" and not macos.IS_MACOS:
        os.setxattr(fd, name, value)
        return
    import ctypes

    _checked(c_library().fsetxattr(fd, os.fsencode(name), value, ctypes.c_size_t(len(value)), 0, 0))


def _checked(result: int) -> int:
    import ctypes

    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def punch_hole(fd: int, start: int, length: int, path: Path) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, _F_PUNCHHOLE, struct.pack("IIqq", 0, 0, start, length))
        return
    import ctypes

    libc = c_library()
    fallocate = getattr(libc, "fallocate64", None) or libc.fallocate  # musl's offsets always have 64 bits
    if fallocate(fd, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
