"""Opens a session's files and works out what they mean, as if any interrupted change had been recovered.

It changes nothing. Readers use its answer as it is; writers first make the disk agree with it.
"""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Cursor, Position, State, Swap
from rolloutd.errors import DamagedError, RolloutdError
from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.history.identity import CONVINCING, as_full_file, continuation, digest_of
from rolloutd.history.names import Listing, Names, list_folder, names_for


class Orphans:
    """A folder's archives whose sources are missing: one may belong to a file that was renamed."""

    def __init__(self, folder: Path, listing: Listing | None = None) -> None:
        self._folder, self._names = folder, listing.orphans if listing else None

    @cached_property
    def _states(self) -> list[tuple[Names, State]]:
        found = []
        for name in list_folder(self._folder).orphans if self._names is None else self._names:
            names = names_for(self._folder / name)
            with suppress(OSError, RolloutdError), View(names) as view:
                found.append((names, view.state))
        return [(names, state) for names, state in found if state.source.offset]

    def continued_by(self, source: File) -> Names | None:
        """The one that this file continues. A short match counts only with the same mtime too."""
        status = source.stat()
        likely = [
            (state.mtime_ns == status.st_mtime_ns, names)
            for names, state in self._states
            if state.source.offset <= status.st_size
            and (state.source.offset >= CONVINCING or state.mtime_ns == status.st_mtime_ns)
            and continuation(source, state.source)
            and not os.path.lexists(names.source)
            and names.archive.exists()
        ]
        best = [names for same_time, names in likely if same_time] or [names for _, names in likely]
        return best[0] if len(best) == 1 else None


def after_exchange(state: State, swap: Swap) -> State:
    """The replacement is now the source, and what was the source is the displaced file."""
    return replace(
        state,
        source=swap.cursor,
        swap=Swap(swap.name, True, state.source, verified=swap.verified),
        late=False,
        tried=swap.cursor.lean_size,
        restored=swap.restores,
    )


class View:
    def __init__(self, names: Names, orphans: Orphans | None = None, *, write: bool = False) -> None:
        self.names = names
        self.archive: Archive | None = None
        self.displaced: File | None = None
        self.unused: File | None = None  # a replacement that was never exchanged
        self.former: Names | None = None  # the missing source whose archive this file continues
        self._files = ExitStack()
        try:
            file = self._open(names.archive, write)
            self.source = self._open(names.source)
            if file is None and self.source and orphans and (former := orphans.continued_by(self.source)):
                self.former, file = former, self._open(former.archive, write)
            self.archive = Archive(file) if file else None
            self.state = self._resolve(self.recorded)
            self.damage = self._find_damage()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._files.close()

    @property
    def recorded(self) -> State:
        return self.archive.state if self.archive else State()

    @property
    def exists(self) -> bool:
        return bool(self.source or self.archive or self.displaced)

    @property
    def is_unfinished(self) -> bool:
        """A change is under way or was interrupted."""
        untidy = self.archive and (self.archive.is_torn or self.archive.is_short)
        return bool(self.state.swap or self.recorded.swap or self.former or untidy)

    def attach_archive(self) -> None:
        """Open the archive that has just been started."""
        file = self._open(self.names.archive, write=True)
        self.archive = Archive(file) if file else None

    def _open(self, path: Path, write: bool = False) -> File | None:
        file = disk.open_file(path, write=write)
        return file and self._files.enter_context(file)

    def _resolve(self, state: State) -> State:
        swap = state.swap
        file = self._open(self.names.folder / swap.name if swap and swap.name else self.names.aside)
        if swap is None:
            if file is None:
                return self._with_full_file(state)
            # An interrupted deletion. What was set aside comes before anything now under its name.
            self.displaced = file
            return replace(
                state, swap=Swap("", True, state.source), source=Cursor(), late=True, epoch=state.epoch + 1
            )
        if file is None:
            exchanged = not (swap.done or continuation(self.source, state.source)) and continuation(
                self.source, swap.cursor
            )
            return replace(after_exchange(state, swap) if exchanged else state, swap=None)
        # An open intent is judged by the temporary file alone.
        if (
            not swap.done
            and file.size() == swap.cursor.offset
            and digest_of(file.chunks(0, file.size())) == swap.sum
        ):
            self.unused = file
            return replace(state, swap=None)
        self.displaced = file
        return state if swap.done else after_exchange(state, swap)

    def _with_full_file(self, state: State) -> State:
        """A full file that was put back by hand is the history again, not more of it."""
        if (
            self.archive
            and self.source
            and not (state.source.offset and continuation(self.source, state.source))
        ):
            with suppress(DamagedError):
                if not self.archive.is_short and (cursor := as_full_file(self.archive, self.source)):
                    return replace(state, source=cursor, late=False, tried=0, epoch=state.epoch + 1)
        return state

    def may_be_edited(self) -> bool:
        """The source has changed without growing: it was touched, or edited between its edges."""
        if self.source is None or not continuation(self.source, self.state.source):
            return False
        status = self.source.stat()
        return 0 < status.st_size == self.state.source.offset and status.st_mtime_ns != self.state.mtime_ns

    def unarchived(self) -> list[tuple[File, int, bool]]:
        """(file, offset, whether it continues the archive) for the files that may hold more, oldest first."""
        cursors = [(self.displaced, self.state.swap.cursor)] if self.state.swap else []
        return [
            (file, cursor.offset, True) if continuation(file, cursor) else (file, 0, False)
            for file, cursor in (*cursors, (self.source, self.state.source))
            if file
        ]

    def _find_damage(self) -> str | None:
        """A torn or missing tail is harmless only where the files still hold those bytes."""
        archive = self.archive
        if archive is None or not (archive.is_short or (archive.is_torn and archive.tail_has_records())):
            return None
        if archive.head is None:
            return "its header is cut short or fails its checksum"
        files = self.unarchived()
        held = bool(files) and all(continues for _, _, continues in files)
        if archive.is_short:
            gained = sum(file.size() - offset for file, offset, _ in files)
            held &= archive.head.epoch == archive.state.epoch and (
                not archive.state.swap or bool(self.displaced)
            )
            held &= archive.state.end.size + gained >= archive.head.history_size
        return (
            None if held else "its end is missing or unreadable, and the source no longer holds those lines"
        )

    def damage_error(self) -> DamagedError:
        """Reads what can be read, to name the first line that cannot."""
        assert self.archive and self.damage
        reached = Position()
        try:
            for piece in self.archive.salvage():
                reached = piece.start.plus(1, piece.record.lines, piece.record.size)
        except DamagedError as error:
            return error
        return self.archive.damage(reached, self.damage)
