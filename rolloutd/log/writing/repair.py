"""Heals an archive from its parity, or carries on with what is left of one that parity cannot heal.

A new archive gets the records before the damage. If that is all of them, or the agent's file holds them all,
the session simply continues. Otherwise it also gets those beyond that can still be rebuilt, and the agent's
file is archived as it stands, as a new version (generation), since it is all that is left of the lost lines.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive import transitions
from rolloutd.archive.diff import split_lines
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.frames import Frame
from rolloutd.archive.healing import HealableFile
from rolloutd.archive.names import Names
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.record import MAX_SIZE
from rolloutd.archive.salvage import beyond
from rolloutd.archive.state import Cursor, State
from rolloutd.archive.writer import commit, start_archive
from rolloutd.errors import BusyError, DamagedError, RefusedError, RolloutdError
from rolloutd.heartbeat import Heartbeat, beating
from rolloutd.log.reading.identity import Edges, matches, past_its_holes
from rolloutd.log.reading.verify import damaged_parity, verify
from rolloutd.log.writing.edit import Edit, Editor
from rolloutd.log.writing.seal import write_parity
from rolloutd.log.writing.stored_files import drop_parity, keep_unreadable_parity
from rolloutd.platform import disk, writers
from rolloutd.platform.scratch import Scratch


def heal(editor: Editor, heartbeat: Heartbeat) -> bool:
    """Rewrite the log's damaged files from their parity, and return whether the log is sound afterwards.

    A file that parity heals only in part is left as it is.
    """
    editor.require_allowed()
    with editor.lock():
        with editor.log.view() as view:
            view.use_parity()
            for file in view.healable_files:
                if file.is_whole() and file.is_healed:
                    _replace(file, editor, heartbeat)
        verdict = verify(editor.log, heartbeat)
        if verdict.ok and verdict.parity_damaged:
            renew_damaged_parity(editor, heartbeat)
        if not verdict.ok and verdict.first_bad_line is None:
            raise RolloutdError(verdict.error)
        return verdict.ok


def _replace(file: HealableFile, editor: Editor, heartbeat: Heartbeat) -> None:
    """Replace a damaged file with its healed content.

    This writes a new file, since the old one's blocks are not to be trusted. The parity fits it as before.
    """
    if reason := disk.why_not_ours(file.stat()):
        raise RefusedError(f"{file.path}: {reason}.")
    stamp = file.stamp()
    with Scratch(editor.names.scratch) as scratch:
        scratch.extend(beating(file.chunks(0, file.size()), heartbeat))
        scratch.set_mtime(stamp.mtime_ns)
        scratch.read_back()
        if writers.open_among([file.path]) or disk.stamp(file.path) != stamp:
            raise BusyError(f"{file.path}: it is being copied or changed. Try again when that is done.")
        scratch.publish(file.path, replace=True)


def renew_damaged_parity(editor: Editor, heartbeat: Heartbeat, *, wait: bool = True) -> None:
    with editor.edit(heartbeat, wait=wait) as edit:
        edit.reread()
        for path in damaged_parity(edit.view, heartbeat, outdated_too=True):
            disk.unlink(path)
        write_parity(edit)


class Repair(NamedTuple):
    """The result of a repair: where the damaged archive was kept, and how many lines were saved."""

    kept_as: Path | None  # None where parity has healed it
    good_lines: int
    complete: bool  # no line was lost


HEALED = Repair(None, 0, True)


def start_anew(edit: Edit) -> Repair:
    """Replace a damaged archive by one with all that can be saved, and keep the damaged one."""
    names = edit.names
    edit.view.close()
    edit.view = edit.log.view()
    edit.view.use_parity()  # it may heal some of the damage
    with Scratch(names.scratch) as scratch:
        start_archive(scratch)
        fresh = Archive(scratch)
        _copy_good_records(edit, fresh)
        good, whole = fresh.state.end, _unharmed_state(edit, fresh)
        gaps = [] if whole else [good.lines + 1, *_add_what_lies_beyond(edit, fresh)]
        commit(fresh, edit.signed(whole or _state_after_loss(edit, fresh, gaps), fresh.length))
        fresh.reread()
        kept_as = keep_damaged_copy(names)
        drop_parity(names)
        scratch.publish(names.archive, replace=True)
    return Repair(kept_as, fresh.state.end.lines - fresh.state.first.lines, whole is not None)


def keep_damaged_copy(names: Names) -> Path:
    """Copy the damaged archive to a name of its own, and return that path.

    It is copied and not renamed, so that the archive's name never stands empty, whenever we are stopped.
    """
    kept_as, damaged = names.next_damaged_copy(), disk.open_file(names.archive)
    assert damaged
    with damaged, Scratch(names.scratch.with_suffix(".damaged.new")) as copy:
        copy.extend(damaged.chunks(0, damaged.size()))
        copy.read_back()
        copy.publish(kept_as)
    keep_unreadable_parity(names, kept_as)
    return kept_as


def _copy_good_records(edit: Edit, fresh: Archive) -> None:
    extents, mid_line = [], False
    with suppress(DamagedError):
        for piece in edit.archive.salvage():
            extents.append((piece.record.size, piece.record.lines))
            mid_line = not piece.data.endswith(b"\n")
            edit.heartbeat(len(piece.data))
    good = iter(extents)
    commit(fresh, transitions.salvaged(edit.state, edit.state.first, False))
    for block in edit.archive.blocks():
        frame = Frame()
        encoded, _ = edit.archive.encoded_records(block)
        for record, extent in zip(encoded, islice(good, len(encoded)), strict=False):
            frame.add(record, *extent)
        if not frame.records:
            break
        _commit_frame(edit, fresh, frame, mid_line=mid_line)


def _unharmed_state(edit: Edit, fresh: Archive) -> State | None:
    view, end, head = edit.view, fresh.state.end, edit.archive.head
    if end == edit.state.end and end.records and not (head and edit.archive.is_short):
        return transitions.unharmed(view.recorded)  # the damage was between the records
    if (
        view.source
        and not (view.displaced or edit.state.first.records)
        and view.source.size() >= max(end.size, head.history_size if head else 1)
    ):
        cursor = Cursor(end.size, Edges.read(view.source, end.size).digest, spans=((0, end.records),))
        if (head or end.size) and matches(fresh, view.source, cursor, edit.heartbeat):
            return transitions.found_whole(fresh.state, cursor, edit.state.restored)
    return None


def _add_what_lies_beyond(edit: Edit, fresh: Archive) -> list[int]:
    """Add the records beyond the damage that can still be rebuilt. Return the lines that follow a loss.

    The records get new numbers, so they are encoded again.
    """
    start, gaps = fresh.state.end, list[int]()
    chunks = _kept_apart(beyond(edit.archive, start), fresh.state, gaps)
    if (first := next(chunks, None)) is None:
        return gaps
    frame, encoder = Frame(), Encoder(start)
    for encoded, data, lines in encoder.encode(split_lines(chain([first], chunks), MAX_SIZE)):
        if frame.full:
            frame = _commit_frame(edit, fresh, frame, mid_line=False)
        frame.add(encoded, len(data), lines)
        edit.heartbeat(len(data))
    _commit_frame(edit, fresh, frame, mid_line=not data.endswith(b"\n"))
    return gaps


def _kept_apart(pieces: Iterator[Piece], before: State, gaps: list[int]) -> Iterator[bytes]:
    """Yield the bytes of the salvaged records, and append to `gaps` the line that follows each loss.

    An unfinished line before a gap is given a newline, or it would be joined to an unrelated line.
    """
    reached, lines, mid_line = before.end, before.end.lines, before.mid_line
    for piece in pieces:
        if piece.start != reached:
            if mid_line:
                lines += 1
                yield b"\n"
            gaps.append(lines + 1)
        yield piece.data
        reached, lines, mid_line = piece.end, lines + piece.record.lines, not piece.data.endswith(b"\n")


def _commit_frame(edit: Edit, fresh: Archive, frame: Frame, *, mid_line: bool) -> Frame:
    end = fresh.state.end.plus(frame.records, frame.lines, frame.size)
    commit(fresh, transitions.salvaged(edit.state, end, mid_line), frame.finish())
    return Frame()


def _state_after_loss(edit: Edit, fresh: Archive, gaps: list[int]) -> State:
    view, old = edit.view, edit.state
    mtime_ns = old.mtime_ns or edit.archive.file.stamp().mtime_ns
    swap = None
    if view.displaced and old.swap:
        swap = replace(old.swap, cursor=past_its_holes(view.displaced, old.swap))
    return transitions.lines_lost(fresh.state, gaps, mtime_ns, swap, bool(view.source))
