"""Rewrites an archive's records, unchanged, as large frames with a single state behind them."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from rolloutd.archive import frames, record
from rolloutd.archive.blocks import Block
from rolloutd.archive.frames import Frame
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Position, State
from rolloutd.archive.writer import write_and_reopen
from rolloutd.errors import RefusedError
from rolloutd.fs.scratch import Scratch


def write_sealed(archive: Archive, scratch: Scratch, state: State, heartbeat: Callable[[int], None]) -> None:
    """Fill and sync the scratch file, and check from the disk that it holds the same records."""
    archive.check_own_frames()
    blocks = [block for block in archive.own_blocks() if block.stop <= archive.length]
    kept = _already_sealed(blocks)
    copy = write_and_reopen(scratch, _sealed_blocks(archive, blocks, kept, heartbeat), state)
    new = copy.own_blocks()
    pairs = zip_longest(_records(archive, blocks[kept:], heartbeat), _records(copy, new[kept:], heartbeat))
    same_labels = [block.label for block in blocks[:kept]] == [block.label for block in new[:kept]]
    if copy.state != state or not same_labels or any(before != after for before, after in pairs):
        raise RefusedError(f"{archive.file.path}: its sealed copy read back wrongly. Check the disk.")


def _already_sealed(blocks: list[Block]) -> int:
    """How many frames at the start would come out as they are."""
    for index, block in enumerate(blocks):
        if block.label.decompressed < frames.FRAME_TARGET and block is not blocks[-1]:
            return index
    return len(blocks)


def _records(archive: Archive, blocks: list[Block], heartbeat: Callable[[int], None]) -> Iterator[bytes]:
    for block in blocks:
        encoded, whole = archive.encoded_records(block)
        if not whole:
            raise archive.damage(block.start, "a frame cannot be decompressed")
        for each in encoded:
            heartbeat(0)
            yield each
    archive.forget()


def _sealed_blocks(
    archive: Archive, blocks: list[Block], kept: int, heartbeat: Callable[[int], None]
) -> Iterator[bytes]:
    for block in blocks[:kept]:
        yield from archive.file.chunks(block.at, block.stop)
    frame = Frame()
    for encoded in _records(archive, blocks[kept:], heartbeat):
        try:
            frame.add(encoded, *record.extent(encoded))
        except record.BadRecordError as error:
            raise archive.damage(Position(), str(error)) from None
        if frame.full:
            yield frame.finish()
            frame = Frame()
    if frame.records:
        yield frame.finish()
