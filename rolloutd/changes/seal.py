"""Seals a log's archive, and notes its title there so that listing it needs no decompressing."""

from rolloutd.archive import transitions
from rolloutd.archive.seal import write_sealed
from rolloutd.changes.edit import Edit
from rolloutd.fs import disk
from rolloutd.history.title import RULES, read_title


def seal(edit: Edit, *, idle: bool = True) -> None:
    state = edit.state
    if edit.view.archive is None or state.sealed or (state.swap and not state.swap.diverted):
        return
    edit.editor.encoder = None
    title = state.title
    if not title or not state.first.lines:  # one from an earlier, shorter history may be a stopgap
        with edit.log.history() as history:
            title = read_title(history)
    state = transitions.sealed(state, title, RULES, idle=idle)
    with disk.Scratch(edit.names.scratch) as scratch:
        write_sealed(edit.archive, scratch, state, edit.heartbeat)
        edit.require_own_archive()
        scratch.publish(edit.names.archive, replace=True)
    edit.reopen()
