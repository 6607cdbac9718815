"""Seals a log's archive and gives it parity. It notes the title, so that listing needs no decompressing."""

from rolloutd.archive import transitions
from rolloutd.archive.seal import write_sealed
from rolloutd.archive.writer import write_checked
from rolloutd.changes.edit import Edit
from rolloutd.changes.parity import drop_parity, write_parity
from rolloutd.fs.scratch import Scratch
from rolloutd.history.title import RULES, read_title

_DRAFTED = 4 << 20  # such a log's records fit in one frame


def archive_and_seal(edit: Edit) -> None:
    """For an idle log. Most are small and have no archive yet, and theirs is written just once."""
    source = edit.view.source
    if edit.view.archive or edit.view.displaced or source is None or source.size() > _DRAFTED:
        edit.editor.method.archive(edit, to_end=True)
        seal(edit)
        return
    with edit.log.history() as history:
        title, size = read_title(history), history.size
    edit.draft = blocks = list[bytes]()
    try:
        edit.editor.method.archive(edit, to_end=True)
    finally:
        edit.draft = edit.editor.encoder = None
    if blocks:
        # A title that was read before the log grew again is only a stopgap.
        state = transitions.sealed(edit.state, title, RULES if size == edit.state.end.size else 0, idle=True)
        with Scratch(edit.names.scratch) as scratch:
            write_checked(scratch, blocks, state)
            drop_parity(edit.names)
            scratch.publish(edit.names.archive)
        edit.reopen()
        write_parity(edit, is_checked=True)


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
    with Scratch(edit.names.scratch) as scratch:
        write_sealed(edit.archive, scratch, state, edit.heartbeat)
        edit.require_own_archive()
        had_parity = drop_parity(edit.names)
        scratch.publish(edit.names.archive, replace=True)
    edit.reopen()
    if idle or had_parity:
        write_parity(edit, is_checked=True)
