"""Collects the file events of one watch.

Events are only hints. Everything that they say is checked, and rescans catch what they miss.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from rolloutd import clock
from rolloutd.archive.names import ARCHIVE, PIN, is_source_name
from rolloutd.stores import plain_name
from rolloutd.watch import Watch

_RETRY_EVERY = 60
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileAttribEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class Events(events.FileSystemEventHandler):
    """Listens for changes in a watched folder, notes which files they concern, and wakes the worker."""

    def __init__(self, watch: Watch, wake: Callable[[], None]) -> None:
        self._watch, self._wake = watch, wake
        self._observer: BaseObserver | None = None
        self._root = ""
        # Where side files are archived, they count even if their names do not match the watch's pattern.
        self._takes_side_files = bool(watch.method and watch.profile.offered_method)
        self._retry_at = 0.0
        self._identity: tuple[str, int, int] | None = None
        self._lock = threading.Lock()
        self._changed: Counter[str] = Counter()
        self.urgent: set[str] = set()  # logs that their agent will overwrite with its next line
        self.changed_at: dict[str, float] = {}  # when each file changed, until the index has read it
        self.blind_at = 0.0  # when files may last have changed without an event of their own
        self.needs_rescan = False
        self.failure = ""  # why the folder is being polled

    @property
    def method(self) -> str:
        """Return how the folder is watched: "events", "polling", or "missing" if it does not exist."""
        return "missing" if self._identity is None else "events" if self._observer else "polling"

    @property
    def pending(self) -> bool:
        return bool(self._changed)

    def rearm(self) -> None:
        """Follow a folder that has appeared, gone, been re-created, or is a link that now leads elsewhere."""
        try:
            status = os.stat(self._watch.path)
        except OSError:
            status = None
        observer = self._observer
        dead = observer and not all(thread.is_alive() for thread in (observer, *observer.emitters))
        identity = status and (self._root, status.st_dev, status.st_ino)
        if (
            identity == self._identity
            and not dead
            and not (self.failure and clock.monotonic() > self._retry_at)
        ):
            return
        self.close()
        self._root = os.path.realpath(self._watch.path)
        self._identity = status and (self._root, status.st_dev, status.st_ino)
        self.failure = ""
        if status:
            try:
                self._observer = Observer(timeout=60)
                self._observer.schedule(
                    self, self._root, recursive=self._watch.recursive, event_filter=_WANTED
                )
                self._observer.start()
            except (OSError, RecursionError) as error:  # The usual cause is one of inotify's limits.
                self.close()
                cause = (error.strerror or error) if isinstance(error, OSError) else "the tree is too deep"
                self.failure, self._retry_at = str(cause), clock.monotonic() + _RETRY_EVERY
        self.needs_rescan, self.blind_at = True, clock.monotonic()

    @property
    def has_backlog(self) -> bool:
        """Return whether events have arrived that have not been handled yet."""
        observer = self._observer
        return bool(observer and observer.event_queue.unfinished_tasks)

    def close(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            with suppress(OSError, RuntimeError):
                observer.stop()

    def take(self) -> Counter[str]:
        """Return and forget the paths of the logs that may have changed.

        Each one's count is how often another file was renamed over it.
        """
        with self._lock:
            changed, self._changed = self._changed, Counter()
        return changed

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.is_directory or isinstance(event, events.EventsLostEvent):
            self.needs_rescan = True
            if not isinstance(event, events.DirCreatedEvent):
                self.blind_at = clock.monotonic()
            self._wake()
            return
        for path, replaced in ((event.src_path, 0), (event.dest_path, 1)):
            relative = os.fsdecode(path)[len(self._root) :].lstrip("/")
            if not isinstance(event, events.FileModifiedEvent) and relative.endswith((ARCHIVE, PIN)):
                relative, replaced = relative.removesuffix(ARCHIVE).removesuffix(PIN), 0
            folder, name = os.path.split(relative)
            name = plain_name(name)
            if name and is_source_name(name):
                self.changed_at[source := os.path.join(self._watch.path, folder, name)] = clock.monotonic()
                if self._watch.matches(name) or self._takes_side_files:
                    self._note(source, replaced)

    def forget_changes(self, before: float) -> None:
        """Drop from `changed_at` the files whose last change came before this monotonic time."""
        for path, moment in self.changed_at.copy().items():
            if moment < before and (latest := self.changed_at.pop(path)) >= before:
                self.changed_at.setdefault(path, latest)  # Keep it, since an event came just now.

    def _note(self, path: str, replaced: int) -> None:
        urgent = self._is_about_to_be_reset(path)
        with self._lock:
            first = not self._changed
            self._changed[path] += replaced
            if urgent:
                self.urgent.add(path)
        if first or urgent:
            self._wake()

    def _is_about_to_be_reset(self, path: str) -> bool:
        size = self._watch.profile.writing.reset_size
        with suppress(OSError):
            return size is not None and os.lstat(path).st_size >= size
        return False

    def take_urgent(self) -> set[str]:
        """Return and forget the logs that their agent will overwrite with its next line."""
        with self._lock:
            urgent, self.urgent = self.urgent, set()
        return urgent
