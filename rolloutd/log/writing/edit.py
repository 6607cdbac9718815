"""Opens a log for a change: locks the folder, opens the files, and recovers from any crash.

An `Editor` lasts from one change to the next, and gives out an `Edit` for each. Its `Quiet` guards the last
step of a change, which unlinks a file that an agent might still write to.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from rolloutd import clock
from rolloutd.archive import transitions, writer
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.names import NOTHING_STORED, Names
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import ORIGIN, State
from rolloutd.errors import BusyError, DamagedError, RefusedError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.log import Log, list_again
from rolloutd.log.reading.verify import as_healable
from rolloutd.log.writing.stored_files import (
    before_appending,
    copy_stored_files,
    drop_parity,
    move_stored_files,
)
from rolloutd.platform import disk, writers
from rolloutd.platform.scratch import Scratch
from rolloutd.watch import Watch, refuse_guarded


class Quiet:
    """Tracks how long files have been unchanged, to tell when one can be unlinked without losing a write.

    A writer may have looked the name up just before we moved the file, and open it a moment later. So the
    file must stay unchanged for a grace period, measured by this process on a clock that does not jump, and
    then be found unopened and still unchanged. That probe is the one that protects the data.
    """

    def __init__(self) -> None:
        self._seen: dict[str, tuple[object, float]] = {}  # by name: how each file stands, and since when

    def remaining(self, file: disk.File) -> float:
        """Return the seconds until the file's grace period is over.

        Any change to the file starts it again.
        """
        status = file.stat()
        name, seen = (
            file.path.name,
            (disk.Stamp.of(status), status.st_ctime_ns),
        )  # a rename shows in the ctime
        if name not in self._seen or self._seen[name][0] != seen:
            self._seen[name] = seen, clock.monotonic()
        return max(0.0, self._seen[name][1] + writers.caution(file).grace - clock.monotonic())

    def may_unlink(self, file: disk.File) -> bool:
        """Return whether the file has no writer or mount, is in place, and is past its grace period."""
        # The probe comes first: whatever a writer did before closing then shows in the stamp.
        if writers.hold_on(file):
            self._seen.pop(file.path.name, None)
        return self.remaining(file) == 0 and file.is_at(file.path)

    def unlink(self, file: disk.File) -> bool:
        """Unlink the file if that is safe now, and return whether it was unlinked."""
        if safe := self.may_unlink(file):
            disk.unlink(file.path)
            del self._seen[file.path.name]
        return safe


class Keeper(Protocol):
    """What the steps of a change need from a way of storing logs. `stores.method.Method` implements it."""

    store: str

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]: ...

    def archive(self, edit: "Edit", *, to_end: bool) -> None: ...

    def closed(self, edit: "Edit") -> AbstractContextManager[None]: ...


class Editor:
    """Changes one log by one storage method, keeping what the next change can reuse, such as the encoder."""

    def __init__(self, log: Log, watch: Watch, method: Keeper) -> None:
        self.log, self.watch, self.method = log.where_it_belongs(), watch, method
        self.names = self.log.names
        self.quiet = Quiet()
        self.waits = 0  # how often in a row its displaced file was not ready to go
        self.checked: dict[
            Path, disk.Stamp | None
        ] = {}  # the files that are to go, as they stood when checked
        self.encoder: tuple[State, Encoder] | None = None  # with the state that it had reached
        self.restored_date: float | None = None  # for a file that comes back from the vault, if not today

    def lock(self, *, wait: bool = True) -> AbstractContextManager[None]:
        return self.method.lock(self.names, wait=wait)

    def require_allowed(self) -> None:
        """Raise if the settings forbid changing files in this folder, or the log is stored in another way."""
        refuse_guarded(self.names.source, self.names.folder, self.watch)
        if self.log.store != self.method.store:
            raise RefusedError(f"{self.names.source}: {self.log.refusal}")

    @contextmanager
    def edit(
        self,
        heartbeat: Heartbeat = no_heartbeat,
        *,
        wait: bool = True,
        damaged_too: bool = False,
        unpacks: bool = True,
    ) -> Iterator["Edit"]:
        """Lock and open the log, recover from any interrupted change, and yield it as an `Edit`.

        Raise if the archive is damaged. With `damaged_too`, such a log is yielded without recovery instead.
        """
        self.require_allowed()
        with self.lock(wait=wait):
            edit = Edit(self, heartbeat)
            try:
                edit.follow_renames()
                with suppress(*[DamagedError] * damaged_too):
                    if unpacks or not edit.view.is_packed:
                        edit.unpack()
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
    """A log that is open and locked for one change. Get one from `Editor.edit`."""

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

    def follow_renames(self) -> None:
        """Rename the log's stored files to match it, or hand them to the log that once had its name."""
        found, source, finder = self.view.names, self.view.source, self.log.finder
        if not (found.stored_as and source and finder) or disk.why_not_ours(source.stat()):
            return
        if found.stored_as == NOTHING_STORED:
            for heir in finder.heirs_of(self.names):
                renamed = self.log.under(self.names.of(heir))
                renamed.finder = finder.afresh(self.names.source.name)
                with Editor(renamed, self.watch, self.editor.method).edit():
                    pass  # Opening it moves the archive there.
        else:
            old = self.names.of(self.names.folder / found.stored_as)
            rivals = (each for each in finder.heirs_of(old) if each.suffix == source.path.suffix)
            hand_over = copy_stored_files if set(rivals) - {source.path} else move_stored_files
            hand_over(old, self.names, self.state.parts)
        list_again([self.log])
        self.reopen()
        if self.view.archive and not self.view.damage:
            self.recover()
            self.commit(self.state)  # The state has the log's name, if that is too long for the archive's.

    def unpack(self) -> None:
        """Give a log that only a pack holds an archive of its own, which takes precedence from now on."""
        if (archive := self.view.unpacked()) is not None:
            drop_parity(self.names)
            with Scratch(self.names.scratch) as scratch:
                scratch.append(archive)
                scratch.read_back()
                for _ in Archive(scratch).pieces(ORIGIN):  # Each record has a checksum of the packed bytes.
                    self.heartbeat(0)
                scratch.publish(self.names.archive)
            self.reopen()

    @property
    def state(self) -> State:
        return self.view.state

    @property
    def archive(self) -> Archive:
        assert self.view.archive, "nothing has been committed"
        return self.view.archive

    def reread(self) -> None:
        """Read the archive back from the disk and check it.

        With `only_new`, the check may start at the anchor, which is a checkpoint that the state records.
        """
        self.archive.reread(only_new=self.only_new)

    def reopen(self) -> None:
        """Open the log's files again, after a step has renamed or replaced some of them."""
        self.view.close()
        self.view = self.log.view(write=True, as_named=True)

    def recover(self) -> None:
        """Finish or undo any interrupted change, so that the files on the disk agree with the log's state."""
        view, folder = self.view, self.names.archive_folder
        for file in view.alterable:
            if reason := disk.why_not_ours(file.stat()):
                raise RefusedError(f"{file.path}: {reason}.")
        other_profile = self.state.profile not in ("", self.watch.profile.name)
        if view.displaced and not view.recorded.swap:
            # If the agent has made a new file meanwhile, the old one stays where it is, as a displaced file.
            with suppress(FileExistsError):
                disk.rename_new(self.names.aside, self.names.source)
            self.reopen()
        view = self.view
        if view.unused:
            disk.unlink(view.unused.path)
        if view.state != view.recorded or view.has_ragged_end:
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
        """Return the state as it is to be committed to an archive of this length.

        It notes the agent that is configured for the folder, and the log's name if that is too long to be
        part of the archive's.
        """
        long_name = os.fsencode(self.names.source.name) if self.names.is_shortened else b""
        return transitions.committed(state, self.watch.profile.name, long_name, length)

    def require_own_archive(self) -> None:
        """Raise BusyError if the open archive is no longer at its path, or has changed in size.

        The lock binds only rolloutd: a user may have moved the archive, or put a backup in its place.
        """
        file = self.archive.file
        if not file.is_at(self.names.archive) or file.size() != self.archive.file_size:
            raise BusyError(f"{self.names.archive}: it was moved or changed meanwhile. Try again.")

    def commit(self, state: State, block: bytes = b"") -> None:
        """Append a state and an optional block of records to the archive, and sync.

        The archive is created if there is none. While `draft` is a list, the block is only collected there.
        """
        if self.draft is not None:
            self.draft.append(block)
            self.view.state = self.signed(state, 0)
            return
        if self.view.archive is None:
            drop_parity(self.names)  # It would belong to an earlier archive that was deleted by hand.
            with Scratch(self.names.scratch) as scratch:
                writer.start_archive(scratch)
                scratch.publish(self.names.archive)
            self.view.attach_archive()
        self.require_own_archive()
        before_appending(self.names, self.archive)
        state = self.signed(state, self.archive.length)
        writer.commit(self.archive, state, block)
        self.view.state = state
