"""Claims the daemon's socket, and serves it from a thread that never waits for a client.

The protocol is one JSON object a line, each way. docs/service.md describes it.
"""

import os
import selectors
import socket
import stat
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolloutd.daemon.log import log_failure
from rolloutd.errors import ConfigError, LockedError, RefusedError
from rolloutd.jsonline import load_object
from rolloutd.platform import disk
from rolloutd.platform.lock import exclusive
from rolloutd.platform.sockets import socket_address
from rolloutd.text import to_json

LONGEST_REQUEST = 16 << 10

Commands = Mapping[str, Callable[[], dict[str, Any]]]
_MOST_CLIENTS = 64
_PATIENCE = 30  # seconds


def refusal(code: str, error: str) -> bytes:
    """Return the line that tells a client that its request failed."""
    return to_json({"ok": False, "code": code, "error": error}).encode() + b"\n"


def answer(line: bytes, commands: Commands) -> bytes:
    """Run the command that a line of request names, and return the line to reply with."""
    command = (load_object(line, exact=False) or {}).get("command")
    if not isinstance(command, str):
        return refusal("bad_request", 'Send one JSON object a line, like {"command": "status"}.')
    if command not in commands:
        return refusal("unknown_command", f"The commands are: {', '.join(commands)}.")
    try:
        return to_json({"ok": True} | commands[command]()).encode() + b"\n"
    except ConfigError as error:
        return refusal("bad_config", f"{error} The daemon keeps its old configuration.")


class AlreadyRunningError(RefusedError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: rolloutd is already running. See `rolloutd status`.")


class Endpoint:
    """The socket's path, with the lock file that keeps a second daemon from using it."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock_path = path, path.with_name(path.name + ".lock")
        self._lock = ExitStack()
        self._ours: dict[Path, int] = {}  # the inode of each file that this daemon has claimed

    @property
    def is_intact(self) -> bool:
        """Return whether the socket and its lock file are still the ones that this daemon claimed.

        Programs that clean temporary folders delete sockets and locks too.
        """
        return self._is_ours(self.path) and self._is_ours(self._lock_path)

    def _is_ours(self, path: Path) -> bool:
        status = disk.lstat(path)
        return status is not None and status.st_ino == self._ours.get(path)

    def claim(self) -> socket.socket:
        """Take the lock, bind the socket, and return the new listener.

        This is called at the start, and again if the socket or its lock file has gone. It raises if another
        daemon has the lock, if others could replace the socket, or if another kind of file is there.
        """
        path, address = self.path, socket_address(self.path)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder = path.parent.stat()
        if folder.st_uid not in (0, os.geteuid()) or (
            folder.st_mode & 0o002 and not folder.st_mode & stat.S_ISVTX
        ):
            raise RefusedError(
                f"{path.parent}: others could replace a socket here. Choose a private folder with --socket."
            )
        if not self._is_ours(self._lock_path):
            self._take_lock()
        if (old := disk.lstat(path)) and not stat.S_ISSOCK(old.st_mode):
            raise RefusedError(
                f"{path}: this is not a socket, so it stays. Choose another path with --socket."
            )
        disk.unlink(path)
        with ExitStack() as unless_it_works:
            listener = unless_it_works.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address)
            self._ours[path] = path.lstat().st_ino
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(128)
            unless_it_works.pop_all()
        return listener

    def _take_lock(self) -> None:
        self._lock.close()
        self._ours.pop(self._lock_path, None)
        try:
            self._lock.enter_context(exclusive(self._lock_path, wait=False))
        except LockedError:
            raise AlreadyRunningError(self.path) from None
        self._ours[self._lock_path] = self._lock_path.lstat().st_ino

    def close(self) -> None:
        if self.is_intact:
            disk.unlink(self.path)
        self._lock.close()


@dataclass
class _Client:
    since: float
    received: bytes = b""
    unsent: bytes = b""
    finished: bool = False


class Server(threading.Thread):
    """The thread that answers requests on the socket, for many clients at once."""

    def __init__(self, listener: socket.socket, commands: Commands) -> None:
        super().__init__(name="socket", daemon=True)
        self._listener, self._commands = listener, commands
        self._clients: dict[socket.socket, _Client] = {}
        self._selector = selectors.DefaultSelector()
        self._listen()

    def _listen(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)

    def move_to(self, listener: socket.socket) -> None:
        """Accept connections from this listener from now on, and close the old one."""
        old, self._listener = self._listener, listener
        self._listen()
        self._selector.unregister(old)
        old.close()

    def run(self) -> None:
        while True:
            for key, _ in self._selector.select(1 if self._clients else None):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.data in self._clients:
                    self._serve(key.data, self._clients[key.data])
            for connection, client in list(self._clients.items()):
                if time.monotonic() - client.since > _PATIENCE:
                    self._drop(connection)

    def _accept(self) -> None:
        if len(self._clients) >= _MOST_CLIENTS:
            self._drop(min(self._clients, key=lambda each: self._clients[each].since))
        try:
            connection, _ = self._listener.accept()
        except OSError:
            time.sleep(0.05)  # The process is most likely out of descriptors.
            return
        connection.setblocking(False)
        self._clients[connection] = _Client(time.monotonic())
        self._selector.register(connection, selectors.EVENT_READ, connection)

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        del self._clients[connection]
        connection.close()

    def _serve(self, connection: socket.socket, client: _Client) -> None:
        """Read from or write to one client, without blocking.

        At most one request is answered in each turn, and none while the last reply is not fully sent.
        """
        try:
            with suppress(BlockingIOError):
                if not (client.unsent or client.finished or b"\n" in client.received):
                    data = connection.recv(4096)
                    client.received += data if data or not client.received else b"\n"
                    client.finished = not data
                if not client.unsent:
                    self._take_request(client)
                if client.unsent:
                    client.unsent = client.unsent[connection.send(client.unsent) :]
        except OSError:
            self._drop(connection)
            return
        busy = client.unsent or b"\n" in client.received
        if client.finished and not busy:
            self._drop(connection)
        else:
            self._selector.modify(
                connection, selectors.EVENT_WRITE if busy else selectors.EVENT_READ, connection
            )

    def _take_request(self, client: _Client) -> None:
        line, newline, rest = client.received.partition(b"\n")
        if len(line) > LONGEST_REQUEST:
            client.unsent = refusal("too_long", f"A request can have {LONGEST_REQUEST} bytes.")
            client.received, client.finished = b"", True
        elif newline:
            client.received, client.since = rest, time.monotonic()
            try:
                client.unsent = answer(line, self._commands)
            except Exception as error:
                client.unsent = refusal("internal", log_failure("request failed", error))
