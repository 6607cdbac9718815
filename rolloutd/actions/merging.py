"""Decides what an import should do with each of another machine's logs. It changes nothing.

"Theirs" is the other machine's copy of a log, and "ours" is one that is here. `verdict_on` compares one such
pair. Where copies have diverged, each is kept as a *side* of the log. `Merger` compares theirs with every
side here, in whichever project that lies, so the outcome does not depend on the order in which machines
import from each other.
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
from rolloutd.actions.redacted import was_redacted
from rolloutd.agents.layout import NO_PROJECT
from rolloutd.archive.state import NOTHING_ARCHIVED, State
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import belonging_of
from rolloutd.catalog.foreign import Foreign, home_of_branch
from rolloutd.catalog.sessions import sessions_among
from rolloutd.catalog.targets import imported_watch
from rolloutd.errors import DamagedError, RefusedError, RolloutdError, about, explain
from rolloutd.log.masks import masks_in
from rolloutd.log.reading.comparison import (
    Comparison,
    Text,
    compare,
    have_the_same_records,
    lies_within,
    unfinished_size,
)
from rolloutd.log.reading.identity import Edges, says_it_is_lean
from rolloutd.log.reading.listing import read_deletions
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.platform.folders import imported_folder
from rolloutd.policy.actions import Step
from rolloutd.watch import Watch


class Outcome(StrEnum):
    """What importing one log means for this machine's copy of it."""

    PRESENT = "present"  # all of it is here already
    ADDED = "added"
    EXTENDED = "extended"
    DIVERGED = "diverged"
    HEALED = "healed"
    REMOVED = "removed"  # it was deleted here, so it is not imported
    FAILED = "failed"


class Verdict(NamedTuple):
    """The result of comparing another machine's copy of a log with one copy here."""

    outcome: Outcome
    comparison: Comparison
    saw_all_of_ours: bool = True  # neither damage nor a trim has hidden any of it
    is_healable: bool = False  # ours is damaged, but no worse than its own parity can heal


class _Damage(NamedTuple):
    size: int  # of the history, as far as that is known
    state: State = NOTHING_ARCHIVED  # the archive's last state, if that can be read


def verdict_on(log: Log, theirs: History) -> Verdict:
    """Compare another machine's history with a log here, and return what importing it would mean."""
    # Try the commonest case first, since it is the cheapest.
    with suppress(DamagedError), log.history() as ours:
        ours.warns_of_healing = False
        if have_the_same_records(ours, theirs) and not (ours.view.archive and ours.view.archive.healed):
            return Verdict(Outcome.PRESENT, Comparison(ours.size))
    damage = _damage_in(log, despite_parity=False)
    if damage and (lasting := _damage_in(log, despite_parity=True)):
        return _against_damaged(log, lasting, theirs)
    with log.history() as ours:
        ours.warns_of_healing = False
        verdict = _against_sound(ours, theirs)
    return verdict._replace(is_healable=damage is not None)


def _against_sound(ours: History, theirs: History) -> Verdict:
    start = max(ours.first.size, theirs.first.size)
    if start > ours.size:  # a trim has taken all that the two could be compared by
        return Verdict(Outcome.DIVERGED, Comparison(0), saw_all_of_ours=False)
    their_text = partial(theirs.lines_to_merge, start)
    found = compare(partial(ours.lines_to_merge, start), their_text)
    if found.has_all_of_theirs or _is_older_version(ours, their_text):
        return Verdict(Outcome.PRESENT, found)
    # What is added to a file that is rewritten whole must not be joined to the middle of its last line.
    if not found.has_all_of_ours or (ours.view.source and not ours.is_transcript and ours.ends_mid_line()):
        return Verdict(Outcome.DIVERGED, found, saw_all_of_ours=not start)
    unfinished = unfinished_size(theirs)
    adds_nothing = unfinished and sum(map(len, their_text())) - unfinished <= found.shared
    return Verdict(Outcome.PRESENT if adds_nothing else Outcome.EXTENDED, found)


def _is_older_version(ours: History, theirs: Text) -> bool:
    """Return whether all of their text is in our history, counting its earlier versions.

    Text that was edited out here is still kept there, and must not come back.
    """
    if not (ours.generation_start or ours.has_older_version):
        return False
    return compare(ours.chunks, theirs).has_all_of_theirs or lies_within(ours.chunks, theirs)


def _damage_in(log: Log, *, despite_parity: bool) -> _Damage | None:
    """Return what is known of a damaged log, or None if it is sound.

    With `despite_parity`, only damage that its parity cannot heal counts.
    """
    damage = _Damage(1)
    try:
        with log.view() as view:
            if despite_parity:
                view.use_parity()
            if archive := view.archive:
                size = max(1, view.state.end.size, archive.head.history_size if archive.head else 0)
                damage = _Damage(size, NOTHING_ARCHIVED if archive.is_short else view.state)
                archive.check_frames()
            elif view.is_packed:
                damage = _Damage(max(1, log.facts_of(view).history_size))
                for _ in log.texts_in_packs():
                    pass
            elif view.original and not view.source:
                # Read to the end, so that its checksum is checked.
                for _ in view.original.chunks(0, view.original.size() + 1):
                    pass
            return damage if view.damage else None
    except DamagedError:
        return damage


def _against_damaged(log: Log, damage: _Damage, theirs: History) -> Verdict:
    """Return the verdict on their copy of a log that is damaged here.

    Theirs heals ours if it has all that can still be read here, and fits all that is known of the rest.
    """

    def readable() -> Iterator[bytes]:
        with suppress(DamagedError), log.history() as ours:
            source = ours.view.source
            is_full = source and not ours.state.source.covers and not says_it_is_lean(source)
            yield from source.chunks(0, source.size()) if source and is_full else ours.lines_to_merge()

    found = compare(readable, theirs.lines_to_merge)
    saw_all = found.has_all_of_ours and found.shared >= damage.size
    if found.has_all_of_ours and (saw_all or _has_the_rest(theirs, damage)):
        return Verdict(Outcome.HEALED, found, saw_all)
    return Verdict(Outcome.PRESENT if found.has_all_of_theirs else Outcome.DIVERGED, found, saw_all)


def _has_the_rest(theirs: History, damage: _Damage) -> bool:
    """Return whether their copy fits what is known of the unreadable part of ours.

    The archive's last state has a hash of the file's first and last bytes, unless that was a lean file.
    Without that hash, only the sizes are compared.
    """
    state, cursor = damage.state, damage.state.source
    if cursor.offset and cursor.offset == state.end.size - state.start.size and not cursor.lean_size:
        edges = Edges()
        for chunk in theirs.chunks(state.start.size, state.end.size):
            edges = edges.then(chunk)
        return edges.digest == cursor.edges
    return theirs.size == damage.size or sum(map(len, theirs.lines_to_merge())) >= damage.size


def shows_a_redaction(history: History) -> bool:
    """Return whether any line has a mask, which is what a redaction leaves in place of a secret."""
    return any(map(masks_in, history.lines()))


@dataclass(eq=False)
class Merge:
    """The decision on one of another machine's logs, with the log here that it goes to."""

    theirs: Log
    outcome: Outcome
    ours: Log  # the log here, which may not exist yet
    watch: Watch
    owner: Path  # its session's own log here
    size: int = 0  # roughly the disk space that it will take
    beside: Path | None = None  # the side that it has diverged from
    error: str = ""
    needs_repair: bool = False  # whether ours must be healed from its parity before anything is added


class _Identity(NamedTuple):
    """What the copies of one file have in common, on any machine."""

    agent: str
    session: str
    file: str


class _Side(NamedTuple):
    """One copy of a log that is here, or will be once the import is done."""

    log: Log
    watch: Watch
    text: Log  # what to compare with: `log`, or another machine's copy that it is about to take in
    is_superseded: bool = False  # it was left in a project that its session has moved from


class Merger:
    """Decides on other machines' logs one by one, allowing for those that it has already decided to take."""

    def __init__(self, catalog: Catalog, foreign: Sequence[Foreign], *, takes_removed: bool) -> None:
        self.secrets: set[str] = set()  # redacted here, and learnt from the copies that were not
        self._takes_removed = takes_removed
        # This has the new id of each session that goes by another id here, by the path of its own log there.
        self._new_ids: dict[Path, str] = {}
        self._paths = {each.place for each in foreign}
        self._sides = defaultdict[_Identity, list[_Side]](list)
        self._folders: dict[tuple[str, str], Path] = {}  # the folder of each session here, by agent and id
        self._removed, self._removed_logs = set[_Identity](), set[str]()
        for watch in dict.fromkeys(each.watch for each in foreign):
            self._look_around(catalog, watch)

    def _look_around(self, catalog: Catalog, watch: Watch) -> None:
        """Note the logs that this watch's agent has here, and those that were deleted here."""
        agent = watch.profile
        has_siblings = watch.path.name in agent.folder_names()
        roots = agent.roots_with(watch.path) if has_siblings else [watch.path]
        places = [replace(watch, path=each) for each in roots]
        elsewhere = replace(imported_watch(), path=imported_folder() / agent.name)
        found = [folder for each in (*places, elsewhere) for folder in catalog.folders(each)]
        sessions = sessions_among(found)
        self._paths.update(log.source for session in sessions for log in session.logs)
        for session in sessions:
            superseded = session.superseded_logs()
            for member in session.members:
                log, (identity, owner) = member.log, self._identify(watch, member.log.source)
                if all(side.log.source != log.source for side in self._sides[identity]):
                    self._sides[identity].append(_Side(log, member.watch, log, log in superseded))
                if member.watch is not elsewhere and NO_PROJECT not in owner.parts:
                    self._folders.setdefault(identity[:2], agent.standing_for(owner).parent)
        for listing in (each.listing for each in found if not self._takes_removed):
            for deletion in read_deletions(listing.folder, listing.records):
                if deletion.action == Step.DELETE:
                    self._removed.add(self._identify(watch, deletion.path)[0])
                    self._removed_logs.add(agent.resume_id(deletion.path))

    def _identify(self, watch: Watch, source: Path) -> tuple[_Identity, Path]:
        """Return the identity of a file, and the path of its session's own log."""
        agent = watch.profile
        owner = belonging_of(watch, source, self._paths.__contains__).owner
        trunk = agent.trunk_of(owner)
        file = os.path.relpath(agent.trunk_of(source), owner.parent)
        return _Identity(agent.name, agent.resume_id(trunk) or str(trunk), file), owner

    def is_own_log(self, foreign: Foreign) -> bool:
        """Return whether this is a session's own log, as opposed to one of its side files."""
        return self._identify(foreign.watch, foreign.place)[1] == foreign.place

    def merge(self, foreign: Foreign) -> Merge:
        """Decide what becomes of one log. An error is returned as a merge that has failed.

        Call this for sessions' own logs first, and for longer copies before shorter ones. Then side files can
        follow their log, and a log that is about to be added needs no extending.
        """
        here, identity, owner = self._placed_here(foreign)
        try:
            with about(foreign.log.source), foreign.log.history() as theirs:
                if theirs.view.archive is None and theirs.has_unexplained_lean():
                    raise RefusedError("it is a lean file without its archive. Copy the two together.")
                merge = self._merge(here, theirs, identity, owner)
        except (OSError, RolloutdError) as error:
            why = explain(error).removeprefix(f"{foreign.log.source}: ")
            ours = stores.log_for(here.place, foreign.watch)
            return Merge(foreign.log, Outcome.FAILED, ours, foreign.watch, owner, error=why)
        kept_as = foreign.watch.profile.original_name(merge.ours.source.name)
        if here.place == owner and kept_as != owner.name and merge.outcome != Outcome.REMOVED:
            self._new_ids[foreign.log.source] = Path(kept_as).stem
            self._new_ids[_their_home(foreign) / foreign.place.stem] = Path(kept_as).stem
        return merge

    def _placed_here(self, foreign: Foreign) -> tuple[Foreign, _Identity, Path]:
        """Return the log with the place that it belongs in here, its identity, and its session's own log.

        The place is in the project where its session is here, and under the id that its side has here.
        """
        watch, place = foreign.watch, foreign.place
        identity, owner = self._identify(watch, place)
        if NO_PROJECT in owner.parts:
            if new_id := self._new_ids.get(_their_home(foreign) / owner.stem):
                place = Path(str(place).replace(owner.stem, new_id))
                identity, owner = self._identify(watch, place)
            return (
                foreign._replace(place=place),
                identity,
                self._folders.get(identity[:2], owner.parent) / owner.name,
            )
        their_owner = os.path.normpath(foreign.log.source.parent / os.path.relpath(owner, place.parent))
        if place != owner and (new_id := self._new_ids.get(Path(their_owner))):
            parts = (new_id if each == owner.stem else each for each in place.relative_to(owner.parent).parts)
            self._paths.add(owner.with_stem(new_id))
            place = owner.parent.joinpath(*parts)
            identity, owner = self._identify(watch, place)
        theirs = watch.profile.standing_for(owner).parent
        ours = self._folders.setdefault(identity[:2], theirs)
        if ours != theirs:
            place, owner = (
                Path(os.path.normpath(ours / os.path.relpath(each, theirs))) for each in (place, owner)
            )
        return foreign._replace(place=place), identity, owner

    def _merge(self, foreign: Foreign, theirs: History, identity: _Identity, owner: Path) -> Merge:
        sides = self._sides[identity]
        sides.sort(key=lambda each: (each.is_superseded, each.log.source.name != foreign.place.name))
        found: dict[Outcome, tuple[_Side, Verdict]] = {}
        fork, may_unmask = b"", False
        for side in sides:
            verdict = verdict_on(side.text, theirs)
            self.secrets |= verdict.comparison.secrets
            # Lines that went to a superseded side would be in neither `show` nor `restore`.
            has_it_all = verdict.outcome == Outcome.PRESENT and Outcome.EXTENDED not in found
            if has_it_all or not side.is_superseded:
                found.setdefault(verdict.outcome, (side, verdict))
            fork = fork or verdict.comparison.fork
            may_unmask |= not verdict.saw_all_of_ours and was_redacted(side.log.source)
            if Outcome.PRESENT in found or Outcome.HEALED in found:
                break
        if (
            may_unmask
            and Outcome.PRESENT not in found
            and not (self._takes_removed or shows_a_redaction(theirs))
        ):
            raise RefusedError(
                "it may hold a secret that was redacted here, in lines that are now damaged or trimmed. "
                "To take it all the same, give --with-removed, and then run `rolloutd redact` again."
            )
        for outcome in (Outcome.PRESENT, Outcome.HEALED, Outcome.EXTENDED):
            if outcome in found:
                side, verdict = found[outcome]
                if outcome != Outcome.PRESENT:
                    sides[sides.index(side)] = side._replace(text=foreign.log)
                own = side.log.source if foreign.place == owner else owner
                needs_repair = verdict.is_healable and side.text is side.log
                outcome = Outcome.HEALED if needs_repair and outcome == Outcome.PRESENT else outcome
                return Merge(
                    foreign.log,
                    outcome,
                    side.log,
                    side.watch,
                    own,
                    _size_of(theirs),
                    needs_repair=needs_repair,
                )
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
        """Return whether the session with this own log was deleted here.

        If so, the files that it has gained elsewhere stay out too.
        """
        session = watch.profile.resume_id(owner)
        return bool(session) and session in self._removed_logs and not stores.log_for(owner).exists()

    def _free_place(self, foreign: Foreign, fork: bytes) -> tuple[Watch, Path]:
        """Return the watch and path for a new log, under a name that none of its other sides has."""
        agent, sides = foreign.watch.profile, self._sides[self._identify(foreign.watch, foreign.place)[0]]
        taken, place = {each.log.source.name for each in sides}, foreign.place
        for attempt in count():
            if place.name not in taken:
                break
            place = agent.branch_of(foreign.place, xxh3_64_hexdigest(fork, seed=attempt)[:12])
        return home_of_branch(foreign.watch, place)


def _their_home(foreign: Foreign) -> Path:
    """Return the folder over there that holds the agent's side folders: its home, or a vault."""
    depth = os.path.relpath(foreign.place, foreign.watch.path.parent).count("/")
    return foreign.log.source.parents[: depth + 1][-1]


def _size_of(theirs: History) -> int:
    """Estimate the disk space that a history will take here. Plain text is taken to shrink to a third."""
    archive = theirs.view.archive
    stored = sum(block.label.compressed for block in archive.blocks()) if archive else 0
    return stored + (theirs.size - theirs.state.end.size) // 3
