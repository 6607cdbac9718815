"""Finds the records that can still be rebuilt beyond a damaged place.

A live rotation checks only what is new, so good lines may have been archived, and freed, after old damage.
"""

from collections.abc import Iterator
from contextlib import suppress

from rolloutd.archive import record
from rolloutd.archive.blocks import Block, BlockFile
from rolloutd.archive.frames import LABEL_START
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import ORIGIN, Landmark, Position
from rolloutd.errors import DamagedError
from rolloutd.fs.disk import CHUNK


def beyond(archive: Archive, damage: Position) -> Iterator[bytes]:
    found = (block for file, start in archive.files() for block in _all_blocks(file, start))
    blocks = sorted(found, key=lambda block: block.start)
    archive.use_blocks(blocks)
    for start, stop in _good_ranges(archive, blocks, damage):
        with suppress(DamagedError):
            yield from (piece.data for piece in archive.pieces(start, stop))


def _all_blocks(file: BlockFile, start: Landmark) -> Iterator[Block]:
    """After a broken label, their places in the history are counted back from the next state."""
    row = list(file.walk(start))
    yield from (block for block in row if block.has_records)
    at = row[-1].stop if row else start.at
    while (found := _next_label(file, at + 1)) is not None:
        row = list(file.walk(Landmark(found, ORIGIN)))
        shifts = (state.end.minus(block.start) for block in row if (state := file.read_state(block)))
        if shift := next(shifts, None):
            yield from (block._replace(start=block.start.plus(*shift)) for block in row if block.has_records)
        at = row[-1].stop - 1 if row else found


def _next_label(file: BlockFile, start: int) -> int | None:
    for at in range(start, file.file_size, CHUNK):
        if (found := file.file.read(at, CHUNK + len(LABEL_START)).find(LABEL_START)) >= 0:
            return at + found
    return None


def _good_ranges(archive: Archive, blocks: list[Block], damage: Position) -> list[tuple[Position, int]]:
    """Records in whole frames whose chains do not pass through what is lost."""
    good: set[int] = set()
    ranges: list[tuple[Position, int]] = []
    for block in blocks:
        if block.start.records < damage.records or not block.is_whole():
            continue
        position = block.start
        with suppress(record.BadRecordError):
            for encoded in archive.encoded_records(block)[0]:
                each = record.parse(encoded, position.records)
                if each.base is None or each.base < damage.records or each.base in good:
                    good.add(each.number)
                    joins = ranges and ranges[-1][1] == each.number
                    ranges.append((ranges.pop()[0] if joins else position, each.number + 1))
                position = position.plus(1, each.lines, each.size)
    return ranges
