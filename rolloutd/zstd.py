"""Imports zstd from the standard library on Python 3.14 and later, and from its backport before that."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["reraise_if_out_of_memory", "zstd"]


def reraise_if_out_of_memory(error: Exception) -> None:
    """Raise MemoryError if this zstd error reports a failed allocation.

    zstd raises the same kind of error for bad data, and a lack of memory must not be taken for damage.
    """
    if "Allocation error" in str(error):
        raise MemoryError from None
