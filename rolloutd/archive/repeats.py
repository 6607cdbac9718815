"""Finds stretches of lines that have appeared before, further back than zstd looks. It does no I/O.

A sample of the lines is indexed. They are chosen by their content, so that a repeat picks the same ones. Only
lines that were stored as text are indexed, so reading a repeat takes just one other record.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from rolloutd.archive.diff import Copy, matching
from rolloutd.archive.frames import FRAME_TARGET
from rolloutd.archive.state import Chain

_SPACING = 4096  # bytes between sampled lines, on average
_SHORTEST_KEY = 256
_MOST_ENTRIES = 1 << 16  # about 256 MiB of text
# A repeat within one frame must be longer, since zstd finds those too, with no extra record to pay for.
_SHORTEST, _SHORTEST_IN_FRAME = 2048, 256 << 10
_MOST_MISSES = 4  # A search stops loading records after this many in a row gave no repeat.
_A_FRAME_EVERY, _FRAMES_IN_HAND = 1 << 20, 16  # a reader must decompress each frame that a repeat jumps to


class Stored(NamedTuple):
    """A record in the index of repeated lines, with the estimated number of the frame that holds it."""

    chain: Chain
    frame: int


class Repeat(NamedTuple):
    """A stretch of whole lines that can be copied from the earlier record `base`."""

    base: int
    copy: Copy  # of whole lines


def samples_of(data: bytes, lengths: Iterable[int]) -> dict[int, int]:
    """Choose a sample of the lines in `data`, given their lengths. Return each one's key by its offset."""
    samples, view, at = {}, memoryview(data), 0
    for length in lengths:
        key = xxh3_64_intdigest(view[at : at + (length if length > _SHORTEST_KEY else _SHORTEST_KEY)])
        if key % _SPACING < length:
            samples[at] = key
        at += length
    return samples


class Repeats:
    """An index of sampled lines from earlier records, in which to find what new lines repeat."""

    def __init__(self) -> None:
        self._index: dict[int, tuple[Stored, int]] = {}  # oldest first
        self._frame = self._in_frame = 0
        self._frame_last_read, self._credit = -1, _A_FRAME_EVERY * _FRAMES_IN_HAND
        self._last_read: tuple[int, bytes | None] = (-1, None)

    def count(self, size: int, encoded_size: int) -> None:
        """Count a new record. Call this for every record, so that the index knows about where frames end."""
        self._credit = min(self._credit + size, _A_FRAME_EVERY * _FRAMES_IN_HAND)
        self._in_frame += encoded_size
        if self._in_frame >= FRAME_TARGET:
            self._frame, self._in_frame = self._frame + 1, 0

    def note(self, chain: Chain, samples: dict[int, int]) -> None:
        """Add a record's sampled lines to the index, and drop the oldest if it has grown too large."""
        stored = Stored(chain, self._frame)
        for at, key in samples.items():
            self._index.pop(key, None)
            self._index[key] = stored, at
        if len(self._index) > _MOST_ENTRIES * 9 // 8:
            self._index = dict(islice(self._index.items(), len(self._index) - _MOST_ENTRIES, None))

    def find(
        self, data: bytes, samples: dict[int, int], load: Callable[[Chain], bytes | None]
    ) -> Iterator[Repeat]:
        """Yield the stretches of `data` that repeat an earlier record and are worth copying, in order."""
        done = tried = misses = 0
        for at, key in samples.items():
            if at < tried or (entry := self._index.get(key)) is None:
                continue
            (chain, frame), start = entry
            jumps = frame not in (self._frame, self._frame_last_read)
            shortest = _SHORTEST_IN_FRAME if frame == self._frame else _SHORTEST
            if min(chain.size, len(data) - done) < shortest or (jumps and self._credit < _A_FRAME_EVERY):
                continue
            if self._last_read[0] != chain.record:
                if misses >= _MOST_MISSES:
                    continue
                self._last_read, misses = (chain.record, load(chain)), misses + 1
            if not (base := self._last_read[1]):
                continue
            copy = _whole_lines(data, at, base, start, done)
            tried = copy.at + copy.length
            if copy.length >= shortest:
                if jumps:
                    self._frame_last_read, self._credit = frame, self._credit - _A_FRAME_EVERY
                done, misses = tried, 0
                yield Repeat(chain.record, copy)
        self._last_read = (-1, None)


def _whole_lines(data: bytes, at: int, base: bytes, start: int, floor: int) -> Copy:
    """Return a copy of as many whole lines as agree with the base around the line that starts at `at`."""
    view = memoryview(base)
    ahead = matching(data, at, view, start, min(len(data) - at, len(base) - start), True)
    first = at - matching(data, at, view, start, min(at - floor, start), False)
    if first > floor:
        first = data.index(b"\n", first - 1) + 1
    stop = data.rfind(b"\n", first, at + ahead) + 1
    return Copy(first, start - (at - first), max(0, stop - first))
