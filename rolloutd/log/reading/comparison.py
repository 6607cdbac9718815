"""Compares two copies of a log, to tell whether they agree as far as both go."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

from rolloutd.archive.diff import split_lines
from rolloutd.jsonline import LONGEST_PARSED_LINE, glance
from rolloutd.log.masks import differ_only_by_masks, masks_in, secrets_behind
from rolloutd.log.reading.reader import History

Text = Callable[[], Iterator[bytes]]


class Comparison(NamedTuple):
    """How our copy of a log relates to theirs: how far they agree, and whether one contains the other."""

    shared: int  # the number of bytes at the start in which they agree
    has_all_of_theirs: bool = False
    has_all_of_ours: bool = False
    fork: bytes = b""  # their first line that differs, where neither has all of the other
    secrets: frozenset[str] = frozenset()  # those that are redacted in ours, and not in theirs


def have_the_same_records(ours: History, theirs: History) -> bool:
    """Return whether two histories are fully archived, in identical compressed records.

    This is the quickest comparison, since it decompresses nothing. If it returns False, the lines may still
    be the same.
    """
    one, other = ours.view.archive, theirs.view.archive
    if not (one and other) or any(
        each.view.damage or each.size != each.state.end.size for each in (ours, theirs)
    ):
        return False
    pairs = zip_longest(one.blocks(), other.blocks())
    return ours.first == theirs.first and all(
        a and b and a.label == b.label and a.is_whole() and a.compressed() == b.compressed() for a, b in pairs
    )


def compare(ours: Text, theirs: Text) -> Comparison:
    """Compare two texts from their start. Lines that differ only by redaction count as equal."""
    return _byte_by_byte(ours(), theirs()) or _line_by_line(ours(), theirs())


def _byte_by_byte(ours: Iterator[bytes], theirs: Iterator[bytes]) -> Comparison | None:
    """Compare two streams exactly, as far as both go. Return None at the first difference."""
    ours, theirs = filter(None, ours), filter(None, theirs)
    shared, one, at, other = 0, b"", 0, memoryview(b"")
    while True:
        if at == len(one):
            one, at = next(ours, b""), 0
        other = other or memoryview(next(theirs, b""))
        if not (size := min(len(one) - at, len(other))):
            return Comparison(shared, not other, not one)
        if not one.startswith(other[:size], at):
            return None
        shared, at, other = shared + size, at + size, other[size:]


def _line_by_line(ours: Iterator[bytes], theirs: Iterator[bytes]) -> Comparison:
    shared, secrets = 0, set[str]()
    our_lines, their_lines = (split_lines(each, LONGEST_PARSED_LINE) for each in (ours, theirs))
    for one, other in zip_longest(our_lines, their_lines, fillvalue=b""):
        size = min(len(one), len(other))
        if one[:size] != other[:size]:
            if not differ_only_by_masks(one[:size], other[:size]):
                secrets.update(_secrets_in_any_order(chain([one], our_lines), chain([other], their_lines)))
                return Comparison(shared, fork=other, secrets=frozenset(secrets))
            secrets.update(secrets_behind(one[:size], other[:size]))
        shared += size
        if len(one) != len(other):
            return Comparison(shared, len(one) > size, len(other) > size, secrets=frozenset(secrets))
    return Comparison(shared, True, True, secrets=frozenset(secrets))


def _secrets_in_any_order(ours: Iterable[bytes], theirs: Iterable[bytes]) -> Iterator[str]:
    """Yield the secrets behind our masks, by matching our redacted lines with theirs at any position.

    Two copies that have diverged may still have a line in common.
    """
    masked = defaultdict(set)
    for line in filter(masks_in, ours):
        masked[len(line)].add(line)
    for other in theirs if masked else ():
        for one in masked.get(len(other), ()):
            if differ_only_by_masks(one, other):
                yield from secrets_behind(one, other)


def lies_within(ours: Text, theirs: Text) -> bool:
    """Return whether all of their text occurs somewhere in ours, in one piece.

    Return False if theirs is too large to hold in memory.
    """
    wanted, window = bytearray(), bytearray()
    for chunk in theirs():
        wanted += chunk
        if len(wanted) > LONGEST_PARSED_LINE:
            return False
    for chunk in ours():
        window += chunk
        if len(window) > 2 * len(wanted):
            if wanted in window:
                return True
            del window[: -len(wanted)]
    return wanted in window


def unfinished_size(history: History) -> int:
    """Return the size of the half-written line at the end of a transcript, or 0 if there is none.

    A copy made in the middle of a write ends in such a line, and the next line would be joined to it.
    """
    if not (history.is_transcript and history.ends_mid_line()):
        return 0
    last = history.ending(LONGEST_PARSED_LINE).rpartition(b"\n")[2]
    return 0 if glance(last) else len(last)
