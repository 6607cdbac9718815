"""Appends commits to an archive, and recompresses (seals) one by rewriting its records as large frames.

The caller holds the folder's lock.

A commit is at most one frame of records and then a state. It is synced before the head mentions it, so
the head never claims more than the disk has.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest

from rolloutd.archive import frames, record
from rolloutd.archive.blocks import Block
from rolloutd.archive.frames import Frame, Head
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Position, State
from rolloutd.archive.state_record import encode_state, parse_state
from rolloutd.errors import RefusedError
from rolloutd.platform.disk import File
from rolloutd.platform.scratch import Scratch


def _version_for(state: State) -> int:
    return 2 if state.requires else 1


def _state_block(state: State) -> bytes:
    frame = Frame(frames.STATE)
    frame.add(encode_state(state))
    return frame.finish()


def _write_head(file: File, length: int, state_size: int, state: State) -> Head:
    head = Head(length, length - state_size, state.end.size, state.epoch)
    file.write(frames.PREAMBLE_SIZE, frames.encode_head(head))
    return head


def commit(archive: Archive, state: State, block: bytes = b"") -> None:
    """Append a labelled frame of records, if given, and then the state. Sync, and update the head.

    Anything that follows the last whole commit is cut off first.
    """
    file, ending = archive.file, _state_block(state)
    assert parse_state(encode_state(state)) == state, "a state that cannot be read back would count as damage"
    if archive.is_short:
        # The head must stop claiming the lost commits before others take their place.
        file.write(frames.PREAMBLE_SIZE, frames.encode_head(Head()))
    if archive.is_short or archive.is_torn:
        file.truncate(archive.length)
        file.sync()
    if archive.version < _version_for(state):
        # The version goes first, so that no older release ever meets a state that it would misread.
        file.write(0, frames.PREAMBLES[_version_for(state)])
        file.sync()
        archive.version = _version_for(state)
    try:
        file.write(archive.length, block + ending)
        file.sync()
    except OSError:
        with suppress(OSError):  # after a failed sync the cache may show bytes that the disk lacks
            file.truncate(archive.length)
        raise
    archive.length = archive.file_size = archive.length + len(block) + len(ending)
    archive.state = state
    archive.forget()
    archive.head = _write_head(file, archive.length, len(ending), state)


def start_archive(scratch: Scratch, version: int = 1) -> None:
    """Write the preamble and an empty head, with which every archive begins."""
    scratch.extend([frames.PREAMBLES[version], frames.encode_head(Head())])


def write_archive(scratch: Scratch, blocks: Iterable[bytes], state: State) -> None:
    """Write a whole archive into the scratch file, as a single commit."""
    start_archive(scratch, _version_for(state))
    scratch.extend(blocks)
    ending = _state_block(state)
    scratch.extend([ending])
    _write_head(scratch, scratch.length, len(ending), state)


def archive_in_memory(blocks: Iterable[bytes], state: State) -> bytes:
    """Return the bytes of a whole archive with a single commit."""
    body, ending = b"".join(blocks), _state_block(state)
    last = frames.FIRST_LABEL + len(body)
    head = Head(last + len(ending), last, state.end.size, state.epoch)
    return b"".join([frames.PREAMBLES[_version_for(state)], frames.encode_head(head), body, ending])


def write_and_reopen(scratch: Scratch, blocks: Iterable[bytes], state: State) -> Archive:
    """Write a whole archive, and return it as the disk gives it back, with every frame checked."""
    write_archive(scratch, blocks, state)
    scratch.sync()
    scratch.forget()
    copy = Archive(scratch)
    copy.check_own_frames()
    return copy


def write_checked(scratch: Scratch, blocks: Iterable[bytes], state: State) -> Archive:
    """Write a whole archive and return it as read back. Raise unless it is sound and has this state."""
    copy = write_and_reopen(scratch, blocks, state)
    if copy.state != state:
        raise copy.damage(state.own_start, "its copy read back wrongly")
    return copy


def write_sealed(archive: Archive, scratch: Scratch, state: State, heartbeat: Callable[[int], None]) -> None:
    """Write a copy of the archive, recompressed in large frames, into the scratch file, and sync it.

    Raise unless the copy, as read from the disk, holds the same records.
    """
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
    """Return how many frames at the start of an archive would stay as they are if it were recompressed."""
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
