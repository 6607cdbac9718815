"""Rebuilds one record from its chain without expanding the records in between. No I/O.

Two deltas in a row combine into one. Combining them in pairs, and then pairs of pairs, costs little more
than reading them, where one at a time would be quadratic in the chain's length.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from rolloutd.archive import record as records
from rolloutd.archive.record import MAX_SIZE, BadRecordError, Record, Segment

# The encoder restarts a chain well before either of these.
_HEAVIEST_CHAIN = 5 * MAX_SIZE
_MOST_SEGMENTS = 1 << 20


def fold(target: Record, fetch: Callable[[int], Record]) -> bytes:
    """The record's bytes, not yet checked."""
    combined: list[tuple[int, list[Segment]]] = []  # newest first, each with how many deltas it stands for
    current, weight = target, 0
    while current.base is not None:
        weight += len(current.text) + 6 * len(current.copies) + 64
        if weight > _HEAVIEST_CHAIN:
            raise BadRecordError("a chain of records is impossibly long")
        count, delta = 1, records.segments(current)
        while combined and combined[-1][0] == count:
            count, delta = 2 * count, _combine(combined.pop()[1], delta)
        combined.append((count, delta))
        current = fetch(current.base)
    root = records.expand(current)
    if not combined:
        return root
    delta = combined.pop()[1]
    while combined:
        delta = _combine(combined.pop()[1], delta)
    return records.assemble(delta, root)


def _combine(newer: list[Segment], older: list[Segment]) -> list[Segment]:
    """One delta that gives what `newer` gives, straight from the base of `older`."""
    starts = [0, *accumulate(length for _, _, length in older)]
    result: list[Segment] = []
    for segment in newer:
        text, start, length = segment
        if text is not None:
            result.append(segment)
            continue
        stop = start + length
        if stop > starts[-1] or len(result) > _MOST_SEGMENTS:
            raise BadRecordError("a record's copies do not add up")
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, stop - 1) - 1
        text, origin, _ = older[first]
        result.append((text, origin + start - starts[first], min(stop, starts[first + 1]) - start))
        if last > first:
            result += older[first + 1 : last]
            result.append((*older[last][:2], stop - starts[last]))
    return result
