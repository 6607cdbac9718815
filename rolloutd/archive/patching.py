"""Overwrites bytes in a stream or in an archive's records, without changing any length.

A patched record keeps its number, size and lines, so every position in the state stays true. A record that is
not affected stays as it was encoded.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rolloutd.archive import record
from rolloutd.archive.diff import Copy
from rolloutd.archive.frames import Frame
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.state import Position
from rolloutd.heartbeat import Heartbeat


class Patch(NamedTuple):
    """Bytes that take the place of as many others, at offset `at` of a stream."""

    at: int
    data: bytes

    @property
    def stop(self) -> int:
        return self.at + len(self.data)


Patches = Sequence[Patch]
"""These patches are sorted by offset, and none overlaps another."""


def within(patches: Patches, start: int, size: int) -> list[Patch]:
    """Return the parts of the patches that fall in this stretch, with offsets counted from its start."""
    first = bisect_right(patches, start, key=lambda each: each.stop)
    stop = bisect_left(patches, start + size, key=lambda each: each.at)
    return [
        Patch(max(0, at - start), data[max(0, start - at) : start + size - at])
        for at, data in patches[first:stop]
    ]


def patched(data: bytes, patches: Patches, start: int = 0) -> bytes:
    """Return `data` with the patches applied, given that it stands at offset `start` of the stream."""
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


def patched_blocks(
    archive: Archive, start: Position, end: Position, patches: Patches, heartbeat: Heartbeat
) -> Iterator[bytes]:
    """Yield the records from `start` to `end` as new labelled frames, with the patches applied.

    The range must be that of one of the archive's files, whose records copy from no other file. The patches'
    offsets are in the history.
    """
    frame, by_record = Frame(), dict[int, list[Patch]]()
    for piece in archive.pieces(start, end.records):
        if own := within(patches, piece.start.size, len(piece.data)):
            by_record[piece.record.number] = own
        of_base = by_record.get(-1 if piece.record.base is None else piece.record.base, [])
        encoded = _encoded(piece, own, of_base) if own or of_base else archive.encoded(piece.record.number)
        frame.add(encoded, piece.record.size, piece.record.lines)
        heartbeat(len(piece.data))
        if frame.full:
            yield frame.finish()
            frame = Frame()
    if frame.records:
        yield frame.finish()


def _encoded(piece: Piece, own: Patches, of_base: Patches) -> bytes:
    old, data = piece.record, patched(piece.data, own)
    if old.base is None:
        return record.encode_run(data, old.number, old.lines, data)
    copies = [each for copy in old.copies for each in _still_equal(copy, own, of_base)]
    return record.encode_delta(data, old.number, old.lines, old.base, copies)


def _still_equal(copy: Copy, own: Patches, of_base: Patches) -> Iterator[Copy]:
    """Yield the pieces of a copied stretch that still match after the line and its base are patched."""
    here, there = within(own, copy.at, copy.length), within(of_base, copy.start, copy.length)
    done = 0
    for hole in [*sorted(set(here) ^ set(there)), Patch(copy.length, b"")]:
        if hole.at > done:
            yield Copy(copy.at + done, copy.start + done, hole.at - done)
        done = max(done, hole.stop)
