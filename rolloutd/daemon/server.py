"""Serves the socket from a thread of its own. It never waits for a client, and never for the worker."""

import selectors
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from rolloutd.daemon.log import log_failure
from rolloutd.daemon.protocol import LONGEST_REQUEST, Commands, answer, refusal

_MOST_CLIENTS = 64
_PATIENCE = 30  # seconds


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
        self._listen()

    def _listen(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)

    def move_to(self, listener: socket.socket) -> None:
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
