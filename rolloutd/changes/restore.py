"""Gives back the file that would be there without rolloutd: the current generation, byte for byte."""

import os
from pathlib import Path

from rolloutd.archive import transitions
from rolloutd.archive.lines import count_newlines
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import reproduces, start_generation
from rolloutd.changes.replacement import Replacement, archive_closed_source, swap_in
from rolloutd.changes.swap import Rewrite
from rolloutd.errors import RefusedError
from rolloutd.fs import disk
from rolloutd.heartbeat import Heartbeat
from rolloutd.history.full_file import full_file, has_fresh_edit, is_whole
from rolloutd.history.identity import continuation, says_it_is_lean
from rolloutd.history.names import PARTIAL, exists, is_in_own_mount, names_for, stem_for
from rolloutd.history.reader import History
from rolloutd.planning.policy import Pace
from rolloutd.units import format_size

_HEADROOM = 4 << 20


def require_space(target: Path, size: int, what: str = "the full file needs") -> None:
    free = disk.free_space(target if target.is_dir() else target.parent)
    if free < size + _HEADROOM:
        raise RefusedError(
            f"{target}: {what} {format_size(size)}, and only {format_size(free)} is free. "
            "Make room, or restore to another disk with -o FILE."
        )


def check_restorable(history: History, output: Path | None) -> int:
    """The size of the full file, or an error if it cannot go there."""
    view = history.view
    if view.damage:
        raise view.damage_error()
    size = sum(stop - start for start, stop in full_file(history))
    if is_in_own_mount(output or view.names.source):
        raise RefusedError(
            f"{output or view.names.source}: this lies in rolloutd's own mount. Name a real place."
        )
    if output and (exists(names_for(output)) or os.path.lexists(names_for(output).pin)):
        raise RefusedError(
            f"{output}: it or its archive exists, and restore never replaces a file. "
            "Choose another name, or leave out -o."
        )
    expected = continuation(view.source, view.state.source) or has_fresh_edit(history)
    if not output and view.source and not expected:
        raise RefusedError(
            f"{view.names.source}: this is not the file that rolloutd left here, so it stays. "
            "`rolloutd cat` gives the archived lines followed by this file's."
        )
    if view.source and is_whole(history) and says_it_is_lean(view.source):
        raise RefusedError(f"{view.names.source}: this is a lean file, and {_where_its_lines_are(history)}")
    if not output and _outlasts_its_history(history):
        raise RefusedError(
            f"{view.names.source}: max_archive_size took its oldest lines, and this lean file is all that is "
            "left of them, so it stays. Restore the rest elsewhere, with -o FILE."
        )
    if output or not is_whole(history):
        require_space(output or view.names.source, size)
    return size


def _outlasts_its_history(history: History) -> bool:
    state, source = history.state, history.view.source
    if source is None or not state.first.records or state.start != state.first:
        return False
    return (
        sum(map(count_newlines, source.chunks(0, state.source.offset))) > state.end.lines - state.first.lines
    )


def _where_its_lines_are(history: History) -> str:
    state = history.state
    if state.generation == 1 or not state.gaps:
        archive = history.view.names.archive.name
        return f"no archive here has its full lines. Put the original {archive} beside it, then try again."
    return (
        "it was archived as it stood. What was there before is still in the archive: "
        f"`rolloutd cat --lines :{max(1, state.gaps[-1] - 1)}` gives it."
    )


def restore_to(history: History, output: Path, heartbeat: Heartbeat) -> None:
    check_restorable(history, output)
    write_copy(history, output, heartbeat)


def write_copy(history: History, output: Path, heartbeat: Heartbeat, mtime_ns: int | None = None) -> None:
    """It never replaces a file."""
    # In plain sight, since after a SIGKILL nothing of ours may ever look into that folder again.
    with disk.Scratch(output.with_name(stem_for(output.name, len(PARTIAL)) + PARTIAL)) as scratch:
        for start, stop in full_file(history):
            for chunk in history.chunks(start, stop):
                scratch.append(chunk)
                heartbeat(len(chunk))
        if model := history.view.source or history.view.packed:
            scratch.resemble(model)
        else:
            scratch.set_mtime(mtime_ns or history.state.mtime_ns)
        scratch.publish(output)


def restore_in_place(edit: Edit) -> Rewrite | None:
    """None where the source already is the full file."""
    with History(edit.names.source) as history:
        check_restorable(history, None)
        whole = is_whole(history)
    if whole:
        if edit.view.archive and not edit.state.restored:
            edit.commit(transitions.kept_whole(edit.state))
        return None
    if edit.view.source is None:
        # An empty file gives the exchange something to displace, and catches an agent that returns now.
        edit.commit(transitions.dropped(edit.state))
        with disk.create(edit.names.source) as empty:
            empty.set_mtime(edit.state.mtime_ns)
        edit.reopen()
    source = edit.view.source
    assert source
    status = archive_closed_source(edit, source)
    if not reproduces(edit, source, edit.state.source):  # it was edited between its edges
        start_generation(edit, source)
        status = archive_closed_source(edit, source)
    with Replacement(edit) as new:
        for start, end in edit.state.full_file:
            new.add_history(start, end)
        return swap_in(edit, new, status, Pace.CARRY_OVER, restores=True)
