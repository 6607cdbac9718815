"""Compares two copies of a log, to tell whether they agree as far as both go."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from rolloutd.archive.diff import split_lines
from rolloutd.archive.patching import Patch, patched
from rolloutd.jsonline import LONGEST_PARSED_LINE, glance
from rolloutd.log.masks import masks_in
from rolloutd.log.reading.reader import History

BEING_WRITTEN = 60  # For so many seconds, half a line at a file's end may still be completed.
Text = Callable[[], Iterator[bytes]]


class Comparison(NamedTuple):
    """How our copy of a log relates to theirs: how far they agree, and whether one contains the other."""

    shared: int  # the number of bytes at the start in which they agree
    has_all_of_theirs: bool = False
    has_all_of_ours: bool = False
    fork: bytes = b""  # their first line that differs, where neither has all of the other
    is_only_masked: bool = False  # That line is the same in both, except for a secret that one has redacted.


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
    """Compare two texts from their start."""
    return _byte_by_byte(ours(), theirs()) or _first_difference(ours(), theirs())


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


def _first_difference(ours: Iterator[bytes], theirs: Iterator[bytes]) -> Comparison:
    shared = 0
    our_lines, their_lines = (split_lines(each, LONGEST_PARSED_LINE) for each in (ours, theirs))
    for one, other in zip_longest(our_lines, their_lines, fillvalue=b""):
        if one != other:
            is_masked = len(one) == len(other) and _with_masks_of(one, other) == _with_masks_of(other, one)
            return Comparison(shared, fork=other, is_only_masked=is_masked)
        shared += len(one)
    return Comparison(shared, True, True)


def _with_masks_of(line: bytes, other: bytes) -> bytes:
    """Return `line` with zeros wherever it or `other`, which is of the same length, has a redacted secret."""
    for each in (line, other):
        line = patched(line, [Patch(mask.at, bytes(len(mask.data))) for mask in masks_in(each)])
    return line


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
