"""Seals an idle session's archive, and notes its title there so that listing it needs no unpacking."""

from rolloutd.archive import transitions
from rolloutd.archive.seal import write_sealed
from rolloutd.changes.edit import Edit
from rolloutd.fs import disk
from rolloutd.history.reader import History
from rolloutd.history.title import read_title


def seal(edit: Edit) -> None:
    if edit.view.archive is None or edit.state.sealed or edit.state.swap:
        return
    edit.session.encoder = None
    with History(edit.names.source) as history:
        state = transitions.sealed(edit.state, edit.state.title or read_title(history))
    with disk.Scratch(edit.names.scratch) as scratch:
        write_sealed(edit.archive, scratch, state, edit.pulse)
        edit.require_own_archive()
        scratch.publish(edit.names.archive, replace=True)
    edit.reopen()
