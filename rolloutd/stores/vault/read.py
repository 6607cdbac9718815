"""Reads a file that is kept in the vault. Its history is all that it ever held."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from rolloutd.archive.lines import count_newlines
from rolloutd.fs.disk import File
from rolloutd.history.authors import recorded_author
from rolloutd.history.facts import Condition, Continuity, Facts
from rolloutd.history.full_file import FullFile, lost_lines
from rolloutd.history.gaps import Gaps
from rolloutd.history.identity import matches
from rolloutd.history.log import Log
from rolloutd.history.reader import EDITED, History
from rolloutd.history.view import View
from rolloutd.stores.vault.versions import Version, is_foreign, latest_version, lines_of

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent

OLDER_VERSION = (
    "it was edited, and the vault still keeps the older version. To be rid of that, save the transcript with "
    "`rolloutd restore -o FILE`, run `rolloutd rm` on the session, and put the file back"
)


class _VaultView(View):
    @property
    def alterable(self) -> list[File]:
        return [self.archive.file] if self.archive else []


class VaultHistory(History):
    @property
    def is_transcript(self) -> bool:
        return self._agent.appends_to(self.view.names.source)

    @property
    def _agent(self) -> "Agent":
        """Not by `profile()`, which may read the very lines that this is needed for."""
        return recorded_author(self.state)

    @cached_property
    def _edited_source(self) -> File | None:
        """The source, if it was edited between its edges since it was archived."""
        view = self.view
        if view.archive and view.source and self.tails[-1].continues and view.has_new_mtime():
            return (
                None if matches(view.archive, view.source, self.state.source, lambda _: None) else view.source
            )
        return None

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        """An edited source counts as one more generation, after the end of the history."""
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
        """None where that is simply the whole history."""
        if not self.is_transcript or self.view.damage or len(generations := self._generations()) == 1:
            return None
        lines = (lines_of(self._read(*each), each[0], self._agent.turn_id) for each in generations)
        return latest_version(lines, self._read, cuts_are_meant=self._agent.rewinds_by_cutting)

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
    store = "vault"
    refusal = 'its folder is kept in the vault. Give its watch method = "vault".'

    def method_in_use(self) -> str | None:
        return "vault"

    def view(self, *, write: bool = False, follow_renames: bool = True) -> View:
        return _VaultView(self.names, write=write)

    def history(self) -> VaultHistory:
        return VaultHistory(self.names, self.view)

    def full_file(self, history: History) -> FullFile:
        assert isinstance(history, VaultHistory)
        return history.full_file()

    def facts_of(self, view: View) -> Facts:
        facts = super().facts_of(view)._replace(unexamined=0, restored=False)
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
