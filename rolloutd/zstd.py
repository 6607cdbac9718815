"""Python has zstd from 3.14 on, and the same module as a package before that."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["reraise_if_out_of_memory", "zstd"]


def reraise_if_out_of_memory(error: Exception) -> None:
    """zstd has one kind of error for bad data and for a failed allocation. The second is no damage."""
    if "Allocation error" in str(error):
        raise MemoryError from None
