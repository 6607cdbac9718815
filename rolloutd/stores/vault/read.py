"""Reads a file that is kept in the vault, and works out which of its lines make the session.

The file's history is all that it ever held, so a transcript is put together from all of its generations. A
generation that does not continue the one before is one of three things:

- cut short, as by a sync tool: the longer transcript stays the session;
- begun anew, after a deletion or a cut: its new lines continue the old;
- edited: it replaces the old. So does what an agent that rewinds by cutting has left of it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from rolloutd.archive.diff import count_newlines, split_lines
from rolloutd.archive.names import Names
from rolloutd.jsonline import BOM, LONGEST_PARSED_LINE
from rolloutd.log.masks import starts_with
from rolloutd.log.reading.full_file import FullFile, lost_lines
from rolloutd.log.reading.identity import matches
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import EDITED, History, recorded_author
from rolloutd.log.reading.tail import Gaps
from rolloutd.log.reading.view import View
from rolloutd.platform.disk import File
from rolloutd.policy.facts import Condition, Continuity, Facts

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent


Read = Callable[[int, int], Iterator[bytes]]  # the bytes between two offsets
OLDER_VERSION = (
    "it was edited, and the vault still keeps the older version. To be rid of that, save the transcript with "
    "`rolloutd restore -o FILE`, run `rolloutd rm` on the session, and put the file back"
)


class Line(NamedTuple):
    """One line of a transcript: where it lies in the history, and what is needed to compare it."""

    start: int
    stop: int
    digest: int
    turn: bytes  # its id, which an edit leaves as it is. Empty for a line of bookkeeping.
    is_json: bool

    def bytes_in(self, read: Read) -> bytes:
        return b"".join(read(self.start, self.stop))


class Version(NamedTuple):
    """The lines that make a transcript now, chosen from all of its generations."""

    lines: list[Line]
    replaces_text: bool  # an edit took out lines that the archive still has


def lines_of(chunks: Iterable[bytes], start: int, turn_id: bytes) -> list[Line]:
    """Describe each line of the text, which begins at offset `start`.

    The pattern `turn_id` finds a turn's id.
    """
    lines = []
    for line in split_lines(chunks, LONGEST_PARSED_LINE):
        turn = re.search(turn_id, line)
        stop, digest = start + len(line), hash(line.rstrip(b"\n"))
        lines.append(Line(start, stop, digest, turn[1] if turn else b"", line.startswith((b"{", BOM))))
        start = stop
    return lines


def latest_version(
    generations: Iterable[list[Line]], read: Read, *, cuts_are_meant: bool, was_freed: bool
) -> Version:
    """Merge a transcript's generations, oldest first, into the lines that make the session now.

    `cuts_are_meant` says that the agent rewinds by cutting its file short. `was_freed` says that rolloutd has
    taken the file away, so that a generation with no line in common continues the old one and is no edit.
    """
    lines, replaced = list[Line](), set[int]()
    for generation in generations:
        if is_foreign(generation) and lines and not is_foreign(lines):
            continue
        pairs = enumerate(zip(lines, generation, strict=False))
        shared = next((at for at, (a, b) in pairs if a.digest != b.digest), min(len(lines), len(generation)))
        old, new = lines[shared:], generation[shared:]
        if old and len(new) == 1 and starts_with(old[0].bytes_in(read), new[0].bytes_in(read)):
            continue  # it was cut in the middle of a line
        is_anew = was_freed and {each.digest for each in lines}.isdisjoint(each.digest for each in generation)
        if not old or (cuts_are_meant and shared) or (new and not is_anew and _is_edit(old, new)):
            # Half a line that has been completed since was not edited out.
            if not (len(old) == 1 and new and starts_with(new[0].bytes_in(read), old[0].bytes_in(read))):
                replaced.update(each.digest for each in old)
            lines = generation
        else:
            lines = lines + new
    return Version(lines, bool(replaced.difference(each.digest for each in lines)))


def is_foreign(lines: list[Line]) -> bool:
    """Return whether these lines are no transcript at all, like the zeros that a power cut leaves."""
    return bool(lines) and not any(each.is_json for each in lines)


def _is_edit(old: list[Line], new: list[Line]) -> bool:
    """Return whether the new lines are an edit of the old ones, and not a continuation of them.

    Both lists start at the first line in which the two generations differ.
    """
    old_turns, new_turns = ([each.turn for each in lines if each.turn] for lines in (old, new))
    if not old_turns:
        return len(new) >= len(old) or new[0].digest in {each.digest for each in old}
    kept = set(old_turns) & set(new_turns)
    if kept == set(old_turns):
        return True
    # One turn alone may be half of the line at which it was cut, with the next one written straight after.
    return bool(kept) and new_turns[0] in kept and (len(kept) > 1 or old_turns[-1] in kept)


class _VaultView(View):
    def _open_source(self) -> File | None:
        """Open the source, if it exists.

        A side file that has given way to a folder of its name counts as deleted.
        """
        return super()._open_source() if self.names.has_source() else None

    @property
    def alterable(self) -> list[File]:
        return [self.archive.file] if self.archive else []


class VaultHistory(History):
    """The history of a file in the vault, whose conversation is put together from all of its generations."""

    @property
    def is_transcript(self) -> bool:
        return self._agent.appends_to(self.view.names.source)

    @property
    def _agent(self) -> "Agent":
        """Return the agent that the archive names.

        This avoids `profile()`, which may read the very lines that the agent is needed to choose.
        """
        return recorded_author(self.state)

    @cached_property
    def _edited_source(self) -> File | None:
        """Return the source if it was edited between its edges since it was archived, and otherwise None."""
        view = self.view
        if view.archive and view.source and self.tails[-1].continues and view.has_new_mtime():
            return (
                None if matches(view.archive, view.source, self.state.source, lambda _: None) else view.source
            )
        return None

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        """Return the bytes between two offsets.

        An edited source counts as one more generation, after the end of the history.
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
        """Return the lines that make the session, or None if no generations need merging.

        That is so with a single generation, a file that is no transcript, or a damaged archive.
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
    """A file whose archive is kept in the vault."""

    store = "vault"
    refusal = 'its folder is kept in the vault. Give its watch method = "vault".'

    def method_in_use(self) -> str | None:
        return "vault"

    def _open(self, names: Names, write: bool) -> View:
        return _VaultView(names, write=write)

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
