"""Keeps the search index current, if there is one, and tells a query which logs have changed since.

The work is done by `rolloutd index` in a process of its own, so that it holds up no tailing and leaves no
memory behind. Once one run has seen everything, file events say what the next has to look at.
"""

import re
from math import inf
from typing import Any

from rolloutd import clock
from rolloutd.daemon.errands import WHILE_IT_RUNS, Errand, Outcome
from rolloutd.daemon.folder import Folder
from rolloutd.platform.folders import index_file
from rolloutd.watch import fingerprint

_EVERY = 30.0  # seconds between runs, while logs change
# The pause is this many times as long as the last run took, if that is more than `_EVERY`. Runs can be slow,
# since a changed log is read again whole.
_REST = 10
_LONGEST_PAUSE = 600.0
_EVENTS_ARRIVE = 0.05  # seconds to wait for the event of a write made just before the query
_MOST_NAMED = 1000
_UNKNOWN: dict[str, Any] = {"build": None, "watches": None, "paths": []}


class Indexer:
    """Runs `rolloutd index` in a child process when logs have changed, and tracks what it has yet to read."""

    def __init__(self) -> None:
        self.errand = Errand("index")
        self._begun_for = ""
        self._build = self._watches = ""  # These identify the index that the last good run completed.
        self._complete_at = self._next_run = 0.0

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
        if outcome := self.errand.outcome():
            self._take_result(outcome, folders)
        if self.errand.running_for is not None:
            return WHILE_IT_RUNS
        has_news = any(
            each.events.changed_at or each.events.blind_at >= self._complete_at for each in folders
        )
        if not (has_news and all(each.scanned for each in folders)):
            return inf
        if (now := clock.monotonic()) < self._next_run:
            return self._next_run - now
        self._next_run = now + _EVERY
        if index_file().exists():
            self._begun_for = fingerprint(each.watch for each in folders)
            self.errand.start()
            return WHILE_IT_RUNS
        self._watches = ""
        for each in folders:
            each.events.forget_changes(now)
        return inf

    def _take_result(self, outcome: Outcome, folders: list[Folder]) -> None:
        build = "" if outcome.status else "".join(re.findall(r"(?m)^[0-9a-f]{16}$", outcome.output))
        pause = min(max(_EVERY, _REST * outcome.took), _LONGEST_PAUSE) if build else _LONGEST_PAUSE
        self._next_run = clock.monotonic() + pause
        if build:
            self._build, self._watches, self._complete_at = build, self._begun_for, outcome.began
            for each in folders:
                each.events.forget_changes(outcome.began)
