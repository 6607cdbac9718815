"""Runs the daemon from its start to a clean stop, and handles signals, reloading and health.

The reply to `status` is also built here, from memory except for the size of offloaded images. Its fields are
a contract: new ones may be added, but none is changed or removed.
"""

import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rolloutd import __version__, clock, stores
from rolloutd.actions.executor import still_in_use
from rolloutd.config import Config, load_config
from rolloutd.daemon.checking import Checker
from rolloutd.daemon.errands import Packer, Syncer
from rolloutd.daemon.folder import RESCAN_EVERY, Folder, Tracked
from rolloutd.daemon.indexing import Indexer
from rolloutd.daemon.log import log, log_failure
from rolloutd.daemon.server import AlreadyRunningError, Commands, Endpoint, Server
from rolloutd.daemon.worker import Worker
from rolloutd.errors import ConfigError, RolloutdError
from rolloutd.platform import sockets
from rolloutd.platform.descriptors import shared_scans
from rolloutd.platform.folders import leave_signpost
from rolloutd.platform.process import lower_priority
from rolloutd.platform.sockets import answers, notify, watchdog_interval
from rolloutd.policy.facts import Condition
from rolloutd.stores import shared_size
from rolloutd.units import format_size
from rolloutd.watch import Mode

_LISTED = 20
_LONGEST_LOCK = 60
_LOCKED_OUT = (
    "Another rolloutd command has held the folder's lock for over a minute. Let it finish, or end it."
)
_LONG_WAIT = 0.5  # Before sleeping for so many seconds, the daemon frees the memory of packs' frames.
_STALLED_AFTER = 60
_EXIT_PATIENCE = 2.5
_CHECK_SOCKET_EVERY = 0.9  # seconds, so that the socket is checked at every poll


def folder_status(folder: Folder) -> dict[str, Any]:
    """Return one watched folder's part of the `status` reply, without reading any log."""
    watch = folder.watch
    sessions = folder.sessions.copy()  # Copy it in one step, since the worker may be changing it.
    tracked, top = list(sessions.values()), str(watch.path)
    on_disk = sum(each.facts.disk_bytes for each in tracked)
    archiving = watch.mode != Mode.OBSERVE
    lagging = [each for each in tracked if archiving and each.lagging_since and not each.facts.problem]
    skipped = [
        {"path": each.facts.path, "reason": reason} for each in tracked if (reason := _why_skipped(each))
    ]
    diverted = {str(each.facts.path) for each in tracked if each.facts.diverted}
    locked_for = clock.monotonic() - (folder.locked_since or clock.monotonic())
    obstacle = folder.scan_error or (_LOCKED_OUT if locked_for > _LONGEST_LOCK else "")
    limit = watch.limits.max_dir_size
    large = sorted(
        (each for each in tracked if watch.warn_at and each.facts.size >= watch.warn_at[0]),
        key=lambda each: -each.facts.size,
    )
    freed = [each.facts for each in tracked if each.facts.form == Condition.FREED]
    return {
        "path": watch.path,
        "profile": watch.profile.name,
        "mode": watch.mode,
        "watching": folder.events.method,
        "scanned": folder.scanned,
        "sessions": len({each.belonging.session for each in tracked if not each.belonging.is_side_file}),
        "history_size": sum(each.facts.history_size for each in tracked),
        "disk_size": on_disk + shared_size(watch.path),
        "max_dir_size": limit,
        "quota_used": round(on_disk / limit, 4) if limit else None,
        "source_size": sum(
            each.facts.source_bytes for path, each in sessions.items() if path.startswith(top)
        ),
        "free_after": folder.policy.free_after,
        "free_above": folder.policy.free_above,
        "freed_sessions": sum(watch.profile.resume_id(each.path) != "" for each in freed),
        "freed_size": sum(each.history_size for each in freed),
        "lag_size": sum(each.facts.lag for each in lagging),
        "lag_seconds": round(
            max((clock.monotonic() - (each.lagging_since or 0) for each in lagging), default=0), 1
        ),
        "queued": len(folder.agenda) + len(set(folder.waiting) - diverted),
        "skipped_count": len(skipped),
        "skipped": skipped[:_LISTED],
        "failing": bool(obstacle) or any(each.is_failing for each in tracked),
        "warnings": [
            *filter(None, [obstacle]),
            *folder.warnings,
            *(_too_large(folder, each) for each in large[:_LISTED]),
        ],
        "last_error": folder.last_error,
        "rewrites": sum(each.rewrites for each in tracked),
        "rewritten_size": sum(each.rewritten_bytes for each in tracked),
        "deletions": [each.to_json() for each in folder.deletions],
    }


def _why_skipped(tracked: Tracked) -> str:
    if tracked.cannot_settle and tracked.editor:
        return str(still_in_use(tracked.editor))
    if tracked.facts.problem:
        return tracked.facts.problem.message
    return next((each.message for each in list(tracked.backoffs.values())), "")


def _too_large(folder: Folder, tracked: Tracked) -> str:
    facts = tracked.facts
    cost = f" {tracked.rewrites:,} whole-file rewrites have cost {format_size(tracked.rewritten_bytes)}."
    return (
        f"{facts.path.name} is {format_size(facts.size)}.{cost if tracked.rewrites else ''} "
        f"{folder.watch.profile.remedy}"
    ).strip()


class _Interrupt(BaseException):
    """Breaks off the step under way, past the handlers that keep one bad file from stopping the rest."""


class Daemon:
    """The running service, which ties together the worker, the socket, the indexer and the monthly check."""

    def __init__(self, config_path: Path | None) -> None:
        self._config_path = config_path
        self._config = load_config(config_path)
        self._next_config: Config | None = self._config
        self._config_error = ""
        self._worker = Worker(self._beat)
        self._indexer, self._packer, self._syncer = Indexer(), Packer(), Syncer()
        self._chores = (self._indexer, self._packer, self._syncer)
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
        """Claim the socket, and work until a signal stops the daemon. Raise if another one is running."""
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
            for each in self._chores:
                each.errand.use(self._config_path, endpoint.path)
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
                for each in self._chores:
                    each.errand.stop()
                self._checker.save()
                self._worker.finish_rotations(_EXIT_PATIENCE)
        log.info("stopped")

    def _work(self) -> None:
        while not self._stopping:
            self._follow_agents()
            self._apply_config()
            with suppress(_Interrupt):
                wait = min(self._worker.step(), self._feed_every or 60)
                wait = min(wait, *(each.step(self._worker.folders) for each in self._chores))
                wait = wait and min(wait, self._checker.step(self._worker.folders))
                if wait > _LONG_WAIT:
                    stores.forget_frames()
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
        """Note progress, ping systemd and check the socket. Raise `_Interrupt` to stop or reload."""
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
        self._syncer.turn_to(config.sync_dir)
        self._worker.folders = [
            old.pop(watch) if watch in old else Folder(watch, self._wake) for watch in config.watches
        ]
        for folder in old.values():
            self._worker.steps.abandon(folder)
            folder.events.close()
        for folder in self._worker.folders:
            folder.next_scan, folder.awaits_packing = 0, folder.watch.packs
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
        problems += dict.fromkeys(each["error"] for each in check["damaged"])
        problems += filter(None, [self._config_error, self._packer.problem, self._syncer.problem])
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
    """Log that a thread has died.

    If it delivered file events, the next poll notices, and starts another or falls back to polling.
    """
    log.warning("a thread has stopped", cause=failure.exc_type.__name__)
