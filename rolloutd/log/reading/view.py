"""Opens a log's files and works out what they mean, as if any interrupted change had been recovered.

It changes nothing. Readers use the resulting `View` as it is; writers first make the disk agree with it.
`facts_of` sums a view up as the facts that plans and reports are made from.
"""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from rolloutd import clock
from rolloutd.archive import transitions
from rolloutd.archive.frames import LABEL_SIZE
from rolloutd.archive.healing import HealableFile
from rolloutd.archive.names import Names, is_pinned
from rolloutd.archive.parity import parity_size
from rolloutd.archive.reader import Archive
from rolloutd.archive.state import NOTHING_ARCHIVED, Part, Stage, State
from rolloutd.archive.transitions import Side
from rolloutd.errors import DamagedError
from rolloutd.log.reading.identity import as_full_file, continuation, digest_of, past_its_holes
from rolloutd.platform import disk
from rolloutd.platform.disk import File, Stamp
from rolloutd.policy.facts import (
    ArchiveFacts,
    Change,
    Condition,
    Continuity,
    Coverage,
    Facts,
    Problem,
    Unsealed,
)

# These bytes are the cost of a record's own frame, and of its keys, which one record alone cannot compress.
_RECORD_OVERHEAD = 64


class Rest(NamedTuple):
    """A file with the offset at which its unarchived part begins, and whether it continues the archive."""

    file: File
    start: int
    continues: bool


class View:
    """A log's open files, with the state that they would have after recovery from any interrupted change."""

    is_packed = False  # A pack holds the log as it stands, and it has no archive of its own.

    def __init__(self, names: Names, *, write: bool = False) -> None:
        self.names = names
        self.archive: Archive | None = None
        self.displaced: File | None = None
        self.unused: File | None = None  # a replacement that was never exchanged
        self.healable_files: list[HealableFile] = []
        self._files, self._write, self._heals = ExitStack(), write, False
        try:
            file = self._open_stored(names)
            self.source = self._open_source()
            self._interpret(file)
        except BaseException:
            self.close()
            raise

    def _open_source(self) -> File | None:
        return self._open(self.names.source)

    def _interpret(self, file: File | None) -> None:
        self.archive = Archive(file, self._open_part) if file else None
        self.state = self._resolve(self.recorded)
        self.damage = self._find_damage()

    def use_parity(self) -> None:
        """Let reads heal damage in memory from the archive's parity, so as to give as many lines as possible.

        Without this call, and always in a view for writing, checksums judge the bytes as they are on the
        disk.
        """
        self._heals = True
        for file in self.healable_files:
            file.may_heal = True
        if self.archive and self.archive.is_short and self.archive.file.heal():
            self.displaced = self.unused = None
            del self.healable_files[1:]  # its parts are opened again
            self._interpret(self.archive.file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._files.close()

    @property
    def recorded(self) -> State:
        """Return the state that the archive last committed. `state` differs from it if recovery is needed."""
        return self.archive.state if self.archive else NOTHING_ARCHIVED

    @property
    def exists(self) -> bool:
        return bool(self.source or self.archive or self.displaced)

    @property
    def alterable(self) -> list[File]:
        """Return the log's open files that rolloutd might replace when it changes the log."""
        return list(filter(None, (self.source, self.archive.file if self.archive else None)))

    @property
    def original(self) -> File | None:
        """Return the file whose mode and mtime a restored copy should take."""
        return self.source

    @property
    def has_pending_change(self) -> bool:
        """Return whether a change to the log is under way or was interrupted."""
        return bool(
            self.state.swap
            or self.recorded.swap
            or self.names.stored_as
            or self.has_ragged_end
            or self.state.parts != self.state.live_parts
        )

    @property
    def has_ragged_end(self) -> bool:
        """Return whether the archive ends in a torn commit, or has lost commits that it once had."""
        return self.archive is not None and (self.archive.is_torn or self.archive.is_short)

    def attach_archive(self) -> None:
        """Open the archive that has just been started."""
        file = self._open(self.names.archive, write=True)
        self.archive = Archive(file) if file else None

    def check_pack(self) -> None:
        """Raise if the log is kept in a pack, and cannot be read back from that pack on the disk."""

    def is_reproduced_by_pack(self) -> bool:
        """Return whether an undamaged pack holds the agent's file as it is, to the byte."""
        return False

    def unpacked(self) -> bytes | None:
        """Return the bytes of an archive built from the log's packed copy.

        Return None if the log has an archive of its own, or is in no pack.
        """
        return None

    def _open(self, path: Path, write: bool = False) -> File | None:
        file = disk.open_file(path, write=write)
        return file and self._files.enter_context(file)

    def _open_part(self, part: Part) -> File | None:
        return next(filter(None, (self._open_stored(names, part) for names in self.names.everywhere())), None)

    def _open_stored(self, names: Names, part: Part | None = None) -> File | None:
        file = disk.open_file(names.part(part) if part else names.archive, write=self._write and not part)
        for other in () if part or self._write else names.everywhere()[1:]:  # It may just have moved.
            file = file or disk.open_file(other.archive)
        if file and not self._write:
            file = HealableFile(file, partial(_parity_of, names, part))
            file.may_heal = self._heals
            self.healable_files.append(file)
        return file and self._files.enter_context(file)

    def files_with_parity(self) -> list[tuple[File, Path]]:
        """Return the main archive file and then its older parts, each with the path for its parity."""
        if self.archive is None:
            return []
        names = self.names
        parts = [(file, names.part_parity(part)) for part, file in self.archive.part_files.items() if file]
        return [(self.archive.file, names.parity), *parts]

    @property
    def oldest_needed(self) -> int:
        """Return the number of the oldest record that must stay when the archive's old lines are deleted.

        That is the first record that the agent's file, or a swapped-out one, is yet to be compared with, or
        else the last record.
        """
        state = self.state
        spans = (state.source.spans if self.source else ()) + (state.swap.cursor.spans if state.swap else ())
        return min([state.end.records - 1, *(first for first, _ in spans)])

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
        if intended:
            return transitions.exchanged(state, swap)
        if not continuation(file, swap.cursor) and (rest := past_its_holes(file, swap)).punched:
            return transitions.displaced_realigned(state, rest)
        return state

    def _with_full_file(self, state: State) -> State:
        """Return the state, adjusted if someone has put the full log back in place of the agent's file.

        Such a file repeats the history, so it must not be archived as more of it.
        """
        if (
            self.archive
            and self.source
            and not (state.source.offset and continuation(self.source, state.source))
            and not _may_have_repeated_itself(self.source, state)
        ):
            with suppress(DamagedError):
                if not self.archive.is_short and (cursor := as_full_file(self.archive, self.source)):
                    return transitions.put_back_by_hand(state, cursor)
        return state

    def may_be_edited(self) -> bool:
        """Return whether the agent's file has changed without growing.

        It was then either touched, or edited somewhere between its first and last bytes.
        """
        if self.source is None or not self.has_new_mtime():
            return False
        cursor = self.state.source
        return 0 < self.source.size() == cursor.offset and continuation(self.source, cursor) is not None

    def has_new_mtime(self) -> bool:
        """Return whether the agent's file has an mtime that was neither archived nor set by `restore`."""
        known = (self.state.mtime_ns, self.state.restored_ns or None)
        return self.source is not None and self.source.stamp().mtime_ns not in known

    def unarchived(self) -> list[Rest]:
        """Return the files that may hold more of the history, oldest first, with where to start in each."""
        rests = []
        for side, file in ((Side.DISPLACED, self.displaced), (Side.SOURCE, self.source)):
            if file:
                cursor = transitions.cursor_of(self.state, side)
                continues = continuation(file, cursor) is not None
                rests.append(Rest(file, cursor.offset if continues else 0, continues))
        return rests

    def _find_damage(self) -> str | None:
        """Describe the damage that shows on opening the archive, or return None if there is none.

        A torn or missing end is harmless only where the log's files still hold those bytes.
        """
        archive = self.archive
        if archive and not all(archive.part_files.values()):
            return "one of its parts is missing"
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
        """Return the error for a damaged archive.

        This reads all that it can, to name the first unreadable line.
        """
        assert self.archive and self.damage
        reached = self.archive.state.first
        try:
            for piece in self.archive.salvage():
                reached = piece.end
        except DamagedError as error:
            return error
        return self.archive.damage(reached, self.damage)


def _parity_of(names: Names, part: Part | None) -> Path:
    paths = [each.part_parity(part) if part else each.parity for each in names.everywhere()]
    return next(filter(os.path.lexists, paths), paths[0])


def _may_have_repeated_itself(source: File, state: State) -> bool:
    """Return whether a log of no known agent that looks like its old, full self may really be new output.

    A job can write the same output again where rolloutd left an empty file or none. Only a copy keeps the old
    mtime.
    """
    left_nothing = state.source.covers is not None and state.source.offset == 0
    return left_nothing and state.profile == "generic" and source.stamp().mtime_ns != state.mtime_ns


def facts_of(view: View) -> Facts:
    state, archive, files = view.state, archive_facts(view), view.unarchived()
    source = view.source.stat() if view.source else None
    aside = view.displaced.stat() if view.displaced else None
    lag = sum(each.file.size() - each.start for each in files)
    size, continues = source.st_size if source else 0, bool(source) and files[-1].continues
    if source and not continues:
        continuity = Continuity.REPLACED
    else:
        continuity = Continuity.TOUCHED if view.may_be_edited() else Continuity.CONTINUES
    diverted = bool(aside and state.swap and state.swap.diverted)
    if source and not 0 != source.st_mtime_ns == state.restored_ns:
        mtime = source.st_mtime
    else:
        mtime = (
            state.mtime_ns / 1e9 if state.mtime_ns or not view.archive else view.archive.file.stat().st_mtime
        )
    return Facts(
        view.names.source,
        mtime=max(mtime, aside.st_mtime) if aside and (diverted or not source) else mtime,
        stamp=source and Stamp.of(source),
        form=_form_of(view, continues),
        source_bytes=disk.allocated(source) + disk.allocated(aside),
        archive=archive,
        history_size=state.end.size - state.first.size + lag,
        lean_size=state.source.lean_size if continues else 0,
        lag=lag,
        continuity=continuity,
        unexamined=max(0, size - state.examined_size) if continues else size,
        lacks_lines=state.lacks_lines and continues,
        change=Change.DIVERTED if diverted else Change.UNFINISHED if view.has_pending_change else None,
        pinned=is_pinned(view.names),
        restored=state.restored,
        problem=_problem_of(view),
    )


def _form_of(view: View, continues: bool) -> Condition:
    state = view.state
    if view.source is None:
        was_dropped = state.source.offset == 0 and not state.emptied
        return Condition.ARCHIVE_ONLY if was_dropped else Condition.ORPHAN
    if state.restored:
        return Condition.RESTORED
    if continues and (state.emptied or state.source.lean_size):
        return Condition.EMPTIED if state.emptied else Condition.LEAN
    return Condition.ARCHIVED if view.archive else Condition.RAW


def _problem_of(view: View) -> Problem | None:
    for file in view.alterable:
        if reason := disk.why_not_ours(file.stat()):
            return Problem(f"{file.path}: {reason}.", damaged=bool(view.damage))
    if view.damage:
        return damage_report(view.names, view.damage)
    healed = view.archive.healed if view.archive else []
    return damage_report(view.names, "some of it is read from its parity") if healed else None


def damage_report(names: Names, cause: str) -> Problem:
    return Problem(f"{names.archive}: damaged ({cause}). Run `rolloutd verify` on it.", damaged=True)


def archive_facts(view: View) -> ArchiveFacts:
    archive, state = view.archive, view.state
    if archive is None:
        return ArchiveFacts()
    status, head = archive.file.stat(), archive.head
    (_, own_parity), *parts = view.files_with_parity()
    pairs = [(disk.lstat(own_parity), status), *((disk.lstat(path), file.stat()) for file, path in parts)]
    own, *in_parts = (disk.allocated(parity) + disk.allocated(file) for parity, file in pairs)
    newest = max(state.newest_ns, state.mtime_ns) / 1e9
    oldest_end = state.live_parts[0].end.records if state.live_parts else state.first.records + 1
    overhead = (head.length - head.state_at if head and head.state_at else 0) + LABEL_SIZE + _RECORD_OVERHEAD
    return ArchiveFacts(
        own + sum(in_parts),
        sum(in_parts),
        # An mtime in the future is not used, or a wrong clock would protect the archive for ever.
        newest if newest <= clock.now() else status.st_mtime,
        None if state.sealed else Unsealed(archive.length, state.loose.at, state.loose.commits, overhead),
        trimmable=oldest_end <= view.oldest_needed,
        profile=state.profile,
        generation=state.generation,
        imported=state.imported,
        names=view.names,
        parity=_coverage(pairs),
    )


def _coverage(pairs: list[tuple[os.stat_result | None, os.stat_result]]) -> Coverage:
    if all(is_parity_for(*each) for each in pairs):
        return Coverage.ALL
    return Coverage.SOME if any(parity for parity, _ in pairs) else Coverage.NONE


def is_parity_for(parity: os.stat_result | None, file: os.stat_result) -> bool:
    """Return whether a parity file was made for the file as it is now.

    This goes by the parity's length and by its mtime, which is set to the file's as the last step of writing
    it.
    """
    if parity is None or parity.st_mtime_ns != file.st_mtime_ns:
        return False
    return parity.st_size == parity_size(file.st_size)
