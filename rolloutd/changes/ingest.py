"""Appends to the archive what the agent has written since the last commit.

Continuity is proved before reading and again before each commit, so bytes read from a file that was
overwritten meanwhile never enter the history. A file that does not continue starts a new generation.
"""

import os
from dataclasses import replace

from rolloutd.archive.encoder import Encoder
from rolloutd.archive.frames import Frame
from rolloutd.archive.lines import split_lines
from rolloutd.archive.record import MAX_SIZE
from rolloutd.archive.state import Cursor
from rolloutd.changes.edit import Edit
from rolloutd.errors import BusyError
from rolloutd.fs import writers
from rolloutd.fs.disk import CHUNK, File, Stamp
from rolloutd.history.identity import Edges, continuation, is_marked, matches

_COMMIT_EVERY = 4 << 30  # so that stopping halfway through a vast log keeps most of the work
_GAPS_KEPT = 16


def ingest(edit: Edit, *, to_end: bool = False) -> None:
    """Archive the completed lines. With `to_end`, an unfinished one too, unless it is being written."""
    source = edit.view.source
    # Measure the source first and commit it last. A writer that moved on from the displaced file to the
    # source has finished with the displaced file, so its lines stay in order.
    status = source.stat() if source else None
    ingest_displaced(edit)
    if source is None or status is None:
        return
    edges = _continue_source(edit, source, status)
    offset = edit.state.source.offset
    stop = _last_line_end(source, offset, status.st_size)
    if (
        to_end
        and stop < status.st_size
        and not writers.is_open(source)
        and source.stamp() == Stamp.of(status)
    ):
        stop = status.st_size
    _append(edit, source, edges, stop, status.st_mtime_ns)


def ingest_displaced(edit: Edit) -> None:
    """All of it, unfinished line included: the rest of that line may be in the source."""
    file, swap = edit.view.displaced, edit.state.swap
    if file and swap:
        edges = continuation(file, swap.cursor) or start_generation(edit, file)
        _append(edit, file, edges, file.size(), edit.state.mtime_ns)


def holds(edit: Edit, file: File, cursor: Cursor) -> bool:
    """Whether the archive, read back from the disk, reproduces every accounted byte of the file."""
    if cursor.offset == 0:
        return True
    edit.archive.reread()
    return matches(edit.archive, file, cursor, edit.pulse)


def start_generation(edit: Edit, file: File) -> Edges:
    state = edit.state
    state = replace(
        state,
        start=state.end,
        generation=state.generation + 1,
        gaps=(*state.gaps, state.end.lines + 1)[-_GAPS_KEPT:],
        epoch=state.epoch + 1,
        tried=0,
    )
    if file is edit.view.displaced and state.swap:
        # The source's lean part now stands for an earlier generation.
        swap = replace(state.swap, cursor=Cursor(), verified=())
        edit.commit(replace(state, swap=swap, source=replace(state.source, covers=None), late=True))
    else:
        edit.commit(replace(state, source=Cursor(), late=False))
    return Edges()


def _continue_source(edit: Edit, source: File, status: os.stat_result) -> Edges:
    state = edit.state
    edges = continuation(source, state.source)
    if edit.view.may_be_edited():
        if not holds(edit, source, state.source):
            return start_generation(edit, source)
        edit.commit(replace(state, mtime_ns=status.st_mtime_ns))
    return edges or start_generation(edit, source)


def _last_line_end(file: File, start: int, stop: int) -> int:
    step = 1
    while stop > start:
        at = max(start, stop - step)
        if (found := file.read(at, stop - at).rfind(b"\n")) >= 0:
            return at + found + 1
        stop, step = at, CHUNK
    return start


def _cursor_of(edit: Edit, file: File) -> Cursor:
    swap = edit.state.swap
    return swap.cursor if swap and file is edit.view.displaced else edit.state.source


def _append(edit: Edit, file: File, edges: Edges, stop: int, mtime_ns: int) -> None:
    offset, session, state = _cursor_of(edit, file).offset, edit.session, edit.state
    if stop <= offset:
        return
    cached, session.encoder = session.encoder, None  # an error leaves it ahead of the archive
    if cached and (cached[0].end, cached[0].threads) == (state.end, state.threads):
        encoder = cached[1]
    else:
        encoder = Encoder(state.end.records, state.threads)
    frame, seen = Frame(), edges
    lines = split_lines(file.chunks(offset, stop), MAX_SIZE)
    for spelled, data, newlines in encoder.encode(lines, lambda number: edit.archive.load(number)):
        frame.add(spelled, len(data), newlines)
        seen = seen.then(data)
        edit.pulse(len(data))
        if frame.full or frame.size >= _COMMIT_EVERY:
            _commit(edit, file, frame, encoder, (edges, seen), mtime_ns)
            frame, edges = Frame(), seen
    if frame.records:
        _commit(edit, file, frame, encoder, (edges, seen), mtime_ns)
    session.encoder = edit.state, encoder


def _commit(
    edit: Edit, file: File, frame: Frame, encoder: Encoder, edges: tuple[Edges, Edges], mtime_ns: int
) -> None:
    state, cursor = edit.state, _cursor_of(edit, file)
    offset = cursor.offset + frame.size
    if (Edges.read(file, cursor.offset), Edges.read(file, offset)) != edges:
        raise BusyError(f"{edit.names.source}: it was overwritten while being read. Try again.")
    end = state.end.plus(frame.records, frame.lines, frame.size)
    marked = state.marked or (cursor.offset == 0 and is_marked(file))
    cursor = cursor.advanced(state.end.records, end.records, offset, edges[1].digest)
    if state.swap and file is edit.view.displaced:
        state = replace(state, swap=replace(state.swap, cursor=cursor), late=True, epoch=state.epoch + 1)
    else:
        state = replace(state, source=cursor)
    unfinished = not edges[1].tail.endswith(b"\n")
    state = replace(
        state, end=end, unfinished=unfinished, threads=encoder.threads(), mtime_ns=mtime_ns, marked=marked
    )
    edit.commit(state, frame.finish())
