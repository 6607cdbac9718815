"""Serves the socket from a thread of its own. It never waits for a client, and never for the worker."""

import os
import selectors
import socket
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rolloutd.daemon.log import log_failure
from rolloutd.daemon.protocol import LONGEST_REQUEST, Commands, answer, refusal
from rolloutd.errors import LockedError, RefusedError
from rolloutd.fs import disk
from rolloutd.fs.lock import exclusive
from rolloutd.system.sockets import socket_address

_MOST_CLIENTS = 64
_PATIENCE = 30  # seconds


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """Holding a lock beside the socket is what makes this the only daemon, and any old socket stale."""
    address = socket_address(path)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder = path.parent.stat()
    if folder.st_uid not in (0, os.geteuid()) or (
        folder.st_mode & 0o002 and not folder.st_mode & stat.S_ISVTX
    ):
        raise RefusedError(
            f"{path.parent}: others could replace a socket here. Choose a private folder with --socket."
        )
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(path.with_name(path.name + ".lock"), wait=False))
        except LockedError:
            raise RefusedError(f"{path}: rolloutd is already running. See `rolloutd status`.") from None
        if (old := disk.lstat(path)) and not stat.S_ISSOCK(old.st_mode):
            raise RefusedError(
                f"{path}: this is not a socket, so it stays. Choose another path with --socket."
            )
        disk.unlink(path)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        stack.callback(disk.unlink, path)
        path.chmod(0o600)  # nobody can connect before `listen`
        listener.listen(128)
        yield listener


@dataclass
class _Client:
    since: float
    received: bytes = b""
    unsent: bytes = b""
    finished: bool = False


class Server(threading.Thread):
    def __init__(self, listener: socket.socket, commands: Commands) -> None:
        super().__init__(name="socket", daemon=True)
        self._listener, self._commands = listener, commands
        self._clients: dict[socket.socket, _Client] = {}
        self._selector = selectors.DefaultSelector()

    def run(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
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
            time.sleep(0.05)  # out of descriptors, most likely
            return
        connection.setblocking(False)
        self._clients[connection] = _Client(time.monotonic())
        self._selector.register(connection, selectors.EVENT_READ, connection)

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        del self._clients[connection]
        connection.close()

    def _serve(self, connection: socket.socket, client: _Client) -> None:
        """One request at a turn, and none while its last reply is unread."""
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
