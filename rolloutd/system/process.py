"""How this process uses memory and the machine."""

import os
import sys
from contextlib import suppress


def reuse_large_buffers() -> None:
    """Have the allocator recycle buffers of several megabytes, which spares their page faults.

    glibc maps each large block afresh until it has once freed a larger one. These pages are never touched.
    """
    bytes(24 << 20)


def release_memory() -> None:
    """Hand freed memory back to the system. Only glibc needs telling."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def lower_priority() -> None:
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, max(10, os.getpriority(os.PRIO_PROCESS, 0)))


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
