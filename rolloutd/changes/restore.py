"""Gives back the file that would be there without rolloutd: the current generation, byte for byte."""

import os
from pathlib import Path

from rolloutd.archive import transitions
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import reproduces, start_generation
from rolloutd.changes.replacement import Replacement, archive_closed_source, swap_in
from rolloutd.changes.swap import Rewrite
from rolloutd.errors import RefusedError, about
from rolloutd.fs import disk
from rolloutd.fs.scratch import Scratch
from rolloutd.heartbeat import Heartbeat, beating
from rolloutd.history.full_file import FullFile
from rolloutd.history.names import is_in_own_mount, names_beside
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


def require_real_place(target: Path) -> None:
    if is_in_own_mount(target):
        raise RefusedError(f"{target}: this lies in rolloutd's own mount. Name a real place.")


def check_in_place(full: FullFile, source: Path) -> None:
    """Raises unless the full file can take the source's place."""
    require_real_place(source)
    if full.obstacle:
        raise RefusedError(f"{source}: {full.obstacle}.")
    if not full.is_in_place:
        require_space(source, full.size)


def write_copy(
    history: History, full: FullFile, output: Path, heartbeat: Heartbeat, mtime_ns: int = 0
) -> None:
    """It never replaces a file."""
    # In plain sight, since after a SIGKILL nothing of ours may ever look into that folder again.
    with about(output), Scratch(names_beside(output).partial) as scratch:
        scratch.extend(beating(full.chunks(), heartbeat, counted=True))
        if history.view.original:
            scratch.resemble(history.view.original)
        else:
            os.fchmod(scratch.fd, history.state.mode or 0o600)
            scratch.set_mtime(mtime_ns or history.state.mtime_ns)
        scratch.read_back()
        scratch.publish(output)


def restore_in_place(edit: Edit) -> Rewrite | None:
    """None where the source already is the full file."""
    with edit.log.history() as history:
        check_in_place(full := edit.log.full_file(history), edit.names.source)
    if full.is_in_place:
        if edit.view.archive and not edit.state.restored:
            edit.commit(transitions.kept_whole(edit.state))
        return None
    if edit.view.source is None:
        # An empty file gives the exchange something to displace, and catches an agent that returns now.
        edit.commit(transitions.dropped(edit.state))
        disk.make_folders(edit.names.folder)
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
