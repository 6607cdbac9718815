"""Finds the daemon's socket and asks it questions, and tells systemd that the daemon is alive."""

import json
import os
import socket
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolloutd.errors import ConfigError, NoDaemonError, RolloutdError, UsageError
from rolloutd.platform.folders import read_signpost

_LONGEST_ADDRESS = 103 if sys.platform == "darwin" else 107
_TIMEOUT = 10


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
    """Return the socket on which a daemon listens if it was given no --socket."""
    chosen = read_signpost("socket")
    return chosen if chosen and os.path.exists(chosen) else default_socket()


def ask(path: Path, command: str) -> dict[str, Any]:
    """Send a command to the daemon on this socket, and return its reply.

    Raise if it fails or is not there.
    """
    address = socket_address(path)
    try:
        if os.stat(path).st_uid != os.geteuid():
            raise RolloutdError(f"{path}: this socket belongs to another user. Choose another with --socket.")
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT)
            connection.connect(address)
            connection.sendall(json.dumps({"command": command}).encode() + b"\n")
            with connection.makefile("rb") as replies:
                reply: dict[str, Any] = json.loads(replies.readline())
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NoDaemonError(
            f"The daemon is not running (nothing listens on {path}). "
            "Start it with `rolloutd service install`, "
            "or in a terminal with `rolloutd run`."
        ) from None
    except (TimeoutError, ConnectionError, ValueError):
        raise RolloutdError(
            f"{path}: the daemon does not answer. Restart it, and run `rolloutd doctor`."
        ) from None
    if not reply.get("ok"):
        raise (ConfigError if reply.get("code") == "bad_config" else RolloutdError)(reply.get("error"))
    return reply


def status_of(path: Path) -> dict[str, Any] | None:
    """Return the daemon's status, or None if it gives none."""
    try:
        return ask(path, "status")
    except (OSError, RolloutdError):
        return None


def answers(path: Path) -> bool:
    """Return whether a daemon answers a ping on this socket."""
    try:
        return bool(ask(path, "ping"))
    except (OSError, RolloutdError):
        return False


def notify(message: str) -> None:
    """Send a status message to systemd, if it has given this process a socket for that."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_interval() -> float | None:
    """Return how many seconds to leave between messages to systemd's watchdog, or None if it has none.

    That is a quarter of its timeout, which leaves a wide margin.
    """
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 4e6 if microseconds.isdigit() else None
