"""Rebuilds one record from its chain without expanding the records in between. No I/O.

Walking back from the record, each delta fills in the wanted stretches that it holds as text and passes
the rest on to its base. The cost is that of the chain's deltas, not of its lines.
"""

from bisect import bisect_right
from collections.abc import Callable

from rolloutd.archive import record as records
from rolloutd.archive.record import BadRecordError, Record


def fold(target: Record, fetch: Callable[[int], Record]) -> bytes:
    """The record's bytes, not yet checked."""
    if target.base is None:
        return records.expand(target)
    out = bytearray(target.size)
    wanted = [(0, 0, target.size)]  # offset in `out`, offset in the current record, length
    current = target
    while current.base is not None:
        pieces = list(records.pieces(current))
        starts = [piece[0] for piece in pieces]
        passed_on = []
        for to, offset, length in wanted:
            if offset + length > current.size:
                raise BadRecordError("a record copies from beyond its base")
            index = bisect_right(starts, offset) - 1
            while length:
                at, origin, piece_length, copied = pieces[index]
                origin += offset - at
                taken = min(length, at + piece_length - offset)
                if copied:
                    passed_on.append((to, origin, taken))
                else:
                    out[to : to + taken] = current.text[origin : origin + taken]
                to, offset, length, index = to + taken, offset + taken, length - taken, index + 1
        if not passed_on:
            return bytes(out)
        wanted, current = passed_on, fetch(current.base)
    root = records.expand(current)
    for to, offset, length in wanted:
        out[to : to + length] = root[offset : offset + length]
    return bytes(out)
