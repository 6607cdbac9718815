"""Reads a file from the vault (the backup folder), out of its own archive or a multi-file pack."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.archive.diff import count_newlines
from rolloutd.archive.names import ASIDE, PIN, Names, is_pinned
from rolloutd.archive.pack import VERSION, Health, InPack
from rolloutd.errors import DamagedError, RolloutdError, explain
from rolloutd.log.reading.full_file import FullFile, lost_lines
from rolloutd.log.reading.identity import Edges, matches
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import EDITED, History, recorded_author
from rolloutd.log.reading.tail import FixedTail, Gaps
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.platform.scratch import MemoryFile
from rolloutd.policy.facts import ArchiveFacts, Condition, Continuity, Facts, Problem
from rolloutd.stores.vault.packs import Packed, Packs, packs_in, place_in_packs
from rolloutd.stores.vault.versions import Version, is_foreign, latest_version, lines_of
from rolloutd.stores.vault.view import VaultView, is_as_packed, status_of

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent


OLDER_VERSION = (
    "it was edited, and the vault still keeps the older version. To be rid of that, save the transcript with "
    "`rolloutd restore -o FILE`, run `rolloutd rm` on the session, and put the file back"
)


class VaultHistory(History):
    """All that a backed-up file has ever held, with its conversation merged from all of its versions."""

    def __init__(self, names: Names, open_view: Callable[[], View]) -> None:
        super().__init__(names, open_view)
        assert isinstance(self.view, VaultView)
        if (packed := self.view.packed) and self.view.is_packed and not self.view.source:
            member, self.size = (
                MemoryFile(packed.pack.path, status_of(packed), packed.read),
                packed.member.size,
            )
            self.tails = [FixedTail(member, 0, self.size, Edges(), True, self._later)]

    @property
    def is_stored(self) -> bool:
        return super().is_stored or self.view.is_packed

    @property
    def memory(self) -> int:
        return self.size if self.view.is_packed and not self.view.source else super().memory

    def sibling(self, name: str) -> History:
        return VaultLog(self.view.names.of(self.view.names.source.with_name(name))).history()

    @property
    def is_transcript(self) -> bool:
        return self._agent.appends_to(self.view.names.source)

    @property
    def _agent(self) -> "Agent":
        """Return the agent that the archive names.

        This avoids `profile()`, which may read the conversation. That would be circular, since the agent is
        needed to choose the conversation's lines.
        """
        return recorded_author(self.state)

    @cached_property
    def _edited_source(self) -> File | None:
        """Return the agent's file if its archived part has changed in the middle, and otherwise None.

        Such a file looks unchanged at first, since that part's first and last 4 KiB still match.
        """
        view = self.view
        if view.archive and view.source and self.tails[-1].continues and view.has_new_mtime():
            return (
                None if matches(view.archive, view.source, self.state.source, lambda _: None) else view.source
            )
        return None

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        """Return the bytes between two offsets in all that the file has ever held.

        If the agent's file was edited in the middle, it counts as one more version, after the end of the
        history.
        """
        if self._edited_source and start >= self.size:
            return self._edited_source.chunks(start - self.size, stop - self.size)
        return self.chunks(start, stop)

    def _generations(self) -> list[tuple[int, int]]:
        state, archive = self.state, self.view.archive
        starts, stop = {0, state.start.size, self.generation_start}, self.size
        if archive and state.generation > 2 and self.is_transcript:
            # The latest gaps are where the generations began.
            starts |= {
                archive.locate("lines", line - 1).size for line in state.gaps[1 - state.generation : -1]
            }
        if self._edited_source:
            unarchived = self.size - self.tails[-1].size
            return [*pairwise(sorted({*starts, unarchived})), (stop, stop + self._edited_source.size())]
        return list(pairwise([*sorted(starts), stop]))

    @cached_property
    def _version(self) -> Version | None:
        """Return the session's lines as merged from the file's versions, or None if no merge is needed.

        None is needed with a single version, a file that is no transcript, or a damaged archive.
        """
        if not self.is_transcript or self.view.damage or len(generations := self._generations()) == 1:
            return None
        lines = (lines_of(self._read(*each), each[0], self._agent.turn_id) for each in generations)
        was_freed = self.state.was_freed or self.view.names.freed_mark.exists()
        return latest_version(
            lines, self._read, cuts_are_meant=self._agent.rewinds_by_cutting, was_freed=was_freed
        )

    @cached_property
    def _ranges(self) -> list[tuple[int, int]]:
        if self._version is None:
            return self._generations()[-1:]
        ranges: list[tuple[int, int]] = []
        for line in self._version.lines:
            joins = ranges and ranges[-1][1] == line.start and line.start not in self._starts
            ranges.append((ranges.pop()[0] if joins else line.start, line.stop))
        return ranges

    @cached_property
    def _starts(self) -> set[int]:
        return {start for start, _ in self._generations()}

    def full_chunks(self, *, keep_line_numbers: bool = False) -> Iterator[bytes]:
        """Yield the bytes of the file as `restore` would write it.

        With `keep_line_numbers`, each line of the history that is skipped is yielded as a blank line.
        """
        reached, chunk = 0, b"\n"
        for start, stop in self._ranges:
            if not chunk.endswith(b"\n"):
                yield b"\n"
            if keep_line_numbers and start < self.size:
                yield from (b"\n" * count_newlines(each) for each in self.chunks(reached, start))
            for chunk in self._read(start, reached := stop):
                yield chunk

    def full_file(self) -> FullFile:
        source, version = self.view.source, self._version
        if self.view.damage:
            raise self.view.damage_error()
        is_in_place, obstacle = source is not None and not self.state.lacks_lines, ""
        if source and version:
            held = lines_of(source.chunks(0, source.size()), 0, self._agent.turn_id)
            is_in_place = [each.digest for each in held] == [each.digest for each in version.lines]
            if not is_in_place and is_foreign(held):
                obstacle = "this is no transcript, so it stays. Move it away, or restore with -o FILE"
        size = sum(map(len, self.full_chunks())) if version else sum(b - a for a, b in self._ranges)
        warnings = [OLDER_VERSION] if self.has_older_version else []
        return FullFile(size, self.full_chunks, is_in_place, [*warnings, *lost_lines(self, 0)], obstacle)

    def conversation(self) -> Iterator[bytes]:
        if not (self.is_transcript or self.view.damage):
            return self.full_chunks()
        return filter(None, self.full_chunks(keep_line_numbers=True)) if self._version else self.chunks()

    def lines_to_merge(self, start: int = 0) -> Iterator[bytes]:
        return self.chunks() if self.view.damage else self.full_chunks()

    def versions(self) -> list[Callable[[], Iterator[bytes]]]:
        return (
            super().versions()
            if self.view.damage
            else [partial(self._read, *each) for each in self._generations()]
        )

    def ending(self, size: int) -> bytes:
        start, stop = self._ranges[-1] if self._ranges else (0, 0)
        return b"".join(self._read(max(start, stop - size), stop))

    @property
    def has_older_version(self) -> bool:
        return self._version is not None and self._version.replaces_text

    def gaps(self) -> Gaps:
        return super().gaps() if self.is_transcript else Gaps([], [], 0)

    def warnings(self) -> list[str]:
        notes = [each for each in super().warnings() if each != EDITED or self.is_transcript]
        return [*notes, OLDER_VERSION] if self.has_older_version else notes


class VaultLog(Log):
    """An agent's file whose archive is kept in the vault (the backup folder)."""

    store = "vault"
    refusal = 'its folder is kept in the vault. Give its watch method = "vault".'

    def method_in_use(self) -> str | None:
        return "vault"

    @property
    def name_in_packs(self) -> str:
        return f"{place_in_packs(self.names.archive_folder)[1]}/{self.source.name}"

    def _packs(self) -> Packs:
        return packs_in(place_in_packs(self.names.archive_folder)[0])

    def packed(self) -> Packed | None:
        """Return the log's latest copy in a pack (a multi-file archive), or None if no pack has one now."""
        return self._packs().find(self.name_in_packs)

    def packed_copies(self) -> list[Packed]:
        return self._packs().copies_of(self.name_in_packs)

    def _as_listed(self) -> Packed | None:
        """Return the log's copy in a pack (a multi-file archive), as of when its folder was listed.

        Return None if the log was in no pack, or had an archive of its own.
        """
        listing = self.listing
        if listing is None:
            return None if os.path.lexists(self.names.archive) else self.packed()
        found = None if self.source.name in listing.archived else listing.packed.get(self.source.name)
        return found if isinstance(found, Packed) else None

    def exists(self) -> bool:
        return super().exists() or self.packed() is not None

    def has_archive(self) -> bool:
        return super().has_archive() or self.packed() is not None

    def recorded_session(self) -> str:
        return packed.member.session if (packed := self._as_listed()) else ""

    def reading_order(self) -> tuple[str, int, int]:
        packed = self._as_listed()
        return (
            (packed.pack.path.name, packed.member.frame, packed.member.at)
            if packed
            else super().reading_order()
        )

    def texts_in_packs(self) -> Iterator[tuple[Path, bytes]]:
        return ((each.pack.path, each.read()) for each in self.packed_copies())

    def whole_in_pack(self) -> InPack | None:
        if not ((packed := self._as_listed()) and (facts := self.listed_facts()) and facts.archive.is_packed):
            return None
        with suppress(OSError):
            if not facts.problem and self._packs().health_of(packed.pack) == Health.SOUND:
                return InPack(packed.pack, packed.member)
        return None

    def space_in_pack(self) -> int | None:
        return packed.allocated if (packed := self._as_listed()) else None

    def _open(self, names: Names, write: bool) -> View:
        return VaultView(names, (self if names is self.names else self.under(names)).packed, write=write)

    def listed_facts(self) -> Facts | None:
        """Return the log's sizes, dates and state, from its folder's listing where that is enough.

        No file is opened for a log that is unchanged since it was packed, or that has never been kept.
        """
        listing, name = self.listing, self.source.name
        if (
            listing is None
            or name in listing.archived
            or f"{name}{ASIDE}" in listing.entries
            or len(name) > 100
        ):
            return self.facts()
        packed, status = self._as_listed(), disk.lstat(self.source) if name in listing.entries else None
        if (status and not stat.S_ISREG(status.st_mode)) or not (status or packed):
            return self.facts()
        pinned = name + PIN in listing.pins
        if packed:
            is_freed = not status and any(listing.own_starting_with(self.names.freed_mark.name))
            is_same = is_as_packed(status, packed.member)
            return self._packed_facts(packed, status, pinned, is_freed) if is_same else self.facts()
        assert status
        size, stamp, allocated = status.st_size, disk.Stamp.of(status), disk.allocated(status)
        facts = Facts(
            self.source, status.st_mtime, stamp, source_bytes=allocated, history_size=size, lag=size
        )
        return facts._replace(continuity=Continuity.REPLACED, pinned=pinned)

    def _packed_facts(
        self, packed: Packed, status: os.stat_result | None, pinned: bool, is_freed: bool
    ) -> Facts:
        pack, member, allocated = packed
        newest = max(member.mtime_ns, member.newest_ns) / 1e9
        is_as_restored = status is not None and status.st_mtime_ns == member.restored_ns
        is_cut = pack.is_cut_before(member)
        return Facts(
            self.source,
            member.mtime_ns / 1e9,
            status and disk.Stamp.of(status),
            Condition.ARCHIVED if status else Condition.FREED if is_freed else Condition.KEPT,
            disk.allocated(status),
            ArchiveFacts(
                allocated,
                newest_mtime=newest,
                profile=member.profile,
                imported=member.imported,
                is_packed=True,
                names=self.names,
            ),
            member.size,
            pinned=pinned,
            restored_at=max(member.restored_ns, status.st_ctime_ns if is_as_restored else 0) / 1e9
            if status
            else 0,
            problem=_problem_with(packed) if is_cut or pack.version != VERSION else None,
        )

    def history(self) -> VaultHistory:
        return VaultHistory(self.names, self.view)

    def full_file(self, history: History) -> FullFile:
        assert isinstance(history, VaultHistory)
        return history.full_file()

    def facts_of(self, view: View) -> Facts:
        assert isinstance(view, VaultView)
        if view.packed and view.is_packed:
            status, is_freed = view.source.stat() if view.source else None, self.names.freed_mark.exists()
            return self._packed_facts(view.packed, status, is_pinned(self.names), is_freed)
        facts = super().facts_of(view)._replace(unexamined=0, restored=False)
        if view.packed:  # Its archive is only in memory, until the next change writes that.
            archive = facts.archive._replace(allocated=view.packed.allocated, unsealed=None, parity=None)
            facts = facts._replace(archive=archive)
        if view.archive is None:  # even an empty file belongs to its session
            return facts._replace(continuity=Continuity.REPLACED)
        if view.source:
            status = view.source.stat()  # A restored file may be dated back, but its ctime never is.
            is_as_restored = status.st_mtime_ns == view.state.restored_ns
            is_anew = view.state.generation > 1 or facts.continuity == Continuity.REPLACED
            return facts._replace(
                form=Condition.ARCHIVED,
                restored_at=max(view.state.restored_ns, status.st_ctime_ns if is_as_restored else 0) / 1e9,
                lacks_lines=facts.lacks_lines or (is_anew and self.names.freed_mark.exists()),
            )
        return facts._replace(form=Condition.FREED if self.names.freed_mark.exists() else Condition.KEPT)


def _problem_with(packed: Packed) -> Problem | None:
    """Return why a file's pack cannot be relied on, or None if the pack turns out to be sound.

    This is asked for a pack that is cut short, or that is of a later version.
    """
    try:
        packed.pack.require_sound(packs_in(packed.pack.path.parent).health_of(packed.pack))
    except (OSError, RolloutdError) as error:
        return Problem(explain(error), isinstance(error, DamagedError), not isinstance(error, DamagedError))
    return None
