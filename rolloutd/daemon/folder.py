"""Holds what the daemon knows about one watch.

This is a cache of the disk, and a log is read again when its timestamps differ from the cached ones.
"""

import heapq
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd import clock, stores
from rolloutd.actions.executor import PATIENCE
from rolloutd.agents import AGENTS
from rolloutd.agents.agent import Agent
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import (
    Belonging,
    ListedFolder,
    belonging_of,
    covers,
    freed_with,
    is_old_name,
    why_empty,
)
from rolloutd.catalog.paths import finder_for, log_at
from rolloutd.daemon.agenda import Agenda
from rolloutd.daemon.events import Events
from rolloutd.daemon.log import log, log_failure
from rolloutd.errors import LockedError, RolloutdError, VaultMissingError
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.reading.listing import Deletion, Listing, read_deletions
from rolloutd.log.reading.log import Finder
from rolloutd.log.writing.edit import Editor
from rolloutd.platform import disk
from rolloutd.platform.macos import has_complete_file_events
from rolloutd.policy.actions import REMOVALS, Action, Step
from rolloutd.policy.facts import Continuity, Facts
from rolloutd.policy.packing import due_for_packing
from rolloutd.policy.plan import is_parity_due
from rolloutd.stores import change_key
from rolloutd.stores.counts import needs_counts, update_counts
from rolloutd.stores.methods import editor_of, policy_for
from rolloutd.text import shorten
from rolloutd.units import HOUR, format_size
from rolloutd.watch import Mode, Watch

RESCAN_EVERY = 60
DATED_BACK = 2.0  # A file is taken for a copy if its mtime is over this many seconds before its arrival.
_POLLED_SESSIONS = 16
_DELETIONS_SHOWN = 10

Key = tuple[object, ...]


@dataclass(slots=True)
class Backoff:
    """A step's repeated failure on one log, and the monotonic time until which it is not tried again."""

    failures: int
    until: float
    message: str
    is_error: bool  # False if the file was merely in use


class Waiting(NamedTuple):
    """An action to pass to the executor later, and the monotonic time at which to do so."""

    until: float
    action: Action


@dataclass(slots=True)
class Tracked:
    """What the daemon remembers about one log. Its `facts` are read again when its `key` changes."""

    facts: Facts
    key: Key
    belonging: Belonging
    finder: Finder | None = None
    editor: Editor | None = None
    used_at: float = 0
    lagging_since: float | None = None
    tailed_at: Key = ()  # the key when it was last tailed
    attempted: tuple[object, ...] = ()  # the last step that succeeded, and the key before it
    backoffs: dict[Step, Backoff] = field(default_factory=dict)
    arrived_at: float | None = None  # when the file appeared, for as long as no archive accounts for it
    was_ours: bool = False  # whether its archive has ever named this watch's profile
    other_agent: Agent | None = None  # the profile that something else has given its archive since
    warned_at: int = 0
    rewrites: int = 0
    rewritten_bytes: int = 0

    def must_wait(self, step: Step) -> bool:
        return step in self.backoffs and clock.monotonic() < self.backoffs[step].until

    def is_ready_for(self, action: Action) -> bool:
        """Return whether the action may be tried now.

        It may not if its step failed recently, or if the same step has just run and changed nothing.
        """
        return not self.must_wait(action.step) and self.attempted != (action.step, action.idle, self.key)

    @property
    def cannot_settle(self) -> bool:
        """Return whether an unfinished change has waited too often for a file that is still in use."""
        return self.facts.change is not None and self.editor is not None and self.editor.waits > PATIENCE

    @property
    def is_failing(self) -> bool:
        failed = any(each.is_error for each in list(self.backoffs.values()))
        return failed or self.facts.is_failing


def editor_at(source: Path, watch: Watch, finder: Finder | None = None) -> Editor:
    return editor_of(log_at(source, watch, finder), watch)


def _inode(key: Key) -> object:
    return key[0][0] if isinstance(key[0], tuple) else None


class Folder:
    """The daemon's state for one watch: its logs, its file events, its planned work and its warnings."""

    def __init__(self, watch: Watch, wake: Callable[[], None]) -> None:
        self.watch, self.policy = watch, policy_for(watch, by_daemon=True)
        self.events = Events(watch, wake)
        self.sessions: dict[str, Tracked] = {}
        self.polled: list[str] = []
        self.agenda = Agenda()
        self.to_tail: list[str] = []  # logs in which a plan, and not an event, found new lines
        self.waiting: dict[str, Waiting] = {}
        # These logs are being removed together with one that is in `waiting`.
        self.going_along: dict[str, Editor] = {}
        self.next_scan = self.next_plan = self.earliest_plan = 0.0
        self.scanned = self._has_links = False
        # Until packing has had its turn, old files are not given archives that it would only replace.
        self.awaits_packing = False
        self.last_copy_at = 0.0  # when a file last arrived with an old date
        self.warnings: list[str] = []
        self.scan_error = ""
        self.scan_warnings: list[str] = []
        self.locked_since: float | None = None
        self.last_error: dict[str, Any] | None = None
        self.deletions: list[Deletion] = []
        self._counts_found: list[Path] = []
        self._counted: object = ([], [])  # How things stood when the token counts were last updated.

    @property
    def scan_due(self) -> float:
        return min(self.next_scan, self.earliest_plan) if self.events.needs_rescan else self.next_scan

    @property
    def is_fully_seen(self) -> bool:
        """Return whether every change to the folder's logs raises a file event.

        That is not so if it has a link to another folder, since events do not cross links.
        """
        has_events = has_complete_file_events() and self.events.method != "polling"
        return has_events and not (self._has_links or self.scan_error)

    def scan_soon(self) -> None:
        self.next_scan = min(self.next_scan, max(self.earliest_plan, clock.monotonic()))

    def changed_among_polled(self) -> list[str]:
        """Return the polled logs that have changed, including any whose last change could not be archived."""
        archives = self.watch.mode != Mode.OBSERVE
        return [
            path
            for path in self.polled
            if not (tracked := self.sessions.get(path))
            or change_key(path, self.watch) != (tracked.tailed_at if archives else tracked.key)
        ]

    def is_left_to_packing(self, facts: Facts) -> bool:
        """Return whether a log is about to join others in a pack file, so other steps would be wasted."""
        return self.awaits_packing and bool(due_for_packing([facts], self.watch.pack_after, clock.now()))

    def is_being_removed(self, path: str) -> bool:
        waiting = self.waiting.get(path)
        return path in self.going_along or bool(waiting and waiting.action.step in REMOVALS)

    def plan_soon(self, within: float = 0) -> None:
        """Have the next plan made within this many seconds, but no sooner than `earliest_plan`."""
        self.next_plan = min(self.next_plan, max(self.earliest_plan, clock.monotonic() + within))

    def failed(self, event: str, error: Exception) -> str:
        """Log an error, keep it as the folder's last error, and return its message."""
        message = log_failure(event, error)
        self.last_error = {"time": clock.now(), "message": message}
        return message

    def rescan(self, heartbeat: Heartbeat) -> list[Listing]:
        """List the watch's folders again, update what is known of every log, and return the listings."""
        self.events.needs_rescan = False
        missing = set(self.sessions)
        folders = Catalog([self.watch]).folders(self.watch)
        found = [each.listing for each in folders]
        # Where nothing is archived, side files are not worth the memory.
        for folder in (each for each in folders if self.watch.method or not each.owner):
            for name in folder.names:
                path = os.path.join(folder.path, name)
                missing.discard(path)
                key = change_key(path, self.watch, folder.listing)
                self._update(path, key, folder.finder, recheck=True, listed=folder)
                heartbeat(0)
        for path in missing:
            self.refresh(path, force=True)
        self.deletions = []
        for listing in found:
            if listing.records:
                self.read_deletions_in(listing.folder, listing.records)
        self._counts_found = sorted(path for listing in found for path in listing.counts)
        recent = clock.now() - max(HOUR, self.watch.limits.idle_after or 0)
        newest = heapq.nlargest(_POLLED_SESSIONS, self.sessions.items(), key=lambda item: item[1].facts.mtime)
        self.polled = [path for path, tracked in newest if tracked.facts.mtime > recent]
        unreadable = [
            f"{shorten(str(each.folder), 200)} cannot be read ({each.unreadable}), so its logs are left out."
            for each in found
            if each.unreadable
        ]
        self.scan_warnings = [*unreadable, *filter(None, [why_empty(self.watch, folders)])]
        self.scanned, self._has_links = True, any(each.subfolders.intersection(each.links) for each in found)
        return found

    def refresh(
        self, path: str, *, force: bool = False, finder: Finder | None = None, replaced: int = 0
    ) -> Tracked | None:
        """Update and return what is known of one log. Return None if it is gone or is not this watch's.

        With `force`, it is read even if it looks unchanged. `replaced` is how often another file was renamed
        over it.
        """
        try:
            if path not in self.sessions and not covers(self.watch, Path(path)):
                return None
            return self._update(path, change_key(path, self.watch), finder, force=force, replaced=replaced)
        except VaultMissingError:
            self.scan_soon()  # The scan reports this, and is repeated until the vault is back.
            return None

    def read_deletions_in(self, folder: Path, records: list[Path]) -> None:
        """Read one folder's lists of deleted logs again, and keep the latest deletions for `status`."""
        others = [each for each in self.deletions if each.path.parent != folder]
        self.deletions = sorted(others + read_deletions(folder, records), key=lambda each: each.time)[
            -_DELETIONS_SHOWN:
        ]

    def update_counts(self, heartbeat: Heartbeat) -> None:
        """Write the token counts of compressed and removed logs for other tools, if anything has changed."""
        logs = [each.facts for each in self.sessions.values()]
        shrunk = [(each.path, each.history_size) for each in logs if needs_counts(each)]
        if (now := (shrunk, [disk.stamp(each) for each in self._counts_found])) != self._counted:
            try:
                update_counts(
                    self.watch.profile, logs, log_at, heartbeat, found=self._counts_found, wait=False
                )
                self._counted = now
            except LockedError:
                self.plan_soon(1)
            except (OSError, RolloutdError) as error:
                self.failed("the token counts could not be written", error)

    def poll_too(self, path: str) -> None:
        """Add a log to those that are polled, and drop the last of them if there are too many."""
        if path not in self.polled:
            self.polled = [path, *self.polled[: _POLLED_SESSIONS - 1]]

    def _update(
        self,
        path: str,
        key: Key,
        finder: Finder | None,
        *,
        force: bool = False,
        recheck: bool = False,
        listed: ListedFolder | None = None,
        replaced: int = 0,
    ) -> Tracked | None:
        tracked = self.sessions.get(path)
        if tracked and recheck:
            tracked.attempted = ()
            force = bool(tracked.facts.change or tracked.facts.problem)
        if tracked and tracked.key == key and not force and not replaced:
            return tracked
        source = Path(path)
        if self.scanned and not (tracked and tracked.key == key):
            self.events.changed_at[path] = clock.monotonic()  # its archive may have changed, with no event
        if self.watch.method is None:
            facts = stores.log_for(source).outline() if key[0] else None
        else:
            # Reuse the finder, since reading every orphan is slow and only a new file can have been renamed.
            known = tracked.finder if tracked and _inode(tracked.key) == _inode(key) else None
            finder = known or finder or finder_for(source.parent)
            found = listed.log(source.name) if listed else log_at(source, self.watch, finder)
            facts = found.facts() if listed or not is_old_name(self.watch, found) else None
        if facts is None:
            self.sessions.pop(path, None)
            self.waiting.pop(path, None)
            return None
        if tracked and tracked.facts.size:  # Only its first line says whose a subagent's log is.
            belonging = tracked.belonging
        else:
            belonging = (
                listed.belonging_of(listed.log(source.name)) if listed else belonging_of(self.watch, source)
            )
        if self.watch.frees:
            owner = tracked.facts.owner if tracked and tracked.belonging == belonging else None
            facts = facts._replace(owner=owner or freed_with(self.watch, source, belonging.owner))
        if facts.problem and not (tracked and tracked.facts.problem == facts.problem):
            log.warning("skipped", reason=facts.problem.message)
        if tracked:
            tracked.belonging = belonging
            self._count_rewrites(tracked, facts, replaced)
        else:
            tracked = self.sessions[path] = Tracked(facts, key, belonging)
        self._note_arrival(tracked, facts)
        self._store(tracked, self._giving_way(tracked, facts), key, finder)
        return tracked

    def _note_arrival(self, tracked: Tracked, facts: Facts) -> None:
        if facts.stamp is None or (facts.archive.allocated and facts.continuity != Continuity.REPLACED):
            tracked.arrived_at = None
        elif (
            self.scanned
            and tracked.arrived_at is None
            and (facts is tracked.facts or tracked.facts.archive.allocated)
        ):
            tracked.arrived_at = clock.monotonic()
        if tracked.arrived_at and (facts is tracked.facts or facts.stamp != tracked.facts.stamp):
            self.last_copy_at = (
                clock.monotonic() if clock.now() - facts.mtime > DATED_BACK else self.last_copy_at
            )

    def _giving_way(self, tracked: Tracked, facts: Facts) -> Facts:
        """Return a log's facts, hiding the agent that its archive names if another process has changed that.

        An archive is thus set to this watch's agent (its profile) only once. Otherwise two daemons would
        change it back and forth for ever.
        """
        ours = facts.archive.profile == self.watch.profile.name
        other_agent = AGENTS.get(facts.archive.profile) if tracked.was_ours and not ours else None
        if other_agent is not tracked.other_agent:
            tracked.other_agent, tracked.editor = other_agent, None
        tracked.was_ours |= ours
        return facts._replace(archive=facts.archive._replace(profile="")) if other_agent else facts

    def watch_for(self, tracked: Tracked) -> Watch:
        """Return the folder's settings for editing this log, adapted if its archive now names another agent.

        Another process, such as a second daemon, may have changed that. The agent's default method then
        applies.
        """
        if tracked.other_agent is None:
            return self.watch
        return replace(self.watch, profile=tracked.other_agent, method=tracked.other_agent.default_method)

    def _store(self, tracked: Tracked, facts: Facts, key: Key, finder: Finder | None) -> None:
        if facts.mtime < tracked.facts.mtime:  # It is another file, or it is quiet after all.
            tracked.backoffs = {step: each for step, each in tracked.backoffs.items() if each.is_error}
        tracked.facts, tracked.key = facts, key
        tracked.finder = finder if not facts.archive.allocated else None
        if (
            facts.is_compacted and not facts.archive.unsealed and not is_parity_due(facts, self.policy)
        ):  # Whatever failed has been done since, perhaps by `compact`.
            tracked.backoffs = {step: each for step, each in tracked.backoffs.items() if step in REMOVALS}
        tracked.lagging_since = (
            (tracked.lagging_since or clock.monotonic()) if facts.needs_archiving else None
        )
        reached = max((size for size in self.watch.warn_at if facts.size >= size), default=0)
        if reached > tracked.warned_at:
            tracked.warned_at = reached
            log.warning(
                "large file", session=facts.path, over=format_size(reached), remedy=self.watch.profile.remedy
            )

    def _count_rewrites(self, tracked: Tracked, facts: Facts, replaced: int) -> None:
        before, after = tracked.facts.stamp, facts.stamp
        if self.watch.mode != Mode.OBSERVE or not before or not after:
            return
        # Events count each replacement, even of two that leave the same inode. Polling sees only the last.
        if before.inode == after.inode:
            replaced = replaced or after.size < before.size
        elif self.events.method != "events":
            replaced = 1
        tracked.rewrites += replaced
        tracked.rewritten_bytes += replaced * after.size
