"""Opens a session's files and works out what they mean, as if any interrupted change had been recovered.

It changes nothing. Readers use its answer as it is; writers first make the disk agree with it.
"""

import os
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from rolloutd.archive import transitions
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import NOTHING_ARCHIVED, Position, Stage, State
from rolloutd.archive.transitions import Side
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


class Rest(NamedTuple):
    """Where the part of a file begins that is not archived yet."""

    file: File
    start: int
    continues: bool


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
        return self.archive.state if self.archive else NOTHING_ARCHIVED

    @property
    def exists(self) -> bool:
        return bool(self.source or self.archive or self.displaced)

    @property
    def has_pending_change(self) -> bool:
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
            self.displaced = file
            return transitions.set_aside(state)
        intended = swap.stage == Stage.INTENDED
        if file is None:
            in_place = continuation(self.source, state.source)
            if intended and not in_place and continuation(self.source, swap.cursor):
                state = transitions.exchanged(state, swap)
            return transitions.settled(state)
        # An open intent is judged by the temporary file alone.
        if (
            intended
            and file.size() == swap.cursor.offset
            and digest_of(file.chunks(0, file.size())) == swap.sum
        ):
            self.unused = file
            return transitions.settled(state)
        self.displaced = file
        return transitions.exchanged(state, swap) if intended else state

    def _with_full_file(self, state: State) -> State:
        """A full file that was put back by hand is the history again, not more of it."""
        if (
            self.archive
            and self.source
            and not (state.source.offset and continuation(self.source, state.source))
        ):
            with suppress(DamagedError):
                if not self.archive.is_short and (cursor := as_full_file(self.archive, self.source)):
                    return transitions.put_back_by_hand(state, cursor)
        return state

    def may_be_edited(self) -> bool:
        """The source has changed without growing: it was touched, or edited between its edges."""
        if self.source is None or not continuation(self.source, self.state.source):
            return False
        status = self.source.stat()
        return 0 < status.st_size == self.state.source.offset and status.st_mtime_ns != self.state.mtime_ns

    def unarchived(self) -> list[Rest]:
        """The files that may hold more of the history, oldest first."""
        rests = []
        for side, file in ((Side.DISPLACED, self.displaced), (Side.SOURCE, self.source)):
            if file:
                cursor = transitions.cursor_of(self.state, side)
                continues = continuation(file, cursor) is not None
                rests.append(Rest(file, cursor.offset if continues else 0, continues))
        return rests

    def _find_damage(self) -> str | None:
        """A torn or missing tail is harmless only where the files still hold those bytes."""
        archive = self.archive
        if archive is None or not (archive.is_short or (archive.is_torn and archive.tail_has_records())):
            return None
        if archive.head is None:
            return "its header is cut short or fails its checksum"
        files = self.unarchived()
        covered = bool(files) and all(each.continues for each in files)
        if archive.is_short:
            gained = sum(each.file.size() - each.start for each in files)
            covered &= archive.head.epoch == archive.state.epoch and (
                not archive.state.swap or bool(self.displaced)
            )
            covered &= archive.state.end.size + gained >= archive.head.history_size
        return (
            None
            if covered
            else "its end is missing or unreadable, and the source no longer holds those lines"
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
