"""Where the daemon's socket is, and the limits of its address."""

import os
import sys
import warnings
from pathlib import Path

from rolloutd.errors import UsageError
from rolloutd.system.data import read_signpost

_LONGEST_ADDRESS = 103 if sys.platform == "darwin" else 107


def socket_address(path: Path) -> bytes:
    address = os.fsencode(path)
    if len(address) > _LONGEST_ADDRESS:
        raise UsageError(
            f"{path}: a socket's path can have {_LONGEST_ADDRESS} bytes, and this has {len(address)}. "
            "Choose a shorter one with --socket or ROLLOUTD_SOCKET."
        )
    return address


def default_socket() -> Path:
    import platformdirs

    with warnings.catch_warnings(action="ignore"):  # it has a sound fallback for a missing XDG_RUNTIME_DIR
        return platformdirs.user_runtime_path("rolloutd") / "rolloutd.sock"


def usual_socket() -> Path:
    """Where a daemon that was given no --socket listens."""
    chosen = read_signpost("socket")
    return chosen if chosen and os.path.exists(chosen) else default_socket()
