"""Decides what becomes of each of another machine's logs. It changes nothing.

A log is compared with every side of its namesake here, in whichever project that lies. So the outcome does
not depend on the order in which machines import from each other.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd import stores
from rolloutd.agents.agent import NO_PROJECT
from rolloutd.errors import RefusedError, RolloutdError, about, explain
from rolloutd.history.deletions import read_deletions
from rolloutd.history.log import Log
from rolloutd.history.reader import History
from rolloutd.planning.actions import Step
from rolloutd.sessions.elsewhere import Foreign, home_of_branch
from rolloutd.sessions.inventory import imported_watch, listings
from rolloutd.sessions.outcomes import Outcome, Verdict, shows_a_redaction, verdict_on
from rolloutd.sessions.redacted import was_redacted
from rolloutd.sessions.session import sessions_among
from rolloutd.system.data import imported_folder
from rolloutd.watch import Watch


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
    needs_repair: bool = False  # from its own parity, before anything is added to it


class _Identity(NamedTuple):
    """What the copies of one file have in common, on any machine."""

    agent: str
    session: str
    file: str


class _Side(NamedTuple):
    log: Log
    watch: Watch
    text: Log  # another machine's, if that is about to be taken in
    is_superseded: bool = False  # it was left in a project that its session has moved from


class Merger:
    def __init__(self, foreign: Sequence[Foreign], *, takes_removed: bool) -> None:
        self.secrets: set[str] = set()  # redacted here, and learnt from the copies that were not
        self._takes_removed = takes_removed
        self._new_ids: dict[Path, str] = {}  # by their own log, of sessions that go by another id here
        self._paths = {each.place for each in foreign}
        self._sides = defaultdict[_Identity, list[_Side]](list)
        self._folders: dict[tuple[str, str], Path] = {}  # of each session that is here
        self._removed, self._removed_logs = set[_Identity](), set[str]()
        for watch in dict.fromkeys(each.watch for each in foreign):
            self._look_around(watch)

    def _look_around(self, watch: Watch) -> None:
        agent = watch.profile
        has_siblings = watch.path.name in agent.folder_names()
        roots = agent.roots_with(watch.path) if has_siblings else [watch.path]
        places = [replace(watch, path=each) for each in roots]
        elsewhere = replace(imported_watch(), path=imported_folder() / agent.name)
        found = [(each, list(listings(each))) for each in (*places, elsewhere)]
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
        for listing in (listing for _, each in found for listing in each if not self._takes_removed):
            for deletion in read_deletions(listing.folder, listing.records):
                if deletion.action == Step.DELETE:
                    self._removed.add(self._identify(watch, deletion.path)[0])
                    self._removed_logs.add(agent.resume_id(deletion.path))

    def _identify(self, watch: Watch, source: Path) -> tuple[_Identity, Path]:
        """With its session's own log."""
        agent = watch.profile
        served = agent.log_owning(source.parent, self._paths.__contains__)
        owner = served or agent.log_owning_file(source.parent, source.name)
        owner = owner or source.with_name(agent.original_name(source.name))
        trunk = agent.trunk_of(owner)
        file = os.path.relpath(agent.trunk_of(source), owner.parent)
        return _Identity(agent.name, agent.resume_id(trunk) or str(trunk), file), owner

    def is_own_log(self, foreign: Foreign) -> bool:
        return self._identify(foreign.watch, foreign.place)[1] == foreign.place

    def merge(self, foreign: Foreign) -> Merge:
        """Sessions' own logs must come first, and longer copies before shorter ones.

        Then side files can follow their log, and one that is about to be added needs no extending.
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
        """In the project where its session is here, and under the id that its side has here."""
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
        """Then files that it has gained elsewhere stay out too."""
        session = watch.profile.resume_id(owner)
        return bool(session) and session in self._removed_logs and not stores.log_for(owner).exists()

    def _free_place(self, foreign: Foreign, fork: bytes) -> tuple[Watch, Path]:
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
    """A plain log is taken to shrink to a third."""
    archive = theirs.view.archive
    stored = sum(block.label.compressed for block in archive.blocks()) if archive else 0
    return stored + (theirs.size - theirs.state.end.size) // 3
