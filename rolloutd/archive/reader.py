"""Reads an archive's records as they stood when it was opened. It changes nothing, and needs no lock.

Whatever is wrong becomes a DamagedError that names the first line that cannot be given, and `Archive` never
returns an unchecked byte of history.

Reading in order keeps recent bases in memory, and those that do not fit on a `Shelf`. A record whose base is
not at hand is rebuilt from its chain of deltas by `fold`.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import IO, NamedTuple

from rolloutd.archive import frames, record
from rolloutd.archive import record as records
from rolloutd.archive.blocks import BAD_FRAME, BAD_LABEL, Block, BlockFile
from rolloutd.archive.diff import Base, Recent
from rolloutd.archive.healing import HealableFile
from rolloutd.archive.record import MAX_SIZE, BadRecordError, Record, Segment
from rolloutd.archive.state import Landmark, Part, Position
from rolloutd.errors import HealableError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.platform.disk import File
from rolloutd.platform.process import release_memory

# The encoder restarts a chain well before either of these.
_HEAVIEST_CHAIN = 5 * MAX_SIZE
_MOST_SEGMENTS = 1 << 20


def fold(target: Record, fetch: Callable[[int], Record]) -> bytes:
    """Rebuild a record's bytes from its chain of deltas, without expanding the records in between.

    Two deltas in a row combine into one. Combining them in pairs, and then pairs of pairs, costs little more
    than reading them, where one at a time would be quadratic in the chain's length. The result is not yet
    checked against the record's checksum.
    """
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
    """Combine two deltas into one that gives what `newer` gives, straight from the base of `older`."""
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


_SIZE = 256 << 20  # After this many bytes, the shelf starts again and overwrites its oldest entries.
_LEFT_FREE = 1 << 30


class Shelf:
    """A temporary file with no name, for the lines that deltas copy from and that do not fit in memory.

    It is only a short cut. What it lacks is rebuilt from the archive, and what it gives is checked like the
    rest.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[int, tuple[int, int]] = {}  # each record's start and size, oldest first
        self._written = 0
        self._is_wanted = False  # until a base has once been missed, nothing is written

    def put(self, number: int, data: bytes) -> None:
        if not self._is_wanted or number in self._places:
            return
        import tempfile

        if self._written % _SIZE + len(data) > _SIZE:
            self._written += -self._written % _SIZE
        start, self._written = self._written, self._written + len(data)
        while self._places and self._places[oldest := next(iter(self._places))][0] < self._written - _SIZE:
            del self._places[oldest]
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            disk = os.fstatvfs(self._file.fileno())
            has_room = disk.f_bavail * disk.f_frsize > _LEFT_FREE
            if has_room and os.pwrite(self._file.fileno(), data, start % _SIZE) == len(data):
                self._places[number] = start, len(data)

    def get(self, number: int) -> bytes | None:
        self._is_wanted = True
        if self._file is None or number not in self._places:
            return None
        start, size = self._places[number]
        return os.pread(self._file.fileno(), size, start % _SIZE)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Piece(NamedTuple):
    """The bytes of a log's history that one archive record stands for."""

    start: Position
    record: Record
    data: bytes

    @property
    def end(self) -> Position:
        return self.start.plus(1, self.record.lines, self.record.size)


_Decompressed = tuple[Block | None, list[bytes], bool]
_NONE: _Decompressed = (None, [], False)
_WORTH_AN_OPENING = 8 << 20


class Archive(BlockFile):
    """Reads a log's archived records and bytes, from the main archive file and its older part files."""

    def __init__(self, file: File, open_part: Callable[[Part], File | None] = lambda _: None) -> None:
        super().__init__(file)
        # Opened now, so that a trim cannot take them from under a reader.
        self.part_files = {part: open_part(part) for part in self.state.live_parts}
        self._blocks: list[Block] | None = None
        self._recent_blocks: list[Block] | None = None
        # The frame that is being read, and one in which a base was looked up.
        self._decompressed: list[_Decompressed] = [_NONE, _NONE]
        self._opening = _NONE

    def own_blocks(self) -> list[Block]:
        """Return the blocks of records in the main archive file, as far as their labels can be read."""
        return [block for block in self.walk() if block.has_records]

    def blocks(self) -> list[Block]:
        """Return the blocks of records in the older part files and the main archive file, oldest first."""
        if self._blocks is None:
            rows = (file.walk(start) for file, start in self.files())
            self._blocks = [block for row in rows for block in row if block.has_records]
        return self._blocks

    def files(self) -> Iterator[tuple[BlockFile, Landmark]]:
        """Yield each older part file that is present, then the main archive file, each with its start.

        A part with a damaged state does not know its own place in the history.
        """
        for part, file in self.part_files.items():
            if file:
                yield BlockFile(file), Landmark(frames.FIRST_LABEL, part.start)
        yield self, self.beginning

    def use_blocks(self, blocks: list[Block]) -> None:
        """Look for records in these blocks from now on.

        A repair finds some that the labels do not lead to.
        """
        self._blocks = blocks

    def _blocks_around(self, field: int, value: int) -> list[Block]:
        """Return the blocks in which to look for the position whose field number `field` is `value`.

        Starting at the anchor (a checkpoint that the state records), where possible, spares a walk through
        all the labels of a long-lived archive.
        """
        anchor = self.state.anchor
        if self._blocks is not None or anchor is None or value < anchor.position[field]:
            return self.blocks()
        if self._recent_blocks is None:
            self._recent_blocks = [block for block in self.walk(anchor) if block.has_records]
        return self._recent_blocks

    def forget(self) -> None:
        """Drop what was read, after the file has changed or to save memory."""
        self._blocks, self._recent_blocks, self._decompressed = None, None, [_NONE, _NONE]
        self._opening = _NONE

    def reread(self, *, only_new: bool = False) -> None:
        """Sync the archive, drop its cache, and check it from the disk. Raise if it is damaged or healed.

        With `only_new`, check it only from its anchor on, which is a checkpoint that the state records.
        """
        self.file.sync()
        self.file.forget()
        self.forget()
        if only_new:
            self.check_own_frames(self.state.anchor)
        else:
            self.check_frames()
        self.require_unhealed()

    @property
    def healed(self) -> list[File]:
        """Return the archive's files that are damaged on the disk, and are read as parity rebuilds them."""
        files = (*self.part_files.values(), self.file)
        return [each for each in files if isinstance(each, HealableFile) and each.is_healed]

    def require_unhealed(self) -> None:
        """Raise HealableError if any of the archive's files has had to be rebuilt from parity."""
        for file in self.healed:
            raise HealableError(file.path)

    def check_frames(self, heartbeat: Heartbeat = no_heartbeat) -> None:
        for part in self.state.live_parts:
            self.check_part(part)
            heartbeat(0)
        self.check_own_frames(heartbeat=heartbeat)

    def check_part(self, part: Part) -> None:
        file = self.part_files[part]
        stored = file and BlockFile(file)
        if not stored or stored.is_short or (stored.state.first, stored.state.end) != (part.start, part.end):
            raise self.damage(part.start, f"its part {part.tag} is missing or unreadable")
        stored.check_own_frames()

    def encoded_records(self, block: Block, *, aside: bool = False) -> tuple[list[bytes], bool]:
        """Return a block's encoded records and whether its frame is whole.

        Two frames are cached. `aside` uses the second, so that looking up a base keeps the one being read.
        """
        if not aside and self._decompressed[1][0] == block:
            self._decompressed.reverse()
        if aside and self._decompressed[0][0] == block:
            return self._decompressed[0][1:]
        if self._decompressed[aside][0] != block:
            self._decompressed[aside] = _NONE  # Free the old frame before the next takes its memory.
            if block.label.decompressed >= frames.FRAME_TARGET:
                release_memory()
            self._decompressed[aside] = (block, *block.decompress())
        return self._decompressed[aside][1:]

    @property
    def decompressed_size(self) -> int:
        """Return how many bytes of decompressed frames are held in memory."""
        whole = sum(block.label.decompressed for block, _, _ in self._decompressed if block)
        return whole + sum(map(len, self._opening[1]))

    def _block_of(self, number: int) -> Block:
        blocks = self._blocks_around(0, number)
        index = bisect_right(blocks, number, key=lambda block: block.start.records) - 1
        if index < 0 or number >= blocks[index].end.records:
            raise BadRecordError(BAD_LABEL)
        return blocks[index]

    def _opening_of(self, block: Block) -> list[bytes]:
        """Return the first few records of a large first frame that is not cached, and none of any other.

        A title or a guess at the agent reads only the first lines, so the rest of that frame can wait.
        """
        is_large = block.label.decompressed > _WORTH_AN_OPENING
        if (
            not is_large
            or block.start != self.state.first
            or any(block == each[0] for each in self._decompressed)
        ):
            return []
        if self._opening[0] != block:
            self._opening = (block, frames.opening(block.label, block.compressed()), False)
        return self._opening[1]

    def encoded(self, number: int, *, aside: bool = False) -> bytes:
        """Return the record with this number as it is encoded, without parsing it."""
        block = self._block_of(number)
        encoded = self._opening_of(block)
        if number - block.start.records >= len(encoded):
            encoded, _ = self.encoded_records(block, aside=aside)
        if number - block.start.records >= len(encoded):
            raise BadRecordError(BAD_FRAME)
        return encoded[number - block.start.records]

    def _fetch(self, number: int) -> Record:
        return record.parse(self.encoded(number), number)

    def _fetch_base(self, number: int) -> Record:
        return record.parse(self.encoded(number, aside=True), number)

    def load(self, number: int) -> bytes:
        """Return the bytes of history that the record with this number stands for, checked."""
        try:
            target = self._fetch(number)
            return record.checked(target, fold(target, self._fetch))
        except BadRecordError as error:
            raise self.damage(self.locate("records", number), str(error)) from None

    def end_of_delta(self, start: Position, lines: int) -> Position | None:
        """Return the end of the record at `start` if it is a delta that ends line `lines`, or else None.

        A delta never goes on after its last newline, so this finds the line's end without rebuilding it.
        """
        with suppress(BadRecordError):
            if self.encoded_records(self._block_of(start.records))[1]:
                found = self._fetch(start.records)
                if found.base is not None and start.lines + found.lines == lines:
                    return start.plus(1, found.lines, found.size)
        return None

    def start_of_chain(self, number: int) -> Landmark | None:
        """Return the place of the frame in which this record's chain of deltas begins.

        Rebuilding the record needs nothing before that. Return None if the frame is in an older part file.
        """
        try:
            while (base := self._fetch(number).base) is not None:
                number = base
            block = self._block_of(number)
        except BadRecordError as error:
            raise self.damage(self.locate("records", number), str(error)) from None
        return Landmark(block.at, block.start) if block.file is self.file else None

    def locate(self, count: str, value: int) -> Position:
        """Return the last record boundary at which `count`, a field of Position, is at most `value`.

        If there is none, return the first boundary.
        """
        field = Position._fields.index(count)
        if self.state.end[field] <= value:
            return self.state.end
        blocks = self._blocks_around(field, value)
        index = bisect_right(blocks, value, key=lambda block: block.start[field]) - 1
        if index < 0:
            return self.state.first
        position = blocks[index].start
        encoded, whole = self.encoded_records(blocks[index])
        if not whole:  # in a damaged frame only checked records can be counted
            return position
        for each in encoded:
            try:
                size, lines = record.extent(each)
            except BadRecordError as error:
                raise self.damage(position, str(error)) from None
            if (after := position.plus(1, lines, size))[field] > value:
                break
            position = after
        return position

    def pieces(
        self,
        start: Position,
        stop: int | None = None,
        expected: Callable[[Record], bytes] | None = None,
        is_wanted: Callable[[bytes], bool] | None = None,
    ) -> Iterator[Piece]:
        """Yield the history record by record, from `start` up to record `stop` or the last commit's end.

        If a record stands for just the bytes that `expected` returns for it, its piece holds those and not a
        copy. A record of plain whole lines may be left out if `is_wanted` rejects its encoded form.
        """
        shelf, position, is_mid_line = Shelf(), start, False
        recent = Recent(shelf.put)
        repeated = 0  # bytes that were repeats, less the runs shelved in the hope of more
        try:
            while position.records < (self.state.end.records if stop is None else stop):
                encoded = self.encoded(position.records)
                may_skip = is_wanted is not None and not is_mid_line and record.is_whole_lines(encoded)
                if is_wanted and may_skip and self._decompressed[0][2] and not is_wanted(encoded):
                    size, lines = record.extent(encoded)
                    position = position.plus(1, lines, size)
                    continue
                current = record.parse(encoded, position.records)
                known = self._base_of(current, recent, shelf) if position != start else None
                data = expected(current) if expected else b""
                is_at_hand = known or current.base is None
                if not (is_at_hand and data and record.gives(current, known or b"", data)):
                    data = record.expand(current, known) if known else fold(current, self._fetch_base)
                record.checked(current, data)
                if current.lines <= 1:
                    recent.note(current.number, Base(len(data), data=data), current.base, current.copies)
                elif current.base is not None:
                    repeated += current.size
                elif repeated > 0:
                    shelf.put(current.number, data)
                    repeated -= current.size
                yield Piece(position, current, data)
                position, is_mid_line = position.plus(1, current.lines, current.size), data[-1:] != b"\n"
        except BadRecordError as error:
            raise self.damage(position, str(error)) from None
        finally:
            shelf.close()
        if stop is None and position != self.state.end:
            raise self.damage(position, "its records do not add up to its state")

    def _base_of(self, delta: Record, recent: Recent, shelf: Shelf) -> bytes | None:
        """Return the line that a delta copies from, or None if it has none or that would need rebuilding."""
        if delta.base is None:
            return None
        if known := ((held := recent.get(delta.base)) and held.data) or shelf.get(delta.base):
            return known
        if delta.lines > 1 and (run := self._fetch_base(delta.base)).base is None:
            shelf.put(run.number, known := record.expand(run))  # what is repeated once often is again
        return known or None

    def chunks(self, offset: int) -> Iterator[bytes]:
        """Yield the bytes of the history from this offset on."""
        first = self.state.first
        for piece in self.pieces(self.locate("size", offset) if offset > first.size else first):
            if data := piece.data[max(0, offset - piece.start.size) :]:
                yield data

    def salvage(self) -> Iterator[Piece]:
        """Yield every record that can be read, committed or not. Raise at the first that cannot."""
        blocks = self.blocks()
        return self.pieces(self.state.first, blocks[-1].end.records if blocks else 0)
