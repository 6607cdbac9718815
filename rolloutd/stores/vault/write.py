"""Copies each file of a session to the vault (the backup folder) as it grows.

Only `undo` writes in the agent's own folder.
"""

import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from rolloutd import clock
from rolloutd.agents.agent import Agent
from rolloutd.archive import transitions
from rolloutd.archive.names import Names
from rolloutd.archive.state import State
from rolloutd.errors import BusyError
from rolloutd.log.reading.identity import continuation
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.log.writing.ingest import ingest, reproduces, start_generation
from rolloutd.log.writing.rotate import (
    Replacement,
    archive_closed_source,
    check_in_place,
    swap_in,
    write_copy,
)
from rolloutd.platform import disk
from rolloutd.policy.actions import Pace, Terms
from rolloutd.stores.counts import try_updating_counts
from rolloutd.stores.method import Method
from rolloutd.stores.vault.mirrors import lock_folder_of, remember_vault, require_vault
from rolloutd.units import MiB
from rolloutd.watch import Watch

_COMPARED_IN_PASSING = MiB // 4  # the daemon looks for an edit in a larger file once that is idle


class Vault(Method):
    """The method that copies each of a session's files to the backup folder, and shrinks none of them."""

    name = store = "vault"

    def suits(self, profile: Agent) -> bool:
        return profile.offered_method == self.name

    def terms(self, profile: Agent) -> Terms:
        return Terms(rotates_live=False, has_quotas=False, rotates=False)

    def lock_folder(self, names: Names) -> Path:
        return lock_folder_of(names.archive_folder)

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        """Return the lock for a log's folder, after making its place in the backup folder if need be."""
        require_vault()
        disk.make_folders(names.archive_folder)
        remember_vault()
        return super().lock(names, wait=wait)

    def archive(self, edit: Edit, *, to_end: bool) -> None:
        source, cursor = edit.view.source, edit.state.source
        if source and not edit.state.swap:
            # Live lines were taken in without a look at the rest, and the archive has not been sealed since.
            is_unchecked = to_end and not (edit.state.sealed or edit.view.has_new_mtime())
            if _is_restored(edit.state) or (is_unchecked and not reproduces(edit, source, cursor)):
                start_generation(edit, source)
        if (
            source
            and edit.view.archive
            and edit.names.freed_mark.exists()
            and not continuation(source, cursor)
        ):
            edit.view.state = transitions.begun_after_freeing(edit.state)
        if source:  # An agent that rewinds gives a file the permissions that its checkpoint has.
            edit.view.state = transitions.with_mode(edit.state, source.stat().st_mode)
        # A tool's result need not end in a newline, and a probe for writers may write beside the source.
        ingest(
            edit,
            to_end=True,
            even_if_open=True,
            compare=not edit.only_new or cursor.offset < _COMPARED_IN_PASSING,
        )
        if source and edit.view.archive is None:
            edit.commit(transitions.touched(edit.state, source.stamp().mtime_ns))

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return None

    def undo(self, edit: Edit) -> Rewrite | None:
        source, names = edit.view.source, edit.names
        if edit.view.archive is None:
            return None
        if source:
            self.archive(edit, to_end=True)
        status = archive_closed_source(edit, source) if source else None
        with edit.log.history() as history:
            check_in_place(full := edit.log.full_file(history), names.source)
            if full.is_in_place:
                disk.unlink(names.freed_mark)
                return None
            if status is None:
                disk.make_folders(names.folder)
                write_copy(history, full, names.source, edit.heartbeat, _restored_mtime_ns(edit))
                with suppress(OSError):
                    shutil.copymode(names.freed_mark, names.source)
                self._take_in_restored(edit)
                return Rewrite(0, full.size)
            if edit.watch.profile.is_running(names.source):
                raise BusyError(
                    f"{names.source}: {edit.watch.profile.label} has this session open. Quit it first."
                )
            # What was cut short or begun anew gives way to a file that has all of its lines.
            with Replacement(edit) as new:
                if is_whole_history := edit.state.generation == 1 and full.size == edit.state.end.size:
                    new.add_history(edit.state.start, edit.state.end)
                else:
                    new.add_lean(full.chunks(), tagged=False)
                result = swap_in(edit, new, status, Pace.GIVE_WAY, restores=True)
            if is_whole_history:
                self._take_in_restored(edit)
            return result

    def after_changing(self, watch: Watch, logs: list[Log]) -> None:
        try_updating_counts(watch.profile, logs)

    def settle(self, edit: Edit) -> float:
        if not (wait := super().settle(edit)) and _is_restored(edit.state) and not edit.state.lacks_lines:
            self._take_in_restored(edit)
        return wait

    def _take_in_restored(self, edit: Edit) -> None:
        """Record in the archive that a restored file is now the agent's file, and give it a new mtime.

        With its old mtime, the agent's next cleanup would take the file again.
        """
        last_written, date = max(edit.state.mtime_ns, edit.state.newest_ns), _restored_mtime_ns(edit)
        edit.reopen()
        disk.unlink(edit.names.freed_mark)
        if source := edit.view.source:
            if edit.state.generation > 1 or edit.state.source.lean_size:
                self.archive(edit, to_end=False)
            source.set_mtime(date)
            edit.commit(transitions.dated_anew(edit.state, last_written, date))


def _is_restored(state: State) -> bool:
    """Return whether the agent's file is one that a restore put together, and is yet to be archived so."""
    return state.source.lean_size > 0 and state.source.covers is not None


def _restored_mtime_ns(edit: Edit) -> int:
    """Return an mtime for a restored file that every filesystem can hold, and no later write can have."""
    return (int(edit.editor.restored_date or clock.now()) // 2 - 1) * 2 * 10**9
