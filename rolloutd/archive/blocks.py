"""Reads one file of an archive as a row of labelled frames, and finds the last whole commit in it."""

from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from rolloutd.archive import frames
from rolloutd.archive.frames import FIRST_LABEL, LABEL_SIZE, PREAMBLE_SIZE, PREAMBLES, Head, Label
from rolloutd.archive.state import NOTHING_ARCHIVED, ORIGIN, Landmark, Position, State
from rolloutd.archive.state_record import UnknownFeatureError, parse_state
from rolloutd.errors import DamagedError, UnknownVersionError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.platform.disk import File

BAD_FRAME = "a frame is cut short or fails its checksum"
BAD_LABEL = "a frame's label is missing or unreadable"
_VERSIONS = {preamble: version for version, preamble in PREAMBLES.items()}


class Block(NamedTuple):
    """A zstd frame of an archive, with the label that describes it.

    `at` is the label's offset in the file, and `start` its place in the log's history.
    """

    file: File
    at: int
    label: Label
    start: Position

    @property
    def stop(self) -> int:
        return self.at + LABEL_SIZE + self.label.compressed

    @property
    def has_records(self) -> bool:
        return self.label.kind == frames.RECORDS

    @property
    def end(self) -> Position:
        label = self.label
        return self.start.plus(label.records, label.lines, label.size) if self.has_records else self.start

    def compressed(self) -> bytes:
        return self.file.read(self.at + LABEL_SIZE, self.label.compressed)

    def is_whole(self) -> bool:
        """Return whether the frame passes its checksum, if need be after healing the file from parity."""
        return self._passes() or (self.file.heal() and self._passes())

    def _passes(self) -> bool:
        return crc32(self.compressed()) == self.label.crc

    def decompress(self) -> tuple[list[bytes], bool]:
        """Return the frame's encoded records and whether it is whole, healing the file if need be."""
        records, whole = frames.decompress(self.label, self.compressed())
        if not whole and self.file.heal():
            return frames.decompress(self.label, self.compressed())
        return records, whole


class BlockFile:
    """One file of an archive, read as a row of labelled frames.

    Opening it reads only the head, the last state, and any commits that the head does not mention yet.
    """

    def __init__(self, file: File) -> None:
        self.file = file
        self._open()
        if self.is_short and file.heal():
            self._open()

    def _open(self) -> None:
        self.state = NOTHING_ARCHIVED
        self.version = 1
        self.length = FIRST_LABEL  # up to the end of the last whole commit
        self.head = self._read_head()
        self.file_size = self.file.size()  # taken after the head, which a writer updates last
        self._find_last_commit()

    def _read_head(self) -> Head | None:
        for _ in range(3):  # a read can overlap the head's rewriting
            start = self.file.read(0, FIRST_LABEL)
            version = _VERSIONS.get(start[:PREAMBLE_SIZE])
            if version and (head := frames.parse_head(start[PREAMBLE_SIZE:])):
                self.version = version
                return head
        claimed = None if version else frames.version_of(self.file.read(0, 256 << 10))
        # A known version with our own head behind it is a damaged preamble.
        if claimed not in (None, 1) and not (
            claimed in PREAMBLES and frames.parse_head(start[PREAMBLE_SIZE:])
        ):
            raise self._too_new(f"has a layout of format version {claimed}")
        return None

    def _too_new(self, what: str) -> UnknownVersionError:
        return UnknownVersionError(
            f"{self.file.path}: this archive {what}, which this rolloutd does not know. "
            "Upgrade rolloutd; the file was left untouched."
        )

    def _find_last_commit(self) -> None:
        if self.head and self.head.state_at and self.head.length <= self.file_size:
            block = next(self.walk(Landmark(self.head.state_at, ORIGIN)), None)
            if block and block.stop == self.head.length and (state := self.read_state(block)):
                self.state, self.length = state, block.stop
        counted_from = self.state.own_start
        for block in self.walk(Landmark(self.length, self.state.end.minus(counted_from))):
            if not block.has_records:
                state = self.read_state(block)
                if state is None or state.end.minus(state.own_start) != block.start:
                    return
                self.state, self.length = state, block.stop
            elif not block.is_whole():
                return

    def walk(self, start: Landmark | None = None) -> Iterator[Block]:
        """Yield the blocks from `start` or the beginning, up to the end or the first unreadable label."""
        at, position = start or self.beginning
        while at < self.file_size and (label := self._label_at(at)):
            if label.kind not in (frames.RECORDS, frames.STATE):  # It must not be cut off as a torn end.
                raise self._too_new(f"has a frame of kind {label.kind}")
            block = Block(self.file, at, label, position)
            yield block
            at, position = block.stop, block.end

    def _label_at(self, at: int) -> Label | None:
        label = frames.parse_label(self.file.read(at, LABEL_SIZE))
        if label is None and at < self.length and self.file.heal():
            return frames.parse_label(self.file.read(at, LABEL_SIZE))
        return label

    @property
    def beginning(self) -> Landmark:
        return Landmark(FIRST_LABEL, self.state.own_start)

    def read_state(self, block: Block) -> State | None:
        """Return the log's state as a block records it, or None if it holds records or is damaged."""
        if block.has_records:
            return None
        encoded, whole = block.decompress()
        try:
            return parse_state(encoded[0]) if whole and encoded else None
        except ValueError:
            return None
        except UnknownFeatureError as error:
            raise self._too_new(f"requires the feature {', '.join(error.args)}") from None

    @property
    def is_short(self) -> bool:
        """Return whether the file's header is unreadable, or claims commits that can no longer be read."""
        return self.head is None or self.length < self.head.length

    @property
    def is_torn(self) -> bool:
        """Return whether any bytes follow the last whole commit."""
        return self.file_size > self.length

    def tail_has_records(self) -> bool:
        """Return whether a frame of records follows the last whole commit."""
        return any(block.has_records for block in self.walk(Landmark(self.length, self.state.end)))

    def damage(self, position: Position, cause: str) -> DamagedError:
        """Return the error to raise for damage that starts at this position in the history."""
        return DamagedError(self.file.path, position.lines + 1, cause)

    def check_own_frames(self, start: Landmark | None = None, heartbeat: Heartbeat = no_heartbeat) -> None:
        """Check every committed byte against its checksum, without decompressing anything."""
        at, position = start or self.beginning
        for block in self.walk(start):
            if at >= self.length:
                break
            if not block.is_whole():
                raise self.damage(position, BAD_FRAME)
            at, position = block.stop, block.end
            heartbeat(0)
        if (at, position) != (self.length, self.state.end):
            raise self.damage(position, BAD_LABEL)
