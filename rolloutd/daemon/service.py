"""The daemon's life: start, signals, reloading, health, and a clean stop."""

import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rolloutd import __version__, clock
from rolloutd.config import Config, load_config
from rolloutd.daemon.checking import Checker
from rolloutd.daemon.endpoint import AlreadyRunningError, Endpoint
from rolloutd.daemon.folder import RESCAN_EVERY, Folder
from rolloutd.daemon.indexing import Indexer
from rolloutd.daemon.log import log, log_failure
from rolloutd.daemon.protocol import Commands
from rolloutd.daemon.server import Server
from rolloutd.daemon.status import folder_status
from rolloutd.daemon.worker import Worker
from rolloutd.errors import ConfigError, RolloutdError
from rolloutd.fs.descriptors import shared_scans
from rolloutd.system import sockets
from rolloutd.system.client import answers
from rolloutd.system.data import leave_signpost
from rolloutd.system.notify import notify, watchdog_interval
from rolloutd.system.process import lower_priority

_STALLED_AFTER = 60
_EXIT_PATIENCE = 2.5
_CHECK_SOCKET_EVERY = 0.9  # seconds: at every poll


class _Interrupt(BaseException):
    """Breaks off the step under way, past the handlers that keep one bad file from stopping the rest."""


class Daemon:
    def __init__(self, config_path: Path | None) -> None:
        self._config_path = config_path
        self._config = load_config(config_path)
        self._next_config: Config | None = self._config
        self._config_error = ""
        self._worker = Worker(self._beat)
        self._indexer = Indexer()
        self._checker = Checker(self._worker.heartbeat)
        self._stopping = self._hung_up = False
        self._mend_socket: Callable[[], None] = lambda: None
        self._next_socket_check = 0.0
        self._next_look_at_agents = clock.monotonic() + RESCAN_EVERY
        self._displaced_by: AlreadyRunningError | None = None
        self._started = clock.now()
        self._last_beat = clock.monotonic()
        self._last_fed, self._feed_every = float("-inf"), watchdog_interval()
        self._wake_read, self._wake_write = os.pipe()
        os.set_blocking(self._wake_write, False)

    def run(self, chosen_socket: Path | None) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        lower_priority()
        threading.excepthook = _log_thread_failure
        with closing(Endpoint(chosen_socket or sockets.default_socket())) as endpoint, shared_scans():
            if chosen_socket is None and answers(other := sockets.usual_socket()):
                raise AlreadyRunningError(other)
            commands: Commands = {
                "status": self._status,
                "reload": self._reload,
                "changes": self._changes,
                "ping": dict,
            }
            server = Server(endpoint.claim(), commands)
            self._indexer.use(self._config_path, endpoint.path)
            if chosen_socket is None:
                leave_signpost("socket", endpoint.path)
            log.info("started", version=__version__, pid=os.getpid(), socket=endpoint.path)
            self._apply_config()
            server.start()
            notify("READY=1")
            self._mend_socket = partial(_mend_socket, endpoint, server)
            try:
                self._work()
            finally:
                notify("STOPPING=1")
                self._indexer.stop()
                self._checker.save()
                self._worker.finish_rotations(_EXIT_PATIENCE)
        log.info("stopped")

    def _work(self) -> None:
        while not self._stopping:
            self._follow_agents()
            self._apply_config()
            with suppress(_Interrupt):
                wait = min(
                    self._worker.step(), self._indexer.step(self._worker.folders), self._feed_every or 60
                )
                wait = wait and min(wait, self._checker.step(self._worker.folders))
                if wait and select.select([self._wake_read], [], [], wait)[0]:
                    os.read(self._wake_read, 4096)
        if self._displaced_by:
            raise self._displaced_by

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._hung_up = True
        else:
            self._stopping = True
        self._wake()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._wake_write, b".")

    def _beat(self) -> None:
        self._last_beat = now = clock.monotonic()
        if self._feed_every and now - self._last_fed >= self._feed_every:
            self._last_fed = now
            notify("WATCHDOG=1")
        if now >= self._next_socket_check:
            self._check_socket(now)
        if self._hung_up:
            self._hung_up = False
            with suppress(ConfigError):
                self._reload()
        if self._stopping or self._next_config:
            raise _Interrupt

    def _check_socket(self, now: float) -> None:
        self._next_socket_check = now + _CHECK_SOCKET_EVERY
        try:
            self._mend_socket()
        except AlreadyRunningError as error:
            self._displaced_by, self._stopping = error, True
        except (OSError, RolloutdError) as error:
            self._next_socket_check = now + 60
            log_failure("the socket has gone", error)

    def _reload(self) -> dict[str, Any]:
        try:
            config = load_config(self._config_path)
        except ConfigError as error:
            self._config_error = f"The last reload failed, so the old configuration is in use: {error}"
            log.error("reload failed", error=str(error))
            raise
        self._config_error, self._next_config = "", config
        self._wake()
        return {"config": config.path if config.exists else None, "watches": len(config.watches)}

    def _follow_agents(self) -> None:
        """Now and then, look whether an agent's own settings have moved its sessions to another folder."""
        if clock.monotonic() >= self._next_look_at_agents:
            self._next_look_at_agents = clock.monotonic() + RESCAN_EVERY
            with suppress(ConfigError):
                now = self._config.with_folders_as_now()
                if now.watches != self._config.watches and self._next_config is None:
                    self._next_config = now

    def _apply_config(self) -> None:
        config, self._next_config = self._next_config, None
        if config is None:
            return
        old = {folder.watch: folder for folder in self._worker.folders}
        self._config = config
        self._worker.folders = [
            old.pop(watch) if watch in old else Folder(watch, self._wake) for watch in config.watches
        ]
        for folder in old.values():
            self._worker.steps.abandon(folder)
            folder.events.close()
        for folder in self._worker.folders:
            folder.next_scan = 0
            folder.events.rearm()
            watch = folder.watch
            log.info(
                "watching",
                folder=watch.path,
                profile=watch.profile.name,
                mode=watch.mode,
                by=folder.events.method,
            )

    def _changes(self) -> dict[str, Any]:
        return self._indexer.changes(self._worker.folders)

    def _status(self) -> dict[str, Any]:
        folders = [folder_status(folder) for folder in self._worker.folders]
        silent = clock.monotonic() - self._last_beat
        problems = [f"Work on {each['path']} is failing." for each in folders if each["failing"]]
        if silent > _STALLED_AFTER:
            problems.append(
                f"The worker has made no progress for {silent:.0f} s. Check the disk, then restart it."
            )
        if (waited := self._worker.longest_wait()) > _STALLED_AFTER:
            problems.append(
                f"Work that is due has waited for {waited:.0f} s. That passes after a large backlog; "
                "if it lasts, the disk is too slow for this many logs."
            )
        if all(each["watching"] == "missing" for each in folders):
            problems.append(
                "None of the watched folders exists, so there is nothing to do. Check the configuration."
            )
        check = self._checker.status()
        problems += (each["error"] for each in check["damaged"])
        problems += filter(None, [self._config_error])
        return {
            "version": __version__,
            "pid": os.getpid(),
            "started": self._started,
            "config": self._config.path if self._config.exists else None,
            "healthy": not problems,
            "problems": problems,
            "activity": self._worker.steps.activity,
            "folders": folders,
            "check": check,
        }


def _mend_socket(endpoint: Endpoint, server: Server) -> None:
    if not endpoint.is_intact:
        server.move_to(endpoint.claim())
        log.warning("socket made again", socket=endpoint.path)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """The next poll notices a thread of file events that has died, and starts another or polls."""
    log.warning("a thread has stopped", cause=failure.exc_type.__name__)
