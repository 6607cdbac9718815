"""Encodes an archive's records again with some bytes overwritten. Each keeps its number, size and lines.

So every position in the state stays true, and a record that is not affected stays as it was encoded.
"""

from collections.abc import Iterator

from rolloutd.archive import record
from rolloutd.archive.diff import Copy
from rolloutd.archive.frames import Frame
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.state import Position
from rolloutd.heartbeat import Heartbeat
from rolloutd.redaction.patches import Patch, Patches, patched, within


def patched_blocks(
    archive: Archive, start: Position, end: Position, patches: Patches, heartbeat: Heartbeat
) -> Iterator[bytes]:
    """For the records of one of its files, which copy from no other. `patches` are of the history."""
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
    """What is left of a copy, around the places where only the line or only its base is overwritten."""
    here, there = within(own, copy.at, copy.length), within(of_base, copy.start, copy.length)
    done = 0
    for hole in [*sorted(set(here) ^ set(there)), Patch(copy.length, b"")]:
        if hole.at > done:
            yield Copy(copy.at + done, copy.start + done, hole.at - done)
        done = max(done, hole.stop)
