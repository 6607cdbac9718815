"""Finds the records that can still be rebuilt beyond a damaged place.

Shrinking a log that is in use checks only the new end of its archive. So good lines may have been archived,
and removed from the agent's file, after old damage.
"""

from collections.abc import Iterator
from contextlib import suppress

from rolloutd.archive import record
from rolloutd.archive.blocks import Block, BlockFile
from rolloutd.archive.frames import LABEL_START
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.record import Record
from rolloutd.archive.state import ORIGIN, Landmark, Position
from rolloutd.errors import DamagedError
from rolloutd.platform.disk import CHUNK


def missing_lines(archive: Archive) -> list[tuple[int, int | None]]:
    """Return the first and last line of each stretch that cannot be rebuilt.

    The last line is None if it is not known.
    """
    archive = Archive(archive.file, archive.part_files.get)  # the search changes where it looks for records
    reached, missing = archive.state.first, list[tuple[int, int | None]]()
    with suppress(DamagedError):
        for piece in archive.salvage():
            reached = piece.end
    for piece in beyond(archive, reached):
        if piece.start != reached:
            missing.append((reached.lines + 1, max(reached.lines + 1, piece.start.lines)))
        reached = piece.end
    head = archive.head
    if archive.is_short and not (head and head.history_size <= reached.size):
        missing.append((reached.lines + 1, None))
    elif reached.size < archive.state.end.size:
        missing.append((reached.lines + 1, archive.state.end.lines + archive.state.mid_line))
    return missing


def beyond(archive: Archive, damage: Position) -> Iterator[Piece]:
    """Yield the records from `damage` on that can still be rebuilt.

    This changes the blocks in which `archive` looks for records.
    """
    found = (block for file, start in archive.files() for block in _all_blocks(file, start))
    blocks = sorted(found, key=lambda block: block.start)
    archive.use_blocks(blocks)
    for start, stop in _good_ranges(archive, blocks, damage):
        with suppress(DamagedError):
            yield from archive.pieces(start, stop)


def _all_blocks(file: BlockFile, start: Landmark) -> Iterator[Block]:
    """Yield the file's blocks of records, including those beyond a broken label.

    Their places in the history are then counted back from the next state.
    """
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
    """Return the ranges of records from `damage` on that copy nothing, even indirectly, from a lost one."""
    good: set[int] = set()
    ranges: list[tuple[Position, int]] = []
    for block in (each for each in blocks if each.end.records > damage.records):
        for position, each in _sound_records(archive, block):
            has_base = each.base is None or each.base < damage.records or each.base in good
            if has_base and each.number >= damage.records:
                good.add(each.number)
                joins = ranges and ranges[-1][1] == each.number
                ranges.append((ranges.pop()[0] if joins else position, each.number + 1))
    return ranges


def _sound_records(archive: Archive, block: Block) -> Iterator[tuple[Position, Record]]:
    """Yield each record of the block that is sound, with its position in the history.

    Since zstd often goes on past a bad byte, each record in a damaged frame is tried on its own.
    """
    position, (records, whole) = block.start, archive.encoded_records(block)
    with suppress(record.BadRecordError):
        for encoded in records:
            size, lines = record.extent(encoded)
            with suppress(record.BadRecordError, DamagedError):
                if whole or archive.load(position.records):
                    yield position, record.parse(encoded, position.records)
            position = position.plus(1, lines, size)
