"""Seals a log's archive and gives it parity. It notes the title, so that listing needs no decompressing."""

from rolloutd.archive import transitions
from rolloutd.archive.seal import write_sealed
from rolloutd.changes.edit import Edit
from rolloutd.changes.parity import drop_parity, write_parity
from rolloutd.fs import disk
from rolloutd.history.title import RULES, read_title


def seal(edit: Edit, *, idle: bool = True) -> None:
    state = edit.state
    if edit.view.archive is None or (state.swap and not state.swap.diverted):
        return
    if state.sealed:
        write_parity(edit, own_file=idle)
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
        had_parity = drop_parity(edit.names)
        scratch.publish(edit.names.archive, replace=True)
    edit.reopen()
    if idle or had_parity:
        write_parity(edit, is_checked=True)
