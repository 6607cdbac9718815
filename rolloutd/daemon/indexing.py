"""Keeps the search index current, if there is one, and tells a query which logs have changed since.

The work is done by `rolloutd index` in a process of its own, so that it holds up no tailing and leaves no
memory behind. Once one run has seen everything, file events say what the next has to look at.
"""

import subprocess
import sys
from math import inf
from pathlib import Path
from typing import Any

from rolloutd import clock
from rolloutd.daemon.folder import Folder
from rolloutd.daemon.log import log_failure
from rolloutd.platform.folders import index_file
from rolloutd.watch import fingerprint

_EVERY = 30.0  # seconds between runs, while logs change
# The pause is this many times as long as the last run took, if that is more than `_EVERY`. Runs can be slow,
# since a changed log is read again whole.
_REST = 10
_LONGEST_PAUSE = 600.0
_WHILE_IT_RUNS = 0.5
_EVENTS_ARRIVE = 0.05  # seconds to wait for the event of a write made just before the query
_MOST_NAMED = 1000
_UNKNOWN: dict[str, Any] = {"build": None, "watches": None, "paths": []}


class Indexer:
    """Runs `rolloutd index` in a child process when logs have changed, and tracks what it has yet to read."""

    def __init__(self) -> None:
        self.command = [sys.executable, "-P", "-m", "rolloutd", "index", "--for-daemon"]
        self._child: subprocess.Popen[bytes] | None = None
        self._begun_for = ""
        self._build = self._watches = ""  # These identify the index that the last good run completed.
        self._complete_at = self._began = self._next_run = 0.0

    def use(self, config: Path | None, socket: Path) -> None:
        """Pass this configuration file and socket to every later run of `rolloutd index`."""
        self.command += ["--socket", str(socket), *(["--config", str(config)] if config else [])]

    def _knows_every_change(self, folders: list[Folder]) -> bool:
        is_same = self._watches == fingerprint(each.watch for each in folders)
        return is_same and all(
            each.is_fully_seen and each.events.blind_at < self._complete_at for each in folders
        )

    def changes(self, folders: list[Folder]) -> dict[str, Any]:
        """Return the reply to the socket's `changes` command, which lists the logs that the index lags on.

        `build` is None if the daemon cannot list them all. The query must then look at every log itself.
        """
        clock.sleep(_EVENTS_ARRIVE)
        if any(each.events.has_backlog for each in folders) or not self._knows_every_change(folders):
            return _UNKNOWN
        paths = {path for each in folders for path in (*each.events.changed_at.copy(), *each.polled)}
        if len(paths) > _MOST_NAMED:
            return _UNKNOWN
        return {"build": self._build, "watches": self._watches, "paths": sorted(paths)}

    def step(self, folders: list[Folder]) -> float:
        """Collect a finished run or start one that is due, and return the seconds until the next turn."""
        if self._child and self._child.poll() is not None:
            self._take_result(self._child, folders)
        if self._child:
            return _WHILE_IT_RUNS
        has_news = any(
            each.events.changed_at or each.events.blind_at >= self._complete_at for each in folders
        )
        if not (has_news and all(each.scanned for each in folders)):
            return inf
        if (now := clock.monotonic()) < self._next_run:
            return self._next_run - now
        self._next_run = now + _EVERY
        if index_file().exists():
            self._start(folders)
            return _WHILE_IT_RUNS
        self._watches = ""
        for each in folders:
            each.events.forget_changes(now)
        return inf

    def _start(self, folders: list[Folder]) -> None:
        self._began, self._begun_for = clock.monotonic(), fingerprint(each.watch for each in folders)
        try:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        except OSError as error:
            log_failure("cannot update the index", error)

    def _take_result(self, child: subprocess.Popen[bytes], folders: list[Folder]) -> None:
        self._child, build = None, child.communicate()[0].decode(errors="replace").strip()
        took = clock.monotonic() - self._began
        pause = min(max(_EVERY, _REST * took), _LONGEST_PAUSE) if build else _LONGEST_PAUSE
        self._next_run = clock.monotonic() + pause
        if build and not child.returncode:
            self._build, self._watches, self._complete_at = build, self._begun_for, self._began
            for each in folders:
                each.events.forget_changes(self._began)

    def stop(self) -> None:
        if self._child:
            self._child.terminate()
            self._child.communicate()
