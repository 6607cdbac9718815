"""Decides what an import should do with each of another machine's logs. It changes nothing.

"Theirs" is the other machine's copy of a log, and "ours" is one that is here. Where copies have diverged,
each is kept as a *side* of the log. `Merger` compares theirs with every side here, in whichever project that
lies, so the outcome does not depend on the order in which machines import from each other.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd import stores
from rolloutd.actions.recorded import Handled, is_covered, marks_in
from rolloutd.actions.verdicts import Outcome, Verdict, verdict_on
from rolloutd.agents.layout import NO_PROJECT
from rolloutd.archive.diff import split_lines
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import belonging_of
from rolloutd.catalog.foreign import Foreign, home_of_branch
from rolloutd.catalog.keys import Key, key_of
from rolloutd.catalog.sessions import sessions_among
from rolloutd.catalog.targets import imported_watch
from rolloutd.errors import BusyError, RefusedError, RolloutdError, about, explain
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.masks import masks_in
from rolloutd.log.reading.listing import Deletion, read_deletions
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import Redactor
from rolloutd.log.spots import marks_of
from rolloutd.platform.folders import imported_folder, state_folder
from rolloutd.policy.actions import Rule, Step
from rolloutd.stores.record import Record, Removal, Revision
from rolloutd.watch import Watch


class Takes(Enum):
    """Which sessions an import takes even though they have been removed."""

    NOTHING_REMOVED = auto()
    CONTINUED = auto()  # It takes one that another machine has removed, if that has gone on since.
    REMOVED = auto()


@dataclass(eq=False)
class Merge:
    """The decision on one of another machine's logs, with the log here that it goes to."""

    theirs: Log
    outcome: Outcome
    ours: Log  # the log here, which may not exist yet
    watch: Watch
    owner: Path  # its session's own log here
    key: Key
    size: int = 0  # roughly the disk space that it will take
    beside: Path | None = None  # the side that it has diverged from
    error: str = ""
    needs_repair: bool = False  # whether ours must be healed from its parity before anything is added
    shared: int = 0  # So many bytes of it are here already.
    lags: bool = False  # The agent's own file lacks lines that an earlier import has brought.
    is_busy: bool = False  # It has failed only because the agent is using the session.

    def fail(self, error: Exception) -> None:
        self.outcome, self.is_busy = Outcome.FAILED, isinstance(error, BusyError)
        self.error = explain(error).removeprefix(f"{self.theirs.source}: ")


class _Identity(NamedTuple):
    """The agent, session and file name that the copies of one file have in common, on any machine."""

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

    def __init__(self, catalog: Catalog, foreign: Sequence[Foreign], record: Record, takes: Takes) -> None:
        self.redactor: Redactor | None = None  # This has the secrets that count as overwritten in every copy.
        self._takes_removed, self._takes_continued = takes == Takes.REMOVED, takes == Takes.CONTINUED
        self._record, self._handled = record, Handled()
        # This has the new id of each session that goes by another id here, by the path of its own log there.
        self._new_ids: dict[Path, str] = {}
        self._paths = {each.place for each in foreign}
        self._neighbours: dict[Path, Log] = {}
        self._identities: dict[tuple[Path, Log | None], tuple[_Identity, Path]] = {}
        self._sides = defaultdict[_Identity, list[_Side]](list)
        self._folders: dict[tuple[str, str], Path] = {}  # the folder of each session here, by agent and id
        self._removals, self._arriving = record.removals(), set[Path]()
        self._recorded = {each[:2] for each in record.of_kind(Removal)}
        self._revisions = defaultdict[Key, list[Revision]](list)
        for each in record.of_kind(Revision):
            self._revisions[Key(*each[:3])].append(each)
        for watch in dict.fromkeys(each.watch for each in foreign):
            self._look_around(catalog, watch)

    def _look_around(self, catalog: Catalog, watch: Watch) -> None:
        """Index this machine's logs and deletions for one agent, to match the incoming logs against."""
        agent = watch.profile
        has_siblings = watch.path.name in agent.folder_names()
        roots = agent.roots_with(watch.path) if has_siblings else [watch.path]
        places = [replace(watch, path=each) for each in roots]
        homes = (each for each in catalog.watches if each.profile is agent and agent.offered_method)
        places += [each.with_method(agent.offered_method) for each in homes if each.path not in roots]
        elsewhere = replace(imported_watch(), path=imported_folder() / agent.name)
        found = [folder for each in (*places, elsewhere) for folder in catalog.folders(each)]
        sessions = sessions_among(found)
        self._paths.update(log.source for session in sessions for log in session.logs)
        for session in sessions:
            superseded = session.superseded_logs()
            for member in session.members:
                log, (identity, owner) = member.log, self._identify(watch, member.log.source, member.log)
                if all(side.log.source != log.source for side in self._sides[identity]):
                    self._sides[identity].append(_Side(log, member.watch, log, log in superseded))
                if member.watch is not elsewhere and NO_PROJECT not in owner.parts:
                    self._folders.setdefault(identity[:2], agent.standing_for(owner).parent)
        for listing in (each.listing for each in found):
            for deletion in read_deletions(listing.folder, listing.records):
                self.note_deletion(watch, deletion)

    def note_deletion(self, watch: Watch, deletion: Deletion) -> None:
        """Keep a log out of the import because a folder's own list of deletions names it.

        This does nothing if the record of deletions and redactions, which machines share, knows of its
        session. The folder's list has what quotas and `prune` have deleted, and what `rm` did before that
        record existed.
        """
        agent, owner = watch.profile, self._identify(watch, deletion.path)[1]
        key, is_whole = key_of(agent, deletion.path, owner), bool(agent.resume_id(deletion.path))
        if deletion.action == Step.DELETE and key[:2] not in self._recorded:
            removal = Removal(*key, is_whole, "", float(deletion.time))
            self._removals.setdefault(key[:2], []).append(removal)
            self._record.add([removal] if deletion.rule == Rule.REQUEST else [])

    def _identify(self, watch: Watch, source: Path, log: Log | None = None) -> tuple[_Identity, Path]:
        """Return what identifies a file on any machine, and the path of its session's main log."""
        if (source, log) not in self._identities:
            agent = watch.profile
            owner = belonging_of(watch, source, self._paths.__contains__, log).owner
            trunk, own = agent.trunk_of(owner), agent.trunk_of(source)
            file = own.name if source == owner else os.path.relpath(own, owner.parent)
            self._identities[source, log] = (
                _Identity(agent.name, agent.resume_id(trunk) or str(trunk), file),
                owner,
            )
        return self._identities[source, log]

    def in_order(self, foreign: Sequence[Foreign]) -> list[Foreign]:
        """Sort logs for `merge`: sessions' own logs first, and longer copies of a file before shorter ones.

        Then subagent logs and tool results can follow their session's log, and a log that is about to be
        added needs no extending.
        """
        known = {each.log: self._identify(each.watch, each.place, each.log) for each in foreign}
        copies = Counter(identity for identity, _ in known.values())

        def rank(each: Foreign) -> tuple[bool, int, tuple[str, int, int]]:
            identity, owner = known[each.log]
            facts = each.log.listed_facts() if copies[identity] > 1 else None
            return owner != each.place, -facts.history_size if facts else 0, each.log.reading_order()

        return sorted(foreign, key=rank)

    def key_of(self, foreign: Foreign) -> Key:
        owner = self._identify(foreign.watch, foreign.place, foreign.log)[1]
        return key_of(foreign.watch.profile, foreign.place, owner)

    def merge(self, foreign: Foreign) -> Merge:
        """Decide what an import does with another machine's log. An error is returned as a failed merge."""
        here, identity, owner = self._placed_here(foreign)
        key = key_of(foreign.watch.profile, here.place, owner)
        try:
            with about(foreign.log.source), foreign.log.history() as theirs:
                if not (theirs.view.archive or theirs.view.is_packed) and theirs.has_unexplained_lean():
                    raise RefusedError("it is a lean file without its archive. Copy the two together.")
                merge = self._merge(here, theirs, self._sides[identity], key, owner)
        except (OSError, RolloutdError) as error:
            ours = stores.log_for(here.place, foreign.watch)
            merge = Merge(foreign.log, Outcome.FAILED, ours, foreign.watch, owner, key)
            merge.fail(error)
            return merge
        kept_as = foreign.watch.profile.original_name(merge.ours.source.name)
        if here.place == owner and kept_as != owner.name and merge.outcome != Outcome.REMOVED:
            self._new_ids[foreign.log.source] = Path(kept_as).stem
            self._new_ids[_their_home(foreign) / foreign.place.stem] = Path(kept_as).stem
        return merge

    def _placed_here(self, foreign: Foreign) -> tuple[Foreign, _Identity, Path]:
        """Return another machine's log with its path here, its identity, and its session's main log.

        The path is in the project where its session is here, and under the id that this copy of the session
        has here, if copies have diverged.
        """
        watch, place = foreign.watch, foreign.place
        identity, owner = self._identify(watch, place, foreign.log)
        if NO_PROJECT in owner.parts:
            if new_id := self._new_ids.get(_their_home(foreign) / owner.stem):
                place = Path(str(place).replace(owner.stem, new_id))
                identity, owner = self._identify(watch, place, foreign.log)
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
            identity, owner = self._identify(watch, place, foreign.log)
        theirs = watch.profile.standing_for(owner).parent
        ours = self._folders.setdefault(identity[:2], theirs)
        if ours != theirs:
            place, owner = (
                Path(os.path.normpath(ours / os.path.relpath(each, theirs))) for each in (place, owner)
            )
        return foreign._replace(place=place), identity, owner

    def _merge(self, foreign: Foreign, theirs: History, sides: list[_Side], key: Key, owner: Path) -> Merge:
        sides.sort(key=lambda each: (each.is_superseded, each.log.source.name != foreign.place.name))
        found, fork = self._compare(foreign, theirs, sides, key)
        for outcome in (Outcome.PRESENT, Outcome.HEALED, Outcome.UPDATED, Outcome.EXTENDED):
            if outcome in found:
                side, verdict = found[outcome]
                own = side.log.source if foreign.place == owner else owner
                merge = Merge(foreign.log, outcome, side.log, side.watch, own, key, _size_of(theirs))
                merge.shared, merge.lags = verdict.comparison.shared, verdict.lags
                merge.needs_repair = verdict.is_healable and side.text is side.log
                if outcome == Outcome.PRESENT:
                    return replace(merge, outcome=Outcome.HEALED) if merge.needs_repair else merge
                if outcome == Outcome.EXTENDED and self._adds_removed_lines(key, theirs, merge.shared):
                    return replace(merge, outcome=Outcome.REMOVED)
                if outcome != Outcome.HEALED and foreign.watch.profile.is_running(own):
                    raise BusyError(
                        f"{foreign.watch.profile.label} has this session open here. Quit it first."
                    )
                sides[sides.index(side)] = side._replace(text=foreign.log)
                return merge
        watch, place = self._free_place(foreign, sides, fork)
        own, outcome = (
            place if foreign.place == owner else owner,
            Outcome.DIVERGED if sides else Outcome.ADDED,
        )
        merge = Merge(foreign.log, outcome, self._log_for(place, watch), watch, own, key, _size_of(theirs))
        merge.beside = sides[0].log.source if sides else None
        if self._was_removed(merge, theirs):
            return replace(merge, outcome=Outcome.REMOVED)
        if theirs.view.damage:
            raise theirs.view.damage_error()
        sides.append(_Side(merge.ours, watch, foreign.log))
        self._arriving.add(place)
        return merge

    def _compare(
        self, foreign: Foreign, theirs: History, sides: list[_Side], key: Key
    ) -> tuple[dict[Outcome, tuple[_Side, Verdict]], bytes]:
        """Compare another machine's log with each copy here, and return the first copy with each verdict.

        Also return the first line of the other machine's log that differs from a copy here. Raise if taking
        that log might bring back a secret whose redaction was not recorded.
        """
        found: dict[Outcome, tuple[_Side, Verdict]] = {}
        fork, may_unmask, is_only_masked = b"", False, False
        for side in sides:
            verdict = verdict_on(side.text, theirs, self.redactor)
            if key in self._revisions:
                verdict = verdict._replace(
                    outcome=self._by_revisions(key, side.text, theirs, foreign.log, verdict)
                )
            # Lines that went to a superseded side would be in neither `show` nor `restore`.
            has_it_all = verdict.outcome == Outcome.PRESENT and Outcome.EXTENDED not in found
            if has_it_all or not side.is_superseded:
                found.setdefault(verdict.outcome, (side, verdict))
            fork = fork or verdict.comparison.fork
            is_only_masked |= verdict.comparison.is_only_masked
            may_unmask |= not verdict.saw_all_of_ours and _was_redacted_unrecorded(side.log.source)
            if Outcome.PRESENT in found or Outcome.HEALED in found:
                break
        if is_only_masked and found.keys() <= {Outcome.DIVERGED}:
            raise RefusedError(
                "a secret was redacted in this copy or in the one here, by a release that kept no record of "
                "where. Run `rolloutd redact` on the machine that still has the secret, and then try again."
            )
        is_risky = may_unmask and Outcome.PRESENT not in found and not self._takes_removed
        if is_risky and not any(map(masks_in, theirs.lines())):
            raise RefusedError(
                "it may hold a secret that was redacted here, in lines that are now damaged or trimmed. "
                "To take it all the same, give --with-removed, and then run `rolloutd redact` again."
            )
        return found, fork

    def _by_revisions(self, key: Key, ours: Log, history: History, theirs: Log, verdict: Verdict) -> Outcome:
        """Return the import's outcome for a file that its agent rewrote, given its outdated versions."""
        is_the_same = verdict.comparison.has_all_of_ours and verdict.comparison.has_all_of_theirs
        if (
            is_the_same
            or not verdict.saw_all_of_ours
            or (history.is_transcript and verdict.outcome != Outcome.DIVERGED)
        ):
            return verdict.outcome
        older, newer = sorted((ours, theirs), key=_last_written)
        marks, written = marks_in(older), _last_written(older)
        if marks and written < _last_written(newer):
            for each in self._revisions[key]:
                if (
                    each.marks.startswith(marks)
                    if history.is_transcript
                    else each.marks == marks and written <= each.time
                ):
                    return Outcome.UPDATED if older is ours else Outcome.PRESENT
        return verdict.outcome

    def _removals_of(self, key: Key) -> list[Removal]:
        return [] if self._takes_removed else self._removals.get(key[:2], [])

    def _adds_removed_lines(self, key: Key, theirs: History, shared: int) -> bool:
        """Return whether the first line that another machine's copy would add is recorded as deleted."""
        if not (removals := self._removals_of(key)):
            return False
        marks, at = "", 0
        for line in split_lines(theirs.lines_to_merge(), LONGEST_PARSED_LINE):
            marks += marks_of([line])
            if (at := at + len(line)) > shared:
                break
        return is_covered(key, marks, removals)

    def _was_removed(self, merge: Merge, theirs: History) -> bool:
        """Return whether a file that is not here must stay out, since it or its session was removed.

        A transcript with turns that the removed one lacked stays out of the machine that removed it. A note
        that was written after its removal is a new one.
        """
        removals, is_side_file = self._removals_of(merge.key), merge.owner != merge.ours.source
        if is_side_file and any(each.is_whole for each in removals):
            return not (merge.owner in self._arriving or stores.log_for(merge.owner).exists())
        if not (removals := [each for each in removals if each.file == merge.key.file or each.is_whole]):
            return False
        if not theirs.is_transcript:
            return _last_written(merge.theirs) <= max(each.time for each in removals)
        if any(each in self._handled or not each.marks for each in removals):
            return True
        marks = marks_of(theirs.lines_to_merge())
        goes_on = not self._takes_continued and any(marks.startswith(each.marks) for each in removals)
        return goes_on or is_covered(merge.key, marks, removals)

    def _log_for(self, place: Path, watch: Watch) -> Log:
        """Return the log that an import will create at this path.

        Finding how a folder's logs are stored is slow, so that is done once.
        """
        neighbour = self._neighbours.get(place.parent)
        if neighbour is None or neighbour.store != "vault":
            self._neighbours[place.parent] = stores.log_for(place, watch)
            return self._neighbours[place.parent]
        return neighbour.under(neighbour.names.of(place))

    def _free_place(self, foreign: Foreign, sides: list[_Side], fork: bytes) -> tuple[Watch, Path]:
        """Return the watch and path for an imported log, under a name that no diverged copy of it has."""
        agent = foreign.watch.profile
        taken, place = {each.log.source.name for each in sides}, foreign.place
        for attempt in count():
            if place.name not in taken:
                break
            place = agent.branch_of(foreign.place, xxh3_64_hexdigest(fork, seed=attempt)[:12])
        return home_of_branch(foreign.watch, place)


def _their_home(foreign: Foreign) -> Path:
    """Return the other machine's folder above the agent's folders: the agent's home, or its archived copy."""
    depth = os.path.relpath(foreign.place, foreign.watch.path.parent).count("/")
    return foreign.log.source.parents[: depth + 1][-1]


def _size_of(theirs: History) -> int:
    """Estimate the disk space that a history will take here. Plain text is taken to shrink to a third."""
    archive = theirs.view.archive
    stored = sum(block.label.compressed for block in archive.blocks()) if archive else 0
    return stored + (theirs.size - theirs.state.end.size) // 3


def _last_written(log: Log) -> float:
    return facts.last_written if (facts := log.facts()) else 0


def _was_redacted_unrecorded(source: Path) -> bool:
    """Return whether release 0.2.3 has redacted a log of this name. It noted that, but no positions."""
    return (state_folder() / "redacted" / xxh3_64_hexdigest(os.fsencode(source.name))).exists()
