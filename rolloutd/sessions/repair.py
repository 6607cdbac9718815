"""The way forward for a damaged session. The damaged archive is kept, under another name.

A new archive gets the lines before the damage. A source that holds those lines simply continues it. Any
other is archived as it stands, as a new generation, since it is all that is left of the lost lines.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.encoder import Encoder
from rolloutd.archive.frames import Frame
from rolloutd.archive.lines import split_lines
from rolloutd.archive.reader import Archive
from rolloutd.archive.record import MAX_SIZE
from rolloutd.archive.state import Cursor, State, Swap
from rolloutd.archive.writer import commit, start_archive
from rolloutd.errors import DamagedError
from rolloutd.fs import disk
from rolloutd.sessions.identity import Edges, MismatchError, compare
from rolloutd.sessions.names import stem_for
from rolloutd.sessions.session import Edit, Pulse, Session


class Repair(NamedTuple):
    kept_as: Path
    good_lines: int
    complete: bool  # the source still held everything


def repair(session: Session, pulse: Pulse) -> Repair:
    names = session.names
    with session.edit(pulse, damaged_too=True) as edit, disk.Scratch(names.scratch) as scratch:
        start_archive(scratch)
        fresh = Archive(scratch)
        _copy_good_lines(edit, fresh)
        state = _continued_state(edit, fresh)
        commit(fresh, edit.stamped(state))
        stem = stem_for(names.archive.name, room=16)
        choices = (names.folder / f"{stem}.damaged-{number}" for number in count(1))
        kept_as = next(path for path in choices if not os.path.lexists(path))
        # A copy, so that the archive's name never stands empty, whenever we are stopped.
        with disk.Scratch(disk.scratch_beside(kept_as)) as copy:
            copy.extend(edit.archive.file.chunks(0, edit.archive.file.size()))
            copy.publish(kept_as)
        scratch.publish(names.archive, replace=True)
    return Repair(kept_as, state.end.lines, not state.gaps)


def _good_chunks(edit: Edit) -> Iterator[bytes]:
    with suppress(DamagedError):
        for piece in edit.archive.salvage():
            edit.pulse(len(piece.data))
            yield piece.data


def _copy_good_lines(edit: Edit, fresh: Archive) -> None:
    frame = Frame()

    def flush() -> None:
        end = fresh.state.end.plus(frame.records, frame.lines, frame.size)
        commit(fresh, State(end=end, unfinished=not data.endswith(b"\n")), frame.finish())

    for spelled, data, lines in Encoder().encode(split_lines(_good_chunks(edit), MAX_SIZE), fresh.load):
        frame.add(spelled, len(data), lines)
        if frame.full:
            flush()
            frame = Frame()
    if frame.records:
        flush()


def _continued_state(edit: Edit, fresh: Archive) -> State:
    view, end, old = edit.view, fresh.state.end, edit.state
    state = replace(
        fresh.state, mtime_ns=old.mtime_ns or edit.archive.file.stat().st_mtime_ns, restored=old.restored
    )
    if view.displaced and old.swap:
        state = replace(state, swap=Swap(old.swap.name, True, Cursor()))
    claimed = edit.archive.head
    if (
        view.source
        and not view.displaced
        and view.source.size() >= max(end.size, claimed.history_size if claimed else 0)
    ):
        whole = Cursor(end.size, Edges.read(view.source, end.size).digest, spans=((0, end.records),))
        with suppress(MismatchError):
            for _ in compare(fresh, view.source, whole):
                edit.pulse(0)
            return replace(state, source=whole)
    if view.source is None and not view.displaced:
        return replace(state, gaps=(end.lines + 1,))  # `restore` can still give the good lines
    return replace(state, start=end, generation=2, gaps=(end.lines + 1,))
