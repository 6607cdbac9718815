"""Keeps one archive within `max_archive_size`: its older records move to parts, and the oldest parts go.

A part is a small archive of its own that never changes and copies from no other, so deleting one touches
nothing else. The order is record, commit, unlink; recovery unlinks what a committed state has given up.
"""

import os
from contextlib import suppress

from rolloutd import clock
from rolloutd.archive import frames, record, transitions
from rolloutd.archive.blocks import Block
from rolloutd.archive.frames import Frame
from rolloutd.archive.names import is_pinned
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.state import Part, Position, State
from rolloutd.archive.writer import write_checked
from rolloutd.errors import DamagedError
from rolloutd.log.reading.identity import digest_of
from rolloutd.log.reading.listing import Deletion
from rolloutd.log.reading.view import archive_facts
from rolloutd.log.writing import ledger
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.log.writing.seal import write_parity
from rolloutd.log.writing.stored_files import drop_parity
from rolloutd.platform import disk
from rolloutd.platform.scratch import Scratch
from rolloutd.policy.actions import Rule, Step
from rolloutd.policy.quotas import PARTS_A_LIMIT, needs_parts
from rolloutd.units import format_size

_WORTH_KEEPING = 128 << 10
_LARGEST_WIDENED = 64 << 20


def trim(edit: Edit, limit: int) -> Rewrite | None:
    """Delete the archive's oldest records to bring it within `limit` bytes.

    They go a whole file (a part) at a time, so the archive is cut into parts if need be. Return the archive's
    disk space before and after, or None if nothing was deleted.
    """
    _drop_stray_parts(edit)
    before = archive_facts(edit.view).allocated
    dropped = _drop_oldest(edit, limit)  # first, to make room
    if needs_parts(archive_facts(edit.view), limit):
        _cut(edit, limit)
        dropped |= _drop_oldest(edit, limit)
    return Rewrite(before, archive_facts(edit.view).allocated) if dropped else None


def _drop_stray_parts(edit: Edit) -> None:
    """Delete the files of older records (parts) that no archive names, which a killed trim leaves behind.

    A part is deleted only if it holds nothing that the archive lacks.
    """
    names, first = edit.names, edit.state.first
    if edit.log.damaged_copies():
        return  # they may be the damaged archive's
    for path in set(edit.log.leftovers()) - set(map(names.part, edit.state.parts)):
        if names.is_part(path) and (file := disk.open_file(path)):
            with file, suppress(DamagedError):
                stray = Archive(file)
                start, end = max(stray.state.first, first), stray.state.end
                if stray.is_short or end > edit.state.end:
                    continue
                both = (each.pieces(start, end.records) for each in (stray, edit.archive))
                if all(theirs.data == ours.data for theirs, ours in zip(*both, strict=True)):
                    disk.unlink(path)


def _drop_oldest(edit: Edit, limit: int) -> bool:
    excess, going = archive_facts(edit.view).allocated - limit, []
    freed, needed = 0, edit.view.oldest_needed
    for part in edit.state.live_parts:
        if freed >= excess or part.end.records > needed:
            break
        edit.archive.check_part(part)
        going.append(part)
        files = (edit.names.part(part), edit.names.part_parity(part))
        freed += sum(disk.allocated(disk.lstat(path)) for path in files)
    if not going or is_pinned(edit.names):
        return False
    edit.archive.check_own_frames()
    start, end = going[0].start, going[-1].end
    reason = f"lines {start.lines + 1} to {end.lines} went, since its archive was over {format_size(limit)}"
    lost = end.size - start.size
    entry = Deletion(edit.names.source, Step.TRIM, freed, lost, clock.now(), Rule.MAX_ARCHIVE_SIZE, reason)
    ledger.record(entry, edit.names)
    edit.commit(transitions.trimmed(edit.state, end))
    edit.reopen()
    edit.recover()
    return True


def _cut(edit: Edit, limit: int) -> None:
    """Move the main archive file's records into separate part files, except a last few too small for one."""
    edit.editor.encoder = None
    parts: list[Part] = []
    had_parity = os.path.lexists(edit.names.parity)
    try:
        rest = _write_parts(edit, limit, parts)
        if parts:
            _write(edit, rest, transitions.cut_into(edit.state, parts), None)
    except Exception:
        if edit.archive.file.is_at(edit.names.archive):  # nothing names them, and the disk may be full
            for part in parts:
                disk.unlink(edit.names.part(part))
        raise
    if parts:
        edit.reopen()
        with suppress(OSError):  # a trim must go on to make room, and the next sealing tries again
            write_parity(edit, own_file=had_parity, is_checked=True)


def _write_parts(edit: Edit, limit: int, parts: list[Part]) -> list[bytes]:
    """Write the main archive file's records as part files, add those to `parts`, and return the frames left.

    A reader opens every part. So parts are wider the further they lie beyond the limit, which keeps them few.
    """
    archive, start, part_size = edit.archive, edit.state.own_start, max(1, limit // PARTS_A_LIMIT)
    builder, blocks = _PartBuilder(start, part_size), {block.start: block for block in archive.own_blocks()}
    within_limit_from = archive.length - limit
    began = at = record_size = 0.0
    for piece in archive.pieces(start):
        if block := blocks.get(piece.start):
            builder.offer(archive, block)
            at, record_size = block.at, block.label.compressed / block.label.records
        at += record_size  # about where this record ends in the file
        builder.add(archive, piece)
        edit.heartbeat(len(piece.data))
        is_wide = 4 * (at - began) >= within_limit_from - began or builder.size >= _LARGEST_WIDENED
        is_full = is_wide and builder.size >= part_size
        if is_full and builder.ends_at(piece.end) and piece.data.endswith(b"\n"):
            compressed = builder.blocks()
            part = Part(
                f"{builder.start.lines + 1:012}-{digest_of(compressed):016x}", builder.start, piece.end
            )
            _write(edit, compressed, transitions.of_part(part), part)
            parts.append(part)
            builder, began = _PartBuilder(piece.end, part_size), at
    return builder.blocks()


class _PartBuilder:
    """Collects the frames for one file of older records (a part), which may copy nothing before `start`."""

    def __init__(self, start: Position, part_size: int) -> None:
        self.start, self.size = start, 0
        self._part_size, self._copied_until = part_size, 0
        self._frame_size = min(part_size // 2, frames.FRAME_TARGET)
        self._frame, self._blocks = Frame(), list[bytes]()

    def ends_at(self, end: Position) -> bool:
        """Return whether the part may end here, because no frame that was copied whole reaches further."""
        return self._copied_until <= end.records

    def offer(self, archive: Archive, block: Block) -> None:
        """Copy a frame into the part unchanged, if it has a good size and needs no earlier part.

        This saves compressing it again, which is most of the work.
        """
        if not _WORTH_KEEPING <= block.label.compressed <= self._part_size // 2:
            return
        numbered = enumerate(archive.encoded_records(block)[0], block.start.records)
        if block.is_whole() and not any(
            record.copies_from_before(*each, self.start.records) for each in numbered
        ):
            self.blocks().append(block.file.read(block.at, block.stop - block.at))
            self.size, self._copied_until = self.size + block.stop - block.at, block.end.records

    def add(self, archive: Archive, piece: Piece) -> None:
        """Add a record, unless it came with a copied frame.

        One that copies from before the part is stored whole.
        """
        if piece.start.records < self._copied_until:
            return
        number, size, lines, _, base, *_ = piece.record
        if base is not None and base < self.start.records:
            self._frame.add(record.encode_run(piece.data, number, lines, piece.data), size, lines)
        else:
            self._frame.add(archive.encoded(number), size, lines)
        if self._frame.decompressed >= self._frame_size:
            self._close_frame()

    def _close_frame(self) -> None:
        self._blocks.append(self._frame.finish())
        self._frame, self.size = Frame(), self.size + len(self._blocks[-1])

    def blocks(self) -> list[bytes]:
        if self._frame.records:
            self._close_frame()
        return self._blocks


def _write(edit: Edit, blocks: list[bytes], state: State, part: Part | None) -> None:
    """Write and verify a file of older records, or the main archive if `part` is None, and name it.

    A part's name follows from its content, so one left by a crash is simply written again.
    """
    with Scratch(edit.names.scratch) as scratch:
        for _ in write_checked(scratch, blocks, state).pieces(state.own_start):
            edit.heartbeat(0)
        edit.require_own_archive()
        if part is None:
            drop_parity(edit.names)
        scratch.publish(edit.names.part(part) if part else edit.names.archive, replace=True)
