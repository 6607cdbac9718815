"""The limits of a Unix socket's address."""

import os
import sys
from pathlib import Path

from rolloutd.errors import UsageError

_LONGEST_ADDRESS = 103 if sys.platform == "darwin" else 107


def socket_address(path: Path) -> bytes:
    address = os.fsencode(path)
    if len(address) > _LONGEST_ADDRESS:
        raise UsageError(
            f"{path}: a socket's path can have {_LONGEST_ADDRESS} bytes, and this has {len(address)}. "
            "Choose a shorter one with --socket or ROLLOUTD_SOCKET."
        )
    return address
