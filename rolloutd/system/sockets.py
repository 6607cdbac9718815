"""Where the daemon's socket is, and the limits of its address."""

import os
import sys
import warnings
from contextlib import suppress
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


def default_socket() -> Path:
    import platformdirs

    with warnings.catch_warnings(action="ignore"):  # it has a sound fallback for a missing XDG_RUNTIME_DIR
        return platformdirs.user_runtime_path("rolloutd") / "rolloutd.sock"


def _signpost() -> Path:
    """It depends on HOME alone, since a service and a shell may differ in every other variable."""
    return Path.home() / ".local/state/rolloutd/socket"


def leave_signpost(socket: Path) -> None:
    with suppress(OSError):
        _signpost().parent.mkdir(0o700, parents=True, exist_ok=True)
        _signpost().unlink(missing_ok=True)
        _signpost().symlink_to(socket)


def usual_socket() -> Path:
    """Where a daemon that was given no --socket listens."""
    return (
        _signpost().readlink()
        if os.path.islink(_signpost()) and os.path.exists(_signpost())
        else default_socket()
    )
