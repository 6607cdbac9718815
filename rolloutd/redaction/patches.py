"""Bytes that take the place of as many others, somewhere in a stream."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Patch(NamedTuple):
    at: int
    data: bytes

    @property
    def stop(self) -> int:
        return self.at + len(self.data)


Patches = Sequence[Patch]
"""In order, and none overlaps another."""


def within(patches: Patches, start: int, size: int) -> list[Patch]:
    """What falls in that stretch, counted from its start."""
    first = bisect_right(patches, start, key=lambda each: each.stop)
    stop = bisect_left(patches, start + size, key=lambda each: each.at)
    return [
        Patch(max(0, at - start), data[max(0, start - at) : start + size - at])
        for at, data in patches[first:stop]
    ]


def patched(data: bytes, patches: Patches, start: int = 0) -> bytes:
    """`data` stands at that offset of the stream."""
    if not (own := within(patches, start, len(data))):
        return data
    result = bytearray(data)
    for each in own:
        result[each.at : each.stop] = each.data
    return bytes(result)


def patched_stream(chunks: Iterable[bytes], patches: Patches, at: int = 0) -> Iterator[bytes]:
    for chunk in chunks:
        yield patched(chunk, patches, at)
        at += len(chunk)
