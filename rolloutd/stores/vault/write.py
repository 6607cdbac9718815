"""Copies each file of a session to the vault as it grows. Only `undo` writes in the agent's own folder."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from rolloutd import clock
from rolloutd.agents.agent import Agent
from rolloutd.archive import transitions
from rolloutd.archive.state import State
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest, reproduces, start_generation
from rolloutd.changes.methods.method import Method
from rolloutd.changes.replacement import Replacement, archive_closed_source, swap_in
from rolloutd.changes.restore import check_in_place, write_copy
from rolloutd.changes.swap import Rewrite
from rolloutd.errors import BusyError
from rolloutd.fs import disk
from rolloutd.history.facts import Facts
from rolloutd.history.log import Log
from rolloutd.history.names import Names
from rolloutd.planning.checks import OK, WARNING, Check
from rolloutd.planning.estimate import BLOCK
from rolloutd.planning.policy import Pace, Terms
from rolloutd.stores.counts import try_updating_counts
from rolloutd.stores.vault.mirrors import (
    existing_vaults,
    lock_folder_of,
    mirror_of,
    remember_vault,
    require_vault,
    vault_folder,
)
from rolloutd.text import plural, short_path
from rolloutd.units import MiB, format_size
from rolloutd.watch import Mode, Watch, freed_by

_LAG = 10  # seconds, by which the daemon may be behind a live session
_COMPARED_IN_PASSING = MiB // 4  # the daemon looks for an edit in a larger file once that is idle


class Vault(Method):
    name = store = "vault"
    offer = "{cleanup}The vault keeps its sessions, and would take about {size} more."
    promise = (
        "Each session, with its subagents, tool results and checkpoints, is copied to {place} as it grows. "
        "One that {agent} deletes stays in `ls`, `search` and `show`, and `rolloutd resume` brings it back. "
        "The vault also keeps any secrets in them, until `rolloutd redact` or `rolloutd rm`."
    )
    way_back = (
        "The vault stays in {place}, and `ls` still shows what it keeps. "
        "`rolloutd restore {folders}` puts back what was freed, or what {agent} has deleted."
    )

    def place(self) -> str:
        return short_path(vault_folder())

    def suits(self, profile: Agent) -> bool:
        return profile.offered_method == self.name

    def terms(self, profile: Agent) -> Terms:
        return Terms(rotates_live=False, has_quotas=False, rotates=False)

    def describe(self, watch: Watch) -> str:
        then = f"then free {freed_by(watch)}" if watch.frees else "and never alter the logs"
        return f"keep a copy of every session in the vault, {then}"

    def examine(self, watch: Watch, logs: list[Facts]) -> Iterator[Check]:
        where, now = str(watch.path), clock.now()
        for other in {Path(each).resolve() for each in existing_vaults()} - {Path(vault_folder()).resolve()}:
            remedy = "XDG_DATA_HOME chooses between them. Give the service and your shell the same."
            yield Check(WARNING, str(other), f"a second vault, beside {self.place()}", remedy)
        due = (each for each in logs if abs(now - each.mtime) > _LAG or not each.is_stored)
        if watch.mode == Mode.OBSERVE:
            if mirror_of(watch.path):
                remedy = f"`rolloutd enable {watch.profile.name}` has it keep new sessions too."
                yield Check(WARNING, where, "only observed, though the vault has earlier sessions", remedy)
        elif behind := sum(bool(each.lag or each.problem) for each in due):
            yield Check(
                WARNING, where, f"the vault is behind for {plural(behind, 'file')}", "Run `rolloutd compact`."
            )
        else:
            original = format_size(sum(each.source_bytes for each in logs))
            kept = format_size(sum(each.archive.allocated for each in logs))
            yield Check(OK, where, f"the vault is up to date: {kept}, beside the originals' {original}")

    def would_add_once(self, logs: list[Facts]) -> int:
        """The folders of the mirror, and the archives of empty files."""
        new = [each for each in logs if not each.is_stored]
        folders = {folder for each in new for folder in each.path.parents[:2]}
        return BLOCK * (len(folders) + sum(each.size == 0 for each in new))

    def lock_folder(self, names: Names) -> Path:
        return lock_folder_of(names.archive_folder)

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        """Take the lock, after making the folder's mirror if this is its first file."""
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
        """With its old mtime, the agent's next cleanup would take the file again."""
        last_written, date = max(edit.state.mtime_ns, edit.state.newest_ns), _restored_mtime_ns(edit)
        edit.reopen()
        disk.unlink(edit.names.freed_mark)
        if source := edit.view.source:
            if edit.state.generation > 1 or edit.state.source.lean_size:
                self.archive(edit, to_end=False)
            source.set_mtime(date)
            edit.commit(transitions.dated_anew(edit.state, last_written, date))


def _is_restored(state: State) -> bool:
    """The source is the file that `undo` put together, and is yet to be archived as that."""
    return state.source.lean_size > 0 and state.source.covers is not None


def _restored_mtime_ns(edit: Edit) -> int:
    """Return a time that every filesystem can hold, and that no later write can have."""
    return (int(edit.editor.restored_date or clock.now()) // 2 - 1) * 2 * 10**9
