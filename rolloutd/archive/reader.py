"""Reads an archive. It changes nothing, needs no lock, and sees the commits that were there at opening.

Opening reads only the head and the last state. Whatever is wrong becomes a DamagedError that names the
first line that cannot be given; no unchecked byte is ever returned.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from rolloutd.archive import frames, record
from rolloutd.archive.fold import fold
from rolloutd.archive.frames import FIRST_LABEL, LABEL_SIZE, PREAMBLE_SIZE, PREAMBLES, Head, Label
from rolloutd.archive.recent import Base, Recent
from rolloutd.archive.record import BadRecordError, Record
from rolloutd.archive.state import NOTHING_ARCHIVED, Position, State
from rolloutd.archive.state_record import UnknownFeatureError, parse_state
from rolloutd.errors import DamagedError, UnknownVersionError
from rolloutd.fs.disk import File

_VERSIONS = {preamble: version for version, preamble in PREAMBLES.items()}
_BAD_FRAME = "a frame is cut short or fails its checksum"


class Block(NamedTuple):
    """A label and its frame."""

    at: int
    label: Label
    start: Position

    @property
    def stop(self) -> int:
        return self.at + LABEL_SIZE + self.label.packed

    @property
    def end(self) -> Position:
        if self.label.kind == frames.STATE:
            return self.start
        return self.start.plus(self.label.records, self.label.lines, self.label.size)


class Piece(NamedTuple):
    """One record's share of the history."""

    start: Position
    record: Record
    data: bytes


class Archive:
    def __init__(self, file: File) -> None:
        self.file = file
        self.state = NOTHING_ARCHIVED
        self.version = 1
        self.length = FIRST_LABEL  # up to the end of the last whole commit
        self._blocks: list[Block] | None = None
        self._unpacked: tuple[int, list[bytes], bool] = (-1, [], False)
        self.head = self._read_head()
        self.file_size = file.size()  # taken after the head, which a writer updates last
        self._find_last_commit()

    def _read_head(self) -> Head | None:
        for _ in range(3):  # a read can overlap the head's rewriting
            start = self.file.read(0, FIRST_LABEL)
            version = _VERSIONS.get(start[:PREAMBLE_SIZE])
            if version and (head := frames.parse_head(start[PREAMBLE_SIZE:])):
                self.version = version
                return head
        if version is None and (claimed := frames.version_of(self.file.read(0, 256 << 10))) not in (None, 1):
            raise self._too_new(f"has a layout of format version {claimed}")
        return None

    def _too_new(self, what: str) -> UnknownVersionError:
        return UnknownVersionError(
            f"{self.file.path}: this archive {what}, which this rolloutd does not know. "
            "Upgrade rolloutd; the file was left untouched."
        )

    def _find_last_commit(self) -> None:
        if self.head and self.head.state_at and self.head.length <= self.file_size:
            block = next(self._walk(self.head.state_at, Position()), None)
            if block and block.stop == self.head.length and (state := self._read_state(block)):
                self.state, self.length = state, block.stop
        for block in self._walk(self.length, self.state.end):
            if block.label.kind == frames.STATE:
                state = self._read_state(block)
                if state is None or state.end != block.start:
                    return
                self.state, self.length = state, block.stop
            elif not self.is_whole(block):
                return

    def _walk(self, at: int, position: Position) -> Iterator[Block]:
        while at < self.file_size and (label := frames.parse_label(self.file.read(at, LABEL_SIZE))):
            if label.kind not in (frames.RECORDS, frames.STATE):  # or it would be cut off as a torn end
                raise self._too_new(f"has a frame of kind {label.kind}")
            block = Block(at, label, position)
            yield block
            at, position = block.stop, block.end

    def _read_state(self, block: Block) -> State | None:
        if block.label.kind != frames.STATE:
            return None
        spelled, whole = frames.unpack(block.label, self._packed(block))
        try:
            return parse_state(spelled[0]) if whole and spelled else None
        except ValueError:
            return None
        except UnknownFeatureError as error:
            raise self._too_new(f"requires the feature {', '.join(error.args)}") from None

    def _packed(self, block: Block) -> bytes:
        return self.file.read(block.at + LABEL_SIZE, block.label.packed)

    def is_whole(self, block: Block) -> bool:
        return crc32(self._packed(block)) == block.label.crc

    @property
    def is_short(self) -> bool:
        """Commits that once were on the disk can no longer be read."""
        return self.head is None or self.length < self.head.length

    @property
    def is_torn(self) -> bool:
        """Something follows the last whole commit."""
        return self.file_size > self.length

    def tail_has_records(self) -> bool:
        return any(block.label.kind != frames.STATE for block in self._walk(self.length, self.state.end))

    def blocks(self) -> list[Block]:
        """The frames of records, as far as their labels can be read."""
        if self._blocks is None:
            walk = self._walk(FIRST_LABEL, Position())
            self._blocks = [block for block in walk if block.label.kind != frames.STATE]
        return self._blocks

    def forget(self) -> None:
        """Drop what was read, after the file has changed or to save memory."""
        self._blocks, self._unpacked = None, (-1, [], False)

    def reread(self) -> None:
        """Make sure that all of it is on the disk, and check it from there."""
        self.file.sync()
        self.file.forget()
        self.forget()
        self.check_frames()

    def spelled_records(self, block: Block) -> tuple[list[bytes], bool]:
        if self._unpacked[0] != block.at:
            self._unpacked = (-1, [], False)  # never two large frames in memory
            self._unpacked = (block.at, *frames.unpack(block.label, self._packed(block)))
        return self._unpacked[1:]

    def damage(self, position: Position, cause: str) -> DamagedError:
        return DamagedError(self.file.path, position.lines + 1, cause)

    def _block_of(self, number: int) -> Block:
        blocks = self.blocks()
        index = bisect_right(blocks, number, key=lambda block: block.start.records) - 1
        if index < 0 or number >= blocks[index].end.records:
            raise BadRecordError("a frame's label is missing or unreadable")
        return blocks[index]

    def _fetch(self, number: int) -> Record:
        block = self._block_of(number)
        spelled, _ = self.spelled_records(block)
        if number - block.start.records >= len(spelled):
            raise BadRecordError(_BAD_FRAME)
        return record.parse(spelled[number - block.start.records], number)

    def load(self, number: int) -> bytes:
        """One record's bytes."""
        try:
            target = self._fetch(number)
            return record.checked(target, fold(target, self._fetch))
        except BadRecordError as error:
            raise self.damage(self.locate("records", number), str(error)) from None

    def locate(self, count: str, value: int) -> Position:
        """The last record boundary whose `count` (a field of Position) is at most `value`."""
        field = Position._fields.index(count)
        if self.state.end[field] <= value:
            return self.state.end
        blocks = self.blocks()
        index = bisect_right(blocks, value, key=lambda block: block.start[field]) - 1
        if index < 0:
            return Position()
        position = blocks[index].start
        spelled, whole = self.spelled_records(blocks[index])
        if not whole:  # in a damaged frame only checked records can be counted
            return position
        for each in spelled:
            try:
                size, lines = record.extent(each)
            except BadRecordError as error:
                raise self.damage(position, str(error)) from None
            if (after := position.plus(1, lines, size))[field] > value:
                break
            position = after
        return position

    def pieces(self, start: Position, stop: int | None = None) -> Iterator[Piece]:
        """The history from a record boundary up to record `stop`, by default the last committed."""
        recent = Recent()
        position = start
        try:
            while position.records < (self.state.end.records if stop is None else stop):
                current = self._fetch(position.records)
                base = None if current.base is None else recent.get(current.base)
                data = record.expand(current, base.data) if base and base.data else fold(current, self._fetch)
                record.checked(current, data)
                if current.lines <= 1:
                    recent.note(current.number, Base(len(data), data=data), current.base, current.copies)
                yield Piece(position, current, data)
                position = position.plus(1, current.lines, current.size)
        except BadRecordError as error:
            raise self.damage(position, str(error)) from None
        if stop is None and position != self.state.end:
            raise self.damage(position, "its records do not add up to its state")

    def chunks(self, offset: int) -> Iterator[bytes]:
        """The history from that byte on."""
        for piece in self.pieces(self.locate("size", offset) if offset else Position()):
            if data := piece.data[max(0, offset - piece.start.size) :]:
                yield data

    def salvage(self) -> Iterator[Piece]:
        """Every record that can be read, committed or not, until the first that cannot."""
        blocks = self.blocks()
        return self.pieces(Position(), blocks[-1].end.records if blocks else 0)

    def check_frames(self) -> None:
        """Check every committed byte against its checksum, without unpacking anything."""
        at, position = FIRST_LABEL, Position()
        for block in self._walk(at, position):
            if at >= self.length:
                break
            if not self.is_whole(block):
                raise self.damage(position, _BAD_FRAME)
            at, position = block.stop, block.end
        if (at, position) != (self.length, self.state.end):
            raise self.damage(position, "a frame's label is missing or unreadable")
