"""Asks the daemon over its socket."""

import json
import os
import socket
from pathlib import Path
from typing import Any

from rolloutd.errors import ConfigError, NoDaemonError, RolloutdError
from rolloutd.system.sockets import socket_address

_TIMEOUT = 10


def ask(path: Path, command: str) -> dict[str, Any]:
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
    try:
        return bool(ask(path, "ping"))
    except (OSError, RolloutdError):
        return False
