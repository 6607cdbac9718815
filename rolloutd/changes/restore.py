"""Gives back the file that would be there without rolloutd: the current generation, byte for byte."""

import os
from dataclasses import replace
from pathlib import Path

from rolloutd.archive.state import Cursor
from rolloutd.changes.edit import Edit, Pulse, Session
from rolloutd.changes.executor import wait_until_settled
from rolloutd.changes.swap import Replacement, archive_closed_source, swap_in
from rolloutd.errors import BusyError, RefusedError
from rolloutd.fs import disk
from rolloutd.history.identity import continuation, is_marked
from rolloutd.history.names import names_for
from rolloutd.history.reader import History
from rolloutd.units import format_size

_HEADROOM = 4 << 20
_ATTEMPTS = 5


def _require_space(target: Path, size: int) -> None:
    free = disk.free_space(target.parent)
    if free < size + _HEADROOM:
        raise RefusedError(
            f"{target}: the full file needs {format_size(size)}, and only {format_size(free)} is free. "
            "Make room, or restore to another disk with -o FILE."
        )


def is_whole(history: History) -> bool:
    """Whether the source already is the full file."""
    source = history.view.source
    if source is None or history.state.late:
        return False
    return history.state.source.covers is None and not history.state.source.lean_size


def check_restorable(history: History, output: Path | None) -> int:
    """The size of the full file, or an error if it cannot go there."""
    view = history.view
    if view.damage:
        raise view.damage_error()
    size = history.size - history.generation_start
    if output and any(map(os.path.lexists, names_for(output))):
        raise RefusedError(
            f"{output}: it or its archive exists, and restore never replaces a file. "
            "Choose another name, or leave out -o."
        )
    if not output and view.source and not continuation(view.source, view.state.source):
        raise RefusedError(
            f"{view.names.source}: this is not the file that rolloutd left here, so it stays. "
            "`rolloutd cat` gives the archived lines followed by this file's."
        )
    if view.source and is_whole(history) and is_marked(view.source):
        raise RefusedError(
            f"{view.names.source}: this is a lean file, and no archive here has its full lines. Put the "
            f"original {view.names.archive.name} beside it, then try again."
        )
    if output or not is_whole(history):
        _require_space(output or view.names.source, size)
    return size


def restore_to(history: History, output: Path, pulse: Pulse) -> None:
    check_restorable(history, output)
    # Not a `.new` name, which a daemon would sweep away, since we hold no lock there.
    with disk.Scratch(disk.scratch_beside(output).with_suffix(".part")) as scratch:
        for chunk in history.chunks(history.generation_start):
            scratch.extend([chunk])
            pulse(len(chunk))
        if history.view.source:
            scratch.resemble(history.view.source)
        else:
            scratch.set_mtime(history.state.mtime_ns)
        scratch.publish(output)


def restore_in_place(session: Session, pulse: Pulse) -> None:
    source = session.names.source
    for _ in range(_ATTEMPTS):  # a late write to the displaced lean file calls for another round
        wait_until_settled(session, pulse)
        with session.edit(pulse) as edit, History(source) as history:
            check_restorable(history, None)
            if is_whole(history):
                if edit.view.archive and not edit.state.restored:
                    edit.commit(replace(edit.state, restored=True))
                return
            history.close()
            if edit.state.swap is None:
                _exchange_for_full_file(edit)
    raise BusyError(f"{source}: it kept changing. Try again when the agent is done, or use -o FILE.")


def _exchange_for_full_file(edit: Edit) -> None:
    if edit.view.source is None:
        # An empty file gives the exchange something to displace, and catches an agent that returns now.
        edit.commit(
            replace(edit.state, source=Cursor(covers=edit.state.end.records), epoch=edit.state.epoch + 1)
        )
        with disk.create(edit.names.source) as empty:
            empty.set_mtime(edit.state.mtime_ns)
        edit.reopen()
    assert edit.view.source
    status = archive_closed_source(edit, edit.view.source)
    with Replacement(edit) as new:
        new.add_history(edit.state.start)
        swap_in(edit, new, status, restores=True)
