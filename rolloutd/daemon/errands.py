"""Runs rolloutd's own commands beside the daemon, for work that is long or may hang.

A process of its own holds up neither the archiving of new lines nor the socket, and leaves no memory behind.
"""

import os
import subprocess
import sys
from contextlib import suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from rolloutd import clock
from rolloutd.daemon.folder import Folder
from rolloutd.daemon.log import log, log_failure
from rolloutd.policy.packing import due_for_packing

WHILE_IT_RUNS = 0.5  # So many seconds pass between two looks at a process that is running.
_LONGEST_AWAITED = 600.0  # After so many seconds of packing, the worker keeps old files in its own way.
_PACK_EVERY = 3600.0
# A sync starts every minute. One that is slow starts after so many times as long as it took, up to a limit.
_SYNC_EVERY, _SYNC_REST, _SYNC_AT_LEAST_EVERY = 60.0, 60, 240.0


class Outcome(NamedTuple):
    status: int
    output: str
    began: float
    took: float


class Errand:
    """One command, of which at most one process runs at a time."""

    def __init__(self, name: str) -> None:
        self.command = [sys.executable, "-P", "-m", "rolloutd", name, "--for-daemon"]
        self._running: tuple[subprocess.Popen[bytes], IO[bytes], float] | None = None

    def use(self, config: Path | None, socket: Path) -> None:
        """Pass this configuration file and socket to every later run."""
        self.command += ["--socket", str(socket), *(["--config", str(config)] if config else [])]

    @property
    def running_for(self) -> float | None:
        """Return the seconds since the command's process began, or None if there is no process."""
        return clock.monotonic() - running[2] if (running := self._running) else None

    def start(self) -> None:
        try:
            output, began = TemporaryFile(), clock.monotonic()  # noqa: SIM115
            child = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            self._running = child, output, began
        except OSError as error:
            log_failure(f"cannot run `rolloutd {self.command[4]}`", error)

    def outcome(self) -> Outcome | None:
        """Return what came of the process if it has ended since the last call, and otherwise None."""
        if self._running is None or (status := self._running[0].poll()) is None:
            return None
        (_, output, began), self._running = self._running, None
        with output:
            said = os.pread(output.fileno(), 4096, 0).decode(errors="replace").strip()
        return Outcome(status, said, began, clock.monotonic() - began)

    def stop(self) -> None:
        """End the process, without waiting long for one that hangs on a lost disk."""
        if self._running:
            self._running[0].terminate()
            with suppress(subprocess.TimeoutExpired):
                self._running[0].wait(2)


class Packer:
    """Has idle sessions compressed together into pack files, once at the start and then every hour."""

    def __init__(self) -> None:
        self.errand, self.problem = Errand("compact"), ""
        self._next_run = 0.0

    def step(self, folders: list[Folder]) -> float:
        """Collect a finished run or start one that is due, and return the seconds until the next turn."""
        packing = [each for each in folders if each.watch.packs]
        if outcome := self.errand.outcome():
            self.problem = outcome.output.removeprefix("rolloutd: ") if outcome.status else ""
            if self.problem:
                log.warning("packing failed", error=self.problem)
            for each in packing:
                each.awaits_packing = False
                each.scan_soon()
        if (running_for := self.errand.running_for) is not None:
            for each in packing:
                each.awaits_packing &= running_for < _LONGEST_AWAITED
            return WHILE_IT_RUNS
        now = clock.monotonic()
        if not (packing and all(each.scanned or each.scan_error for each in packing)):
            return inf
        if now >= self._next_run or any(each.awaits_packing for each in packing):
            self._next_run = now + _PACK_EVERY
            if any(map(_has_idle_files, packing)):
                self.errand.start()
            if self.errand.running_for is not None:
                return WHILE_IT_RUNS
            for each in packing:
                each.awaits_packing = False
                each.plan_soon()
        return self._next_run - now


def _has_idle_files(folder: Folder) -> bool:
    now, after = clock.now(), folder.watch.pack_after
    return any(due_for_packing([each.facts], after, now) for each in folder.sessions.values())


class Syncer:
    """Has `rolloutd sync` run at the start, and then every few minutes, if there is a sync folder."""

    def __init__(self) -> None:
        self.errand, self._folder = Errand("sync"), Path()
        self._next_run, self._failure = inf, ""

    def turn_to(self, folder: Path | None) -> None:
        """Sync with this folder from now on, or with None stop."""
        self._folder, self._next_run = folder or Path(), 0 if folder else inf

    @property
    def problem(self) -> str:
        if (seconds := self.errand.running_for or 0) < _LONGEST_AWAITED:
            return ""
        return f"A sync has been running for {seconds // 60:.0f} minutes. Check that {self._folder} answers."

    def step(self, _folders: list[Folder]) -> float:
        """Collect a finished run or start one that is due, and return the seconds until the next turn."""
        if outcome := self.errand.outcome():
            if (failure := outcome.output.removeprefix("rolloutd: ") if outcome.status else "") not in (
                "",
                self._failure,
            ):
                log.warning("sync failed", error=failure)
            self._failure = failure
            if self._next_run not in (0, inf):
                self._next_run = outcome.began + min(
                    max(_SYNC_EVERY, _SYNC_REST * outcome.took), _SYNC_AT_LEAST_EVERY
                )
        if self.errand.running_for is None and (now := clock.monotonic()) >= self._next_run:
            self._next_run = now + _SYNC_EVERY
            self.errand.start()
        return (
            WHILE_IT_RUNS
            if self.errand.running_for is not None
            else max(WHILE_IT_RUNS, self._next_run - clock.monotonic())
        )
