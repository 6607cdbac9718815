"""Appends to the archive what the agent has written since the last commit.

Continuity is proved before reading and again before each commit, so bytes read from a file that was
overwritten meanwhile never enter the history. A file that does not continue starts a new version (generation)
of the log.
"""

import os
from typing import NamedTuple

from rolloutd.archive import transitions
from rolloutd.archive.diff import count_newlines, read_by_line, split_lines
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.frames import Frame
from rolloutd.archive.record import MAX_SIZE, checksum
from rolloutd.archive.state import Chain, Cursor, Position
from rolloutd.archive.transitions import Lines, Side, cursor_of
from rolloutd.errors import BusyError
from rolloutd.log.reading.full_file import end_of_edited_lines
from rolloutd.log.reading.identity import Edges, continuation, is_edited_lean, matches, says_it_is_lean
from rolloutd.log.reading.tail import reset_in
from rolloutd.log.writing.edit import Edit
from rolloutd.platform import writers
from rolloutd.platform.disk import CHUNK, File, Stamp
from rolloutd.platform.process import release_memory

_COMMIT_EVERY = 4 << 30  # so that stopping halfway through a vast log keeps most of the work


def ingest(edit: Edit, *, to_end: bool = False, even_if_open: bool = False, compare: bool = False) -> None:
    """Archive the new complete lines of the agent's file, and of any old one that a rotation swapped out.

    With `to_end`, an unfinished last line is archived too, unless it is being written. `even_if_open` allows
    that while the agent's file is open for writing. With `compare`, one that has grown is also searched for
    an edit in the middle of its archived part.
    """
    source = edit.view.source
    # Measure the source first and commit it last. A writer that moved on from the displaced file to the
    # source has finished with the displaced file, so its lines stay in order.
    status = source.stat() if source else None
    stands_still = status is None or status.st_size == edit.state.source.offset
    ingest_displaced(edit, whole_lines=stands_still and bool(edit.state.swap and edit.state.swap.diverted))
    if source is None or status is None:
        return
    edges = _continue_source(edit, source, status, compare)
    stop = _last_line_end(source, edit.state.source.offset, status.st_size)
    if (
        to_end
        and stop < status.st_size
        and (even_if_open or not writers.is_open(source))
        and source.stamp() == Stamp.of(status)
    ):
        stop = status.st_size
    mtime_ns = Stamp.of(status).mtime_ns
    if edit.state.lean_edit and edit.state.lean_edit.resumes is None:
        # The edited lines are committed on their own, so that `restore` can leave out whole records.
        edges = _append(edit, source, edges, end_of_edited_lines(source, edit.state, stop), mtime_ns)
        edit.commit(transitions.edit_archived(edit.state))
    _append(edit, source, edges, stop, mtime_ns)


def ingest_displaced(edit: Edit, *, whole_lines: bool = False) -> None:
    """Archive what has been added to the old file that a rotation swapped out, if there is one.

    Unless `whole_lines` is set, that includes an unfinished line, since the rest of it may be in the new
    file.
    """
    file, swap = edit.view.displaced, edit.state.swap
    if file and swap:
        edges = continuation(file, swap.cursor) or start_generation(edit, file)
        stamp, offset = file.stamp(), cursor_of(edit.state, Side.DISPLACED).offset
        stop = _last_line_end(file, offset, stamp.size) if whole_lines else stamp.size
        _append(edit, file, edges, stop, stamp.mtime_ns)


def reproduces(edit: Edit, file: File, cursor: Cursor) -> bool:
    """Return whether the archive, reread from the disk, gives every byte that `cursor` counts as archived."""
    if cursor.offset == 0:
        return True
    edit.reread()
    return matches(edit.archive, file, cursor, edit.heartbeat)


def start_generation(edit: Edit, file: File) -> Edges:
    """Commit that the file no longer continues the history, so that it is archived again from its start.

    Return the empty `Edges` (a file's first and last archived bytes) from which archiving goes on.
    """
    side = _side_of(edit, file)
    if side == Side.SOURCE and is_edited_lean(file, edit.state):
        edit.commit(transitions.lean_file_edited(edit.state))
    else:
        edit.commit(transitions.new_generation(edit.state, side))
    return Edges()


def _side_of(edit: Edit, file: File) -> Side:
    return Side.DISPLACED if file is edit.view.displaced else Side.SOURCE


def _continue_source(edit: Edit, source: File, status: os.stat_result, compare: bool) -> Edges:
    edges = continuation(source, edit.state.source)
    if edges and (edit.view.may_be_edited() or (compare and edit.view.has_new_mtime())):
        if not reproduces(edit, source, edit.state.source):
            return start_generation(edit, source)
        if status.st_size == edit.state.source.offset:
            edit.commit(transitions.touched(edit.state, Stamp.of(status).mtime_ns))
    return edges or start_generation(edit, source)


def _last_line_end(file: File, start: int, stop: int) -> int:
    step = 1
    while stop > start:
        at = max(start, stop - step)
        if (found := file.read(at, stop - at).rfind(b"\n")) >= 0:
            return at + found + 1
        stop, step = at, CHUNK
    return start


class _Bases(NamedTuple):
    """Finds the earlier lines that a newly made encoder may copy from."""

    edit: Edit
    file: File

    def from_source(self, chain: Chain) -> bytes | None:
        """Read an earlier record's bytes from the file being archived, or return None if it is not there.

        It lies as far from the file's archived end as from the history's end, unless the log was rotated
        since.
        """
        state = self.edit.state
        at = cursor_of(state, _side_of(self.edit, self.file)).offset - (state.end.size - chain.start)
        if not chain.sum or at < 0 or chain.size > MAX_SIZE:
            return None
        data = self.file.read(at, chain.size)
        return data if checksum(data, chain.record, count_newlines(data)) == chain.sum else None

    def from_archive(self, chain: Chain) -> bytes | None:
        return self.edit.archive.load(chain.record) if chain.record < self.edit.state.end.records else None


def _append(edit: Edit, file: File, edges: Edges, stop: int, mtime_ns: int) -> Edges:
    editor, state = edit.editor, edit.state
    offset = cursor_of(state, _side_of(edit, file)).offset
    if stop <= offset:
        return edges
    # It is taken out of the cache, since an error would leave it ahead of the archive.
    cached, editor.encoder = editor.encoder, None
    if cached and (cached[0].end, cached[0].chains, cached[0].parts) == (
        state.end,
        state.chains,
        state.parts,
    ):
        encoder = cached[1]
    else:
        encoder = Encoder(state.end, state.chains)
    frame, seen = Frame(), edges
    lines = split_lines(read_by_line(file.read, offset, stop, CHUNK, MAX_SIZE), MAX_SIZE)
    for encoded, data, newlines in encoder.encode(lines, _Bases(edit, file)):
        frame.add(encoded, len(data), newlines)
        seen = seen.then(data)
        edit.heartbeat(len(data))
        if frame.full or frame.size >= _COMMIT_EVERY:
            _commit(edit, file, frame, encoder, (edges, seen), mtime_ns)
            frame, edges = Frame(), seen
            release_memory()
    if frame.records:
        _commit(edit, file, frame, encoder, (edges, seen), mtime_ns)
    editor.encoder = edit.state, encoder
    return seen


def _commit(
    edit: Edit, file: File, frame: Frame, encoder: Encoder, edges: tuple[Edges, Edges], mtime_ns: int
) -> None:
    side = _side_of(edit, file)
    offset = cursor_of(edit.state, side).offset
    reset = reset_in(file, frame.size, edit.watch.profile) if offset == 0 else None
    if (Edges.read(file, offset), Edges.read(file, offset + frame.size)) != edges:
        raise BusyError(f"{edit.names.source}: it was overwritten while being read. Try again.")
    lines = Lines(
        extent=Position(frame.records, frame.lines, frame.size),
        edges=edges[1].digest,
        mid_line=not edges[1].tail.endswith(b"\n"),
        chains=encoder.chains(),
        mtime_ns=mtime_ns,
        unexplained_lean=offset == 0 and says_it_is_lean(file),
    )
    state = edit.state
    if side == Side.SOURCE and offset == 0:
        state = transitions.first_line_read(state, reset)
    edit.commit(transitions.appended(state, side, lines), frame.finish())
