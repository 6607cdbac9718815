"""What another machine's copy of a log means for one that is here. It changes nothing."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from rolloutd.archive.state import NOTHING_ARCHIVED, State
from rolloutd.errors import DamagedError
from rolloutd.history.comparison import (
    Comparison,
    Text,
    compare,
    have_the_same_records,
    lies_within,
    unfinished_size,
)
from rolloutd.history.identity import Edges, says_it_is_lean
from rolloutd.history.log import Log
from rolloutd.history.reader import History
from rolloutd.redaction.masks import masks_in


class Outcome(StrEnum):
    PRESENT = "present"  # all of it is here already
    ADDED = "added"
    EXTENDED = "extended"
    DIVERGED = "diverged"
    HEALED = "healed"
    REMOVED = "removed"  # here, so it stays out
    FAILED = "failed"


class Verdict(NamedTuple):
    outcome: Outcome
    comparison: Comparison
    saw_all_of_ours: bool = True  # neither damage nor a trim has hidden any of it
    is_healable: bool = False  # ours is damaged, but no worse than its own parity can heal


class _Damage(NamedTuple):
    size: int  # of the history, as far as that is known
    state: State = NOTHING_ARCHIVED  # if its last one can be read


def verdict_on(log: Log, theirs: History) -> Verdict:
    with suppress(DamagedError), log.history() as ours:  # the commonest case, at the least cost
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
    """Text that was edited out here is still kept, and must not come back."""
    if not (ours.generation_start or ours.has_older_version):
        return False
    return compare(ours.chunks, theirs).has_all_of_theirs or lies_within(ours.chunks, theirs)


def _damage_in(log: Log, *, despite_parity: bool) -> _Damage | None:
    damage = _Damage(1)
    try:
        with log.view() as view:
            if despite_parity:
                view.use_parity()
            if archive := view.archive:
                size = max(1, view.state.end.size, archive.head.history_size if archive.head else 0)
                damage = _Damage(size, NOTHING_ARCHIVED if archive.is_short else view.state)
                archive.check_frames()
            elif view.original and not view.source:
                for _ in view.original.chunks(0, view.original.size() + 1):  # to its checksum
                    pass
            return damage if view.damage else None
    except DamagedError:
        return damage


def _against_damaged(log: Log, damage: _Damage, theirs: History) -> Verdict:
    """Theirs heals it if it has what can still be read here, and all that is known of the rest fits."""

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
    """The last state has a hash of the file's first and last bytes, unless that was a lean one."""
    state, cursor = damage.state, damage.state.source
    if cursor.offset and cursor.offset == state.end.size - state.start.size and not cursor.lean_size:
        edges = Edges()
        for chunk in theirs.chunks(state.start.size, state.end.size):
            edges = edges.then(chunk)
        return edges.digest == cursor.edges
    return theirs.size == damage.size or sum(map(len, theirs.lines_to_merge())) >= damage.size


def shows_a_redaction(history: History) -> bool:
    return any(map(masks_in, history.lines()))
