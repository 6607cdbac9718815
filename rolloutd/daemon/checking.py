"""Reads every archive back from the disk once a month, to find damage while parity can still heal it.

The check takes one archive at a time, when the worker has nothing else to do, and rests far longer than it
reads. Its progress is saved in a file, so that a round goes on where a restart broke it off.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rolloutd import clock
from rolloutd.catalog.paths import log_at
from rolloutd.daemon.folder import Folder, editor_at
from rolloutd.daemon.log import log, log_failure
from rolloutd.errors import HealableError, RolloutdError
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.verify import check_on_disk
from rolloutd.log.writing.repair import renew_damaged_parity
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.scratch import write_atomically
from rolloutd.units import DAY

_EVERY = 30 * DAY
# These seconds pass before the first check, since a machine is busy just after it starts.
_AFTER_START = 600.0
_REST = 20  # The check rests this many times as long as the last archive took.
_LEAST_REST = 0.05
_LOOK_EVERY = 60.0
_LISTED = 20


@dataclass
class _Record:
    """The progress and findings of the monthly check, as saved in `check.json`."""

    finished: float = 0  # when the last round ended
    archives: int = 0  # how many archives the last round checked
    reached: str = ""  # the last log checked in the current round, which goes in order of path
    checked: int = 0  # how many archives the current round has checked
    damaged: dict[str, dict[str, Any]] = field(default_factory=dict)  # the findings, by the log's path


def _finding(path: str, healable: bool, error: str) -> dict[str, Any]:
    return {"path": path, "healable": healable, "error": error}


def _record_file() -> Path:
    return state_folder() / "check.json"


def _load() -> _Record:
    with suppress(OSError, ValueError, TypeError, KeyError):
        found = _Record(**json.loads(_record_file().read_bytes()))
        findings = dict(found.damaged).items()
        damaged = {
            path: _finding(path, bool(each["healable"]), str(each["error"])) for path, each in findings
        }
        return _Record(
            float(found.finished), int(found.archives), str(found.reached), int(found.checked), damaged
        )
    return _Record()


class Checker:
    """Runs the monthly check of every archive, in small steps between the worker's other tasks."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat, self._record = heartbeat, _load()
        self._left: list[str] = []  # the logs that this round has yet to check, in reverse order
        # This holds the stamp that each damaged archive's folder had when the archive was checked.
        self._seen: dict[str, disk.Stamp | None] = {}
        self._next_check, self._next_look = clock.monotonic() + _AFTER_START, 0.0

    def status(self) -> dict[str, Any]:
        """Return the `check` part of the daemon's status. Any thread may call this."""
        record, damaged = self._record, list(self._record.damaged.values())
        return {
            "last": record.finished or None,
            "archives": record.archives,
            "under_way": bool(record.reached),
            "damaged_count": len(damaged),
            "damaged": damaged[:_LISTED],
        }

    def step(self, folders: list[Folder]) -> float:
        """Do the next piece of checking if one is due, and return the seconds until the next."""
        began = clock.monotonic()
        if not all(each.scanned or each.scan_error for each in folders):
            return _LOOK_EVERY
        if began >= self._next_look:
            self._look_again(folders)
            self._next_look = clock.monotonic() + max(_LOOK_EVERY, _REST * (clock.monotonic() - began))
        elif began >= self._next_check:
            rest = _LEAST_REST if self._go_on(folders) else _LOOK_EVERY
            self._next_check = clock.monotonic() + max(rest, _REST * (clock.monotonic() - began))
        return max(0.001, min(self._next_check, self._next_look) - clock.monotonic())

    def _go_on(self, folders: list[Folder]) -> bool:
        """Check the next archive, or finish the round. Return False if no round is due.

        If the last round seems to have finished in the future, the clock was wrong, so a new one is due.
        """
        record = self._record
        if not record.reached and 0 <= clock.now() - record.finished < _EVERY:
            return False
        self._left = self._left or sorted(
            {
                path
                for folder in folders
                for path, tracked in folder.sessions.items()
                if path > record.reached and (tracked.facts.archive.allocated or tracked.facts.damaged)
            },
            reverse=True,
        )
        if self._left:
            self._check(self._left[-1], folders)
            record.reached, record.checked = self._left.pop(), record.checked + 1
        else:
            self._record = _Record(clock.now(), record.checked, damaged=record.damaged)
            log.info("checked every archive", archives=record.checked, damaged=len(record.damaged))
            self.save()
        return True

    def _look_again(self, folders: list[Folder]) -> None:
        """Check each damaged archive again if its folder has changed, and save the progress.

        A repair, a backup that is put back and a deletion all change the archive's folder.
        """
        before = len(self._record.damaged)
        for path in list(self._record.damaged):
            with suppress(OSError):
                if self._seen.get(path, ()) != disk.stamp(log_at(Path(path)).names.archive_folder):
                    self._check(path, folders)
        if self._record.reached or len(self._record.damaged) != before:
            self.save()

    def _check(self, path: str, folders: list[Folder]) -> None:
        folder = next((each for each in folders if path in each.sessions), None)
        try:
            if folder:
                self._check_in(folder, path)
            self._record.damaged.pop(path, None)
        except Exception as error:
            message = log_failure("an archive failed its check", error)
            self._record.damaged[path] = _finding(path, isinstance(error, HealableError), message)

    def _check_in(self, folder: Folder, path: str) -> None:
        stored = log_at(Path(path), folder.watch)
        self._seen[path] = disk.stamp(stored.names.archive_folder)
        try:
            has_bad_parity = check_on_disk(stored, self._heartbeat)
        except RolloutdError:
            # Try again, since the log may have changed during the first read.
            has_bad_parity = check_on_disk(stored, self._heartbeat)
        del self._seen[path]
        if has_bad_parity and folder.policy.lossless and not folder.is_being_removed(path):
            try:
                renew_damaged_parity(editor_at(Path(path), folder.watch), self._heartbeat, wait=False)
                log.warning("damaged or outdated parity written anew", session=path)
            except (OSError, RolloutdError) as error:
                folder.failed("damaged parity could not be written anew", error)

    def save(self) -> None:
        if self._record != _Record():
            with suppress(OSError):  # If this fails, the round merely starts over after a restart.
                os.makedirs(state_folder(), 0o700, exist_ok=True)
                write_atomically(_record_file(), [json.dumps(asdict(self._record)).encode()])
