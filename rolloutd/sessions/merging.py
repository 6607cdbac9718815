"""Decides what becomes of each of another machine's logs. It changes nothing.

A log is compared with every side of its namesake here, in whichever project that lies. So the outcome does
not depend on the order in which machines import from each other.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd import stores
from rolloutd.errors import DamagedError, RefusedError, RolloutdError, about, explain
from rolloutd.history.comparison import Comparison, compare, have_the_same_records
from rolloutd.history.deletions import RECORD_NAME, read_deletions
from rolloutd.history.identity import says_it_is_lean
from rolloutd.history.log import Log
from rolloutd.history.reader import History
from rolloutd.planning.actions import Step
from rolloutd.sessions.elsewhere import Foreign, home_of_branch, imported_watch
from rolloutd.sessions.inventory import listings, logs_in
from rolloutd.system.data import imported_folder
from rolloutd.watch import Watch


class Outcome(StrEnum):
    PRESENT = "present"  # all of it is here already
    ADDED = "added"
    EXTENDED = "extended"
    DIVERGED = "diverged"
    HEALED = "healed"
    REMOVED = "removed"  # here, so it stays out
    FAILED = "failed"


@dataclass
class Merge:
    theirs: Log
    outcome: Outcome
    ours: Log  # where it is, or is to be
    watch: Watch
    owner: Path  # its session's own log here
    size: int = 0  # that it will take, roughly
    beside: Path | None = None  # the side that it has diverged from
    error: str = ""


class _Identity(NamedTuple):
    """What the copies of one file have in common, on any machine."""

    agent: str
    session: str
    file: str


class _Side(NamedTuple):
    log: Log
    watch: Watch
    text: Log  # another machine's, if that is about to be taken in


class Merger:
    def __init__(self, foreign: Sequence[Foreign], *, takes_removed: bool) -> None:
        self.secrets: set[str] = set()  # redacted here, and learnt from the copies that were not
        self._paths = {each.place for each in foreign}
        self._sides = defaultdict[_Identity, list[_Side]](list)
        self._folders: dict[tuple[str, str], Path] = {}  # of each session that is here
        self._removed, self._removed_logs = set[_Identity](), set[str]()
        for watch in dict.fromkeys(each.watch for each in foreign):
            self._look_around(watch, takes_removed)

    def _look_around(self, watch: Watch, takes_removed: bool) -> None:
        agent = watch.profile
        has_siblings = watch.path.name in agent.folder_names()
        roots = (
            [watch.path.with_name(each) for each in agent.folder_names()] if has_siblings else [watch.path]
        )
        places = [replace(watch, path=each) for each in roots]
        for each in (*places, replace(imported_watch(), path=imported_folder() / agent.name)):
            for listing in listings(each):
                logs = logs_in(each, listing)
                self._paths.update(log.source for log in logs)
                for log in logs:
                    identity, owner = self._identify(watch, log.source)
                    if all(side.log.source != log.source for side in self._sides[identity]):
                        self._sides[identity].append(_Side(log, each, log))
                    if each in places:
                        self._folders.setdefault(identity[:2], owner.parent)
                if not takes_removed and listing.archive_folder / RECORD_NAME in listing.own:
                    for deletion in read_deletions(listing.folder, listing.archive_folder):
                        if deletion.action == Step.DELETE:
                            self._removed.add(self._identify(watch, deletion.path)[0])
                            self._removed_logs.add(agent.session_key(deletion.path))

    def _identify(self, watch: Watch, source: Path) -> tuple[_Identity, Path]:
        """With its session's own log."""
        agent = watch.profile
        served = agent.log_owning(source.parent, self._paths.__contains__)
        owner = served or agent.log_owning_file(source.parent, source.name)
        owner = owner or source.with_name(agent.original_name(source.name))
        trunk = agent.trunk_of(owner)
        file = os.path.relpath(agent.trunk_of(source), owner.parent)
        return _Identity(agent.name, agent.session_key(trunk) or str(trunk), file), owner

    def merge(self, foreign: Foreign) -> Merge:
        """Longer copies must come first, so that one that is about to be added needs no extending."""
        identity, owner = self._identify(foreign.watch, foreign.place)
        folder = self._folders.setdefault(identity[:2], owner.parent)
        place = Path(os.path.normpath(folder / os.path.relpath(foreign.place, owner.parent)))
        here = foreign._replace(place=place)
        try:
            with about(foreign.log.source), foreign.log.history() as theirs:
                if theirs.view.archive is None and theirs.has_unexplained_lean():
                    raise RefusedError("it is a lean file without its archive. Copy the two together.")
                return self._merge(here, theirs, identity, folder / owner.name)
        except (OSError, RolloutdError) as error:
            why = explain(error).removeprefix(f"{foreign.log.source}: ")
            ours = stores.log_for(place, foreign.watch)
            return Merge(foreign.log, Outcome.FAILED, ours, foreign.watch, folder / owner.name, error=why)

    def _merge(self, foreign: Foreign, theirs: History, identity: _Identity, owner: Path) -> Merge:
        sides = self._sides[identity]
        sides.sort(key=lambda each: each.log.source.name != foreign.place.name)
        found: dict[Outcome, _Side] = {}
        fork = b""
        for side in sides:
            outcome, comparison = _outcome_against(side.text, theirs)
            self.secrets |= comparison.secrets
            found.setdefault(outcome, side)
            fork = fork or comparison.fork
            if outcome in (Outcome.PRESENT, Outcome.HEALED):
                break
        for outcome in (Outcome.PRESENT, Outcome.HEALED, Outcome.EXTENDED):
            if outcome in found:
                side = found[outcome]
                if outcome != Outcome.PRESENT:
                    sides[sides.index(side)] = side._replace(text=foreign.log)
                own = side.log.source if foreign.place == owner else owner
                return Merge(foreign.log, outcome, side.log, side.watch, own, _size_of(theirs))
        watch, place = self._free_place(foreign, fork)
        merge = Merge(
            foreign.log,
            Outcome.DIVERGED if sides else Outcome.ADDED,
            stores.log_for(place, watch),
            watch,
            place if foreign.place == owner else owner,
            _size_of(theirs),
            sides[0].log.source if sides else None,
        )
        if identity in self._removed or self._was_removed(foreign.watch, owner):
            return replace(merge, outcome=Outcome.REMOVED)
        if theirs.view.damage:
            raise theirs.view.damage_error()
        sides.append(_Side(merge.ours, watch, foreign.log))
        return merge

    def _was_removed(self, watch: Watch, owner: Path) -> bool:
        """Then files that it has gained elsewhere stay out too."""
        session = watch.profile.session_key(owner)
        return bool(session) and session in self._removed_logs and not stores.log_for(owner).exists()

    def _free_place(self, foreign: Foreign, fork: bytes) -> tuple[Watch, Path]:
        agent, sides = foreign.watch.profile, self._sides[self._identify(foreign.watch, foreign.place)[0]]
        taken, place = {each.log.source.name for each in sides}, foreign.place
        for attempt in count():
            if place.name not in taken:
                break
            place = agent.branch_of(foreign.place, xxh3_64_hexdigest(fork, seed=attempt)[:12])
        return home_of_branch(foreign.watch, place)


def _size_of(theirs: History) -> int:
    """A plain log is taken to shrink to a third."""
    archive = theirs.view.archive
    stored = sum(block.label.compressed for block in archive.blocks()) if archive else 0
    return stored + (theirs.size - theirs.state.end.size) // 3


def _outcome_against(log: Log, theirs: History) -> tuple[Outcome, Comparison]:
    with suppress(DamagedError), log.history() as ours:  # the commonest case, at the least cost
        if have_the_same_records(ours, theirs):
            return Outcome.PRESENT, Comparison(ours.size)
    if recorded := _size_if_damaged(log):
        return _outcome_against_damaged(log, recorded, theirs)
    with log.history() as ours:
        start = max(ours.first.size, theirs.first.size)
        if start > ours.size:  # a trim has taken all that the two could be compared by
            return Outcome.DIVERGED, Comparison(0)
        their_text = partial(theirs.lines_to_merge, start)
        found = compare(partial(ours.lines_to_merge, start), their_text)
        # Text that was edited out here is still kept, and must not come back as a session of its own.
        if found.has_all_of_theirs or (
            ours.has_older_version and compare(ours.chunks, their_text).has_all_of_theirs
        ):
            return Outcome.PRESENT, found
        return Outcome.EXTENDED if found.has_all_of_ours else Outcome.DIVERGED, found


def _size_if_damaged(log: Log) -> int:
    """Of its history, as far as that is known. 0 for a sound one."""
    size = 1
    try:
        with log.view() as view:
            if view.archive:
                size = max(
                    size, view.state.end.size, view.archive.head.history_size if view.archive.head else 0
                )
                view.archive.check_frames()
            elif view.original and not view.source:
                for _ in view.original.chunks(0, view.original.size() + 1):  # to its checksum
                    pass
            return size if view.damage else 0
    except DamagedError:
        return size


def _outcome_against_damaged(log: Log, recorded: int, theirs: History) -> tuple[Outcome, Comparison]:
    """Theirs heals it if it has what can still be read here, and is long enough to have the rest."""

    def readable() -> Iterator[bytes]:
        with suppress(DamagedError), log.history() as ours:
            source = ours.view.source
            is_full = source and not ours.state.source.covers and not says_it_is_lean(source)
            yield from source.chunks(0, source.size()) if source and is_full else ours.lines_to_merge()

    found = compare(readable, theirs.lines_to_merge)
    if theirs.size >= recorded and (found.has_all_of_ours or found.has_all_of_theirs):
        return Outcome.HEALED, found
    return Outcome.PRESENT if found.has_all_of_theirs else Outcome.DIVERGED, found
