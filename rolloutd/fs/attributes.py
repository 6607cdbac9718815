"""Reads and writes the extended attributes of an open file. Python has calls for them on Linux alone.

The functions of macOS take a position and options as well, which are always zero here.
"""

import os
import sys

from rolloutd.fs.renames import c_library
from rolloutd.system import macos

_LARGEST = 64 << 10  # Linux allows no larger attribute, and no longer list of names.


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
