"""Opens a log for a change: locks the folder, opens the files, and recovers from any crash."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.archive import transitions, writer
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import State
from rolloutd.changes.follow import follow_rename
from rolloutd.changes.parity import before_appending, drop_parity
from rolloutd.changes.quiet import Quiet
from rolloutd.errors import BusyError, DamagedError, RefusedError
from rolloutd.fs import disk, writers
from rolloutd.fs.scratch import Scratch
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.history.log import Log
from rolloutd.history.verify import as_healable
from rolloutd.watch import Watch, refuse_guarded

if TYPE_CHECKING:
    from rolloutd.changes.methods.method import Method
    from rolloutd.changes.take_in import Incoming
    from rolloutd.redaction.redactor import Redactor


class Editor:
    """Changes one log by one method, and remembers between two changes what is worth remembering."""

    def __init__(self, log: Log, watch: Watch, method: "Method") -> None:
        self.log, self.watch, self.method = log.where_it_belongs(), watch, method
        self.names = self.log.names
        self.quiet = Quiet()
        self.waits = 0  # how often in a row its displaced file was not ready to go
        self.checked: dict[
            Path, disk.Stamp | None
        ] = {}  # the files that are to go, as they stood when checked
        self.encoder: tuple[State, Encoder] | None = None  # with the state that it had reached
        self.redactor: Redactor | None = None  # no action holds one, since those are logged and passed around
        self.incoming: Incoming | None = None
        self.restored_date: float | None = None  # for a file that comes back from the vault, if not today

    def lock(self, *, wait: bool = True) -> AbstractContextManager[None]:
        return self.method.lock(self.names, wait=wait)

    def require_allowed(self) -> None:
        refuse_guarded(self.names.source, self.names.folder, self.watch)
        if self.log.store != self.method.store:
            raise RefusedError(f"{self.names.source}: {self.log.refusal}")

    @contextmanager
    def edit(
        self, heartbeat: Heartbeat = no_heartbeat, *, wait: bool = True, damaged_too: bool = False
    ) -> Iterator["Edit"]:
        self.require_allowed()
        with self.lock(wait=wait):
            edit = Edit(self, heartbeat)
            try:
                if not edit.view.damage:
                    edit.recover()
                elif not damaged_too:
                    raise edit.view.damage_error()
                yield edit
            except DamagedError as error:
                raise as_healable(self.log, error) from None
            finally:
                edit.view.close()


class Edit:
    """A log, open and locked."""

    def __init__(self, editor: Editor, heartbeat: Heartbeat) -> None:
        self.editor, self.log, self.names, self.watch = editor, editor.log, editor.names, editor.watch
        self.heartbeat = heartbeat
        self.only_new = False  # whether checks of the archive may start at its anchor
        self.may_divert = False
        self.draft: list[bytes] | None = None  # while it is a list, commits gather there and not on the disk
        self.view = self.log.view(write=True)
        if self.view.archive and self.view.has_ragged_end:
            archive = self.view.archive.file.path
            self.view.close()  # or our own descriptor would count as a writer
            if writers.open_among([archive]):
                raise BusyError(f"{archive}: it is still being copied. Try again when that is done.")
            self.view = self.log.view(write=True)

    @property
    def state(self) -> State:
        return self.view.state

    @property
    def archive(self) -> Archive:
        assert self.view.archive, "nothing has been committed"
        return self.view.archive

    def reread(self) -> None:
        self.archive.reread(only_new=self.only_new)

    def reopen(self) -> None:
        self.view.close()
        self.view = self.log.view(write=True, follow_renames=False)

    def recover(self) -> None:
        """Make the disk agree with what the view has worked out."""
        view, folder, renamed = self.view, self.names.archive_folder, self.view.predecessor is not None
        for file in view.alterable:
            if reason := disk.why_not_ours(file.stat()):
                raise RefusedError(f"{file.path}: {reason}.")
        other_profile = self.state.profile not in ("", self.watch.profile.name)
        if view.successor:
            with Editor(self.log.under(view.successor), self.watch, self.editor.method).edit(self.heartbeat):
                pass  # opening it moves the archive there
            self.reopen()
        elif view.predecessor:
            follow_rename(self.log.under(view.predecessor), self.names, self.state.parts)
            self.reopen()
        elif view.displaced and not view.recorded.swap:
            # If the agent has made a new file meanwhile, the old one stays where it is, as a displaced file.
            with suppress(FileExistsError):
                disk.rename_new(self.names.aside, self.names.source)
            self.reopen()
        view = self.view
        if view.unused:
            disk.unlink(view.unused.path)
        if view.state != view.recorded or view.has_ragged_end or renamed:
            for each in {folder, disk.nearest_existing(self.names.folder)}:
                disk.sync_folder(each)
            self.commit(view.state)
        if trimmed := set(self.state.parts) - set(self.state.live_parts):
            for part in trimmed:
                disk.unlink(self.names.part_parity(part))
                disk.unlink(self.names.part(part))
            disk.sync_folder(folder)
            self.commit(transitions.parts_unlinked(self.state))
        if other_profile:
            self.commit(transitions.lean_form_changed(self.state))

    def signed(self, state: State, length: int) -> State:
        long_name = os.fsencode(self.names.source.name) if self.names.is_shortened else b""
        return transitions.committed(state, self.watch.profile.name, long_name, length)

    def require_own_archive(self) -> None:
        """The lock binds only rolloutd: a user may have moved the archive, or put a backup in its place."""
        file = self.archive.file
        if not file.is_at(self.names.archive) or file.size() != self.archive.file_size:
            raise BusyError(f"{self.names.archive}: it was moved or changed meanwhile. Try again.")

    def commit(self, state: State, block: bytes = b"") -> None:
        if self.draft is not None:
            self.draft.append(block)
            self.view.state = self.signed(state, 0)
            return
        if self.view.archive is None:
            drop_parity(self.names)  # of an earlier archive that was deleted by hand
            with Scratch(self.names.scratch) as scratch:
                writer.start_archive(scratch)
                scratch.publish(self.names.archive)
            self.view.attach_archive()
        self.require_own_archive()
        before_appending(self.names, self.archive)
        state = self.signed(state, self.archive.length)
        writer.commit(self.archive, state, block)
        self.view.state = state
