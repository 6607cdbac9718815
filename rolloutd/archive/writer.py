"""Adds commits to an archive. The caller holds the folder lock.

A commit is at most one frame of records and then a state. It is synced before the head mentions it, so
the head never claims more than the disk has.
"""

from collections.abc import Iterable
from contextlib import suppress

from rolloutd.archive import frames
from rolloutd.archive.frames import Frame, Head
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import State
from rolloutd.archive.state_record import encode_state, parse_state
from rolloutd.fs.disk import File
from rolloutd.fs.scratch import Scratch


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
    file, ending = archive.file, _state_block(state)
    assert parse_state(encode_state(state)) == state, "a state that cannot be read back would count as damage"
    if archive.is_short:
        # The head must stop claiming the lost commits before others take their place.
        file.write(frames.PREAMBLE_SIZE, frames.encode_head(Head()))
    if archive.is_short or archive.is_torn:
        file.truncate(archive.length)
        file.sync()
    if archive.version < _version_for(state):
        # First, so that no older release ever meets a state that it would misread.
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
    scratch.extend([frames.PREAMBLES[version], frames.encode_head(Head())])


def write_archive(scratch: Scratch, blocks: Iterable[bytes], state: State) -> None:
    """A whole archive as a single commit."""
    start_archive(scratch, _version_for(state))
    scratch.extend(blocks)
    ending = _state_block(state)
    scratch.extend([ending])
    _write_head(scratch, scratch.length, len(ending), state)


def write_and_reopen(scratch: Scratch, blocks: Iterable[bytes], state: State) -> Archive:
    """The same. Returns it as the disk gives it back, with every frame checked."""
    write_archive(scratch, blocks, state)
    scratch.sync()
    scratch.forget()
    copy = Archive(scratch)
    copy.check_own_frames()
    return copy


def write_checked(scratch: Scratch, blocks: Iterable[bytes], state: State) -> Archive:
    """The same, and raises unless it has that state."""
    copy = write_and_reopen(scratch, blocks, state)
    if copy.state != state:
        raise copy.damage(state.own_start, "its copy read back wrongly")
    return copy
