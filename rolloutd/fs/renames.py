"""Renaming with a flag, for which Python has no call."""

import errno
import os
import sys
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from rolloutd.errors import RefusedError

NOT_SUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
_AT_CWD = -100
# For a C library without the wrapper, such as musl before 1.2.6. By machine and bits.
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


class Flag(Enum):
    """As Linux and macOS number them."""

    NO_REPLACE = (1, 4)
    EXCHANGE = (2, 2)


@cache
def c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def rename_with(old: Path, new: Path, flag: Flag) -> bool:
    """False where the kernel or the filesystem lacks the flag."""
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
