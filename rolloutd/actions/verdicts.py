"""Compares another machine's copy of a log, "theirs", with one that is here, "ours". It changes nothing.

Both are compared as they will be once every secret that is known to be redacted has been overwritten.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from rolloutd.archive.state import NOTHING_ARCHIVED, State
from rolloutd.errors import DamagedError
from rolloutd.log.reading.comparison import (
    Comparison,
    Text,
    compare,
    have_the_same_records,
    lies_within,
    unfinished_size,
)
from rolloutd.log.reading.identity import Edges, digest_of, says_it_is_lean
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import Redactor, masking


class Outcome(StrEnum):
    """What importing one log means for this machine's copy of it."""

    PRESENT = "present"  # all of it is here already
    ADDED = "added"
    EXTENDED = "extended"
    UPDATED = "updated"  # Theirs is a later version of a file that its agent rewrites whole.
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
    lags: bool = False  # The agent's own file lacks lines that an earlier import has brought.


class _Damage(NamedTuple):
    size: int  # of the history, as far as that is known
    state: State = NOTHING_ARCHIVED  # the archive's last state, if that can be read


def verdict_on(log: Log, theirs: History, redactor: Redactor | None) -> Verdict:
    """Compare another machine's history with a log here, and return what importing it would mean."""
    # Try the commonest cases first, since they are the cheapest.
    packed = log.whole_in_pack() if log.store == "vault" else None
    if packed and packed.member.size == theirs.size and digest_of(theirs.chunks()) == packed.member.sum:
        return Verdict(Outcome.PRESENT, Comparison(theirs.size))
    with suppress(DamagedError), log.history() as ours:
        ours.warns_of_healing = False
        if have_the_same_records(ours, theirs) and not (ours.view.archive and ours.view.archive.healed):
            return Verdict(Outcome.PRESENT, Comparison(ours.size), lags=ours.state.lacks_lines)
    damage = _damage_in(log, despite_parity=False)
    if damage and (lasting := _damage_in(log, despite_parity=True)):
        return _against_damaged(log, lasting, theirs, redactor)
    with log.history() as ours:
        ours.warns_of_healing = False
        verdict, lags = _against_sound(ours, theirs, redactor), ours.state.lacks_lines
    return verdict._replace(is_healable=damage is not None, lags=lags)


def _against_sound(ours: History, theirs: History, redactor: Redactor | None) -> Verdict:
    start = max(ours.first.size, theirs.first.size)
    if start > ours.size:  # a trim has taken all that the two could be compared by
        return Verdict(Outcome.DIVERGED, Comparison(0), saw_all_of_ours=False)
    their_text = masking(redactor, partial(theirs.lines_to_merge, start))
    found = compare(masking(redactor, partial(ours.lines_to_merge, start)), their_text)
    has_older = ours.generation_start or ours.has_older_version
    if found.has_all_of_theirs or (
        has_older and _is_older_version(masking(redactor, ours.chunks), their_text)
    ):
        return Verdict(Outcome.PRESENT, found)
    # What is added to a file that is rewritten whole must not be joined to the middle of its last line.
    if not found.has_all_of_ours or (ours.view.source and not ours.is_transcript and ours.ends_mid_line()):
        return Verdict(Outcome.DIVERGED, found, saw_all_of_ours=not start)
    unfinished = unfinished_size(theirs)
    adds_nothing = unfinished and sum(map(len, their_text())) - unfinished <= found.shared
    return Verdict(Outcome.PRESENT if adds_nothing else Outcome.EXTENDED, found)


def _is_older_version(ours: Text, theirs: Text) -> bool:
    """Return whether all of another machine's copy is in the history here, counting its earlier versions.

    Text that was edited out here is still kept in that history, and must not come back.
    """
    return compare(ours, theirs).has_all_of_theirs or lies_within(ours, theirs)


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


def _against_damaged(log: Log, damage: _Damage, theirs: History, redactor: Redactor | None) -> Verdict:
    """Return what importing another machine's copy would mean for a log that is damaged here.

    That copy heals the log if it has all that can still be read here, and fits all that is known of the rest.
    """

    def readable() -> Iterator[bytes]:
        with suppress(DamagedError), log.history() as ours:
            source = ours.view.source
            is_full = source and not ours.state.source.covers and not says_it_is_lean(source)
            yield from source.chunks(0, source.size()) if source and is_full else ours.lines_to_merge()

    found = compare(masking(redactor, readable), masking(redactor, theirs.lines_to_merge))
    saw_all = found.has_all_of_ours and found.shared >= damage.size
    if found.has_all_of_ours and (saw_all or _has_the_rest(theirs, damage, redactor)):
        return Verdict(Outcome.HEALED, found, saw_all)
    return Verdict(Outcome.PRESENT if found.has_all_of_theirs else Outcome.DIVERGED, found, saw_all)


def _has_the_rest(theirs: History, damage: _Damage, redactor: Redactor | None) -> bool:
    """Return whether another machine's copy fits what is known of the unreadable part of the log here.

    The archive's last state has a hash of the file's first and last bytes, unless rolloutd had shrunk that
    file. Without that hash, only the sizes are compared.
    """
    state, cursor = damage.state, damage.state.source
    if cursor.offset and cursor.offset == state.end.size - state.start.size and not cursor.lean_size:
        edges = Edges()
        for chunk in masking(redactor, partial(theirs.chunks, state.start.size, state.end.size))():
            edges = edges.then(chunk)
        return edges.digest == cursor.edges
    return theirs.size == damage.size or sum(map(len, theirs.lines_to_merge())) >= damage.size
