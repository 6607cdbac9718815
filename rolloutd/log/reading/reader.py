"""Reads a log's history: the archived bytes, then what its files have gained since.

It takes no lock and repairs nothing. Opening retries until it has seen all the files at one moment, and from
then on it reads through its own descriptors, so a rotation cannot disturb it.

It also tells which agent wrote a log, so that the lines can be read as messages. The agents are imported only
when asked for, since printing a log needs none.
"""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rolloutd import clock
from rolloutd.archive.diff import after_newlines, count_newlines, split_lines
from rolloutd.archive.names import Names
from rolloutd.archive.reader import Archive, Piece
from rolloutd.archive.state import State
from rolloutd.errors import BusyError, DamagedError, HealableError, HealedWarning, NotFoundError
from rolloutd.jsonline import LONGEST_PARSED_LINE, TOO_LONG_LINE
from rolloutd.log.reading.identity import Edges, is_edited_lean, matches, says_it_is_lean
from rolloutd.log.reading.tail import TAIL_CHUNK, Gaps, Tail, gaps_in
from rolloutd.log.reading.view import Rest, View
from rolloutd.platform import disk
from rolloutd.platform.disk import CHUNK, File

if TYPE_CHECKING:
    from rolloutd.agents.agent import Agent
    from rolloutd.agents.conversation.messages import Message


EDITED = "the file was edited after it was archived; `rolloutd compact` adds its new content to the history"
LEAN_EDITED = (
    "its lean file was edited. The archive still holds the text as it was, and the edited lines after that"
)
_ATTEMPTS = 500


def recorded_author(state: State) -> "Agent":
    """Return the agent that the archive names, or the generic one if it names none that is known here."""
    from rolloutd.agents import AGENTS, GENERIC

    return AGENTS.get(state.profile, GENERIC)


def likely_author(state: State, folder: Path, read_head: Callable[[], bytes]) -> "Agent":
    """Guess which agent wrote a log, from its archive, its folder or its first bytes.

    The guess is good enough for reading a log, but never for changing one.
    """
    from rolloutd.agents import AGENTS, guess

    agent = AGENTS.get(state.profile) or _owner_for_reading(folder)
    return agent if agent and agent.signature else guess(read_head())


@lru_cache(16)
def _owner_for_reading(folder: Path) -> "Agent | None":
    """Return the agent that owns a folder.

    The answer is cached, since a stale one would only misread a title.
    """
    from rolloutd.agents import owner_of

    return owner_of(folder)


def offset_after_newline(archive: Archive, count: int) -> int:
    """Return the offset in the history just after newline number `count`.

    If that newline was trimmed, return the first offset that is kept.
    """
    if count <= archive.state.first.lines:
        return archive.state.first.size
    start = archive.locate("lines", count - 1)
    if end := archive.end_of_delta(start, count):
        return end.size
    return start.size + after_newlines((piece.data for piece in archive.pieces(start)), count - start.lines)


def _files_now(names: Names) -> tuple[object, ...]:
    """Return a fingerprint of a log's files, which changes with every commit, exchange or deletion."""
    archive, source, aside = (disk.stamp(path) for path in (names.archive, names.source, names.aside))
    return archive and archive[:2], source and source.inode, aside and aside.inode


class History:
    """A snapshot of every byte that a log has had: its archive, followed by what is not archived yet.

    Opening raises NotFoundError if the log does not exist, and BusyError if it changes too quickly to read.
    """

    def __init__(self, names: Names, open_view: Callable[[], View]) -> None:
        source, self._open_view = names.source, open_view
        self.warns_of_healing = True
        # The reference is weak, since a cycle would keep every session's decoded blocks until the next
        # garbage collection.
        self._later = partial(History._read_later, weakref.proxy(self))
        for attempt in range(_ATTEMPTS):
            self._opened_at = _files_now(names)
            self.view = open_view()
            self.view.use_parity()
            # The source is measured before the displaced file, as `ingest` does.
            files = self.view.unarchived()
            self.tails = [self._tail(*each) for each in reversed(files)][::-1]
            if self._is_steady(files) and _files_now(names) == self._opened_at:
                break
            self.view.close()
            clock.sleep(min(attempt, 20) / 1000)
        else:
            raise BusyError(f"{source}: it is changing too quickly to be read. Try again.")
        if not self.view.exists:
            raise NotFoundError(
                f"{source}: no such file, and no archive of it. `rolloutd ls` lists the sessions."
            )
        self.state = self.view.state
        self.first = self.state.first  # offsets and line numbers count what was trimmed before it
        self.size = self.state.end.size + sum(tail.size for tail in self.tails)

    def _is_steady(self, files: list[Rest]) -> bool:
        """Return whether no file was moved or overwritten while it was being measured."""
        opened = filter(None, (self.view.source, self.view.displaced, self.view.unused))
        in_place = all(file.is_at(file.path) for file in opened)
        return (
            in_place
            and all(tail.start <= tail.stop for tail in self.tails)
            and files == self.view.unarchived()
        )

    def _tail(self, file: File, start: int, continues: bool) -> Tail:
        size = file.size()
        return Tail(file, start, size, Edges.read(file, size), continues, self._later)

    def _read_later(self, tail: Tail, at: int, size: int) -> bytes | None:
        names = self.view.names
        if tail.file.is_at(names.source) or _files_now(names) == self._opened_at:
            return None
        end = self.size if tail is self.tails[-1] else self.state.end.size + tail.size
        known, start = tail.edges.tail[-tail.size :], end - (tail.stop - at)
        with History(names, self._open_view) as later:
            data = b"".join(later.chunks(start, start + size))
            if len(data) != size or b"".join(later.chunks(end - len(known), end)) != known:
                raise tail.overwritten()
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            if isinstance(error, DamagedError):
                self._name_missing_lines(error)
        finally:
            self.close()

    def close(self) -> None:
        self.view.close()
        if self.view.archive and self.warns_of_healing:
            self.warns_of_healing = False
            for file in self.view.archive.healed:
                warnings.warn(HealedWarning(file.path), stacklevel=1)

    def _name_missing_lines(self, error: DamagedError) -> None:
        self.warns_of_healing = False  # whatever parity has healed, that was not all
        if self.view.archive and error.missing is None and not isinstance(error, HealableError):
            error.missing = self._missing_lines

    @cached_property
    def _missing_lines(self) -> list[tuple[int, int | None]]:
        from rolloutd.archive.salvage import missing_lines

        assert self.view.archive
        return missing_lines(self.view.archive)

    @property
    def is_stored(self) -> bool:
        return self.view.archive is not None

    @property
    def memory(self) -> int:
        """Estimate the bytes of memory that decoding this history holds."""
        return self.view.archive.decompressed_size if self.view.archive else 0

    @property
    def is_transcript(self) -> bool:
        """Return whether the agent appends to this file.

        Any other file, such as a title, is rewritten whole, and only its last version counts.
        """
        return True

    @property
    def has_older_version(self) -> bool:
        """Return whether the history holds text that has since been edited out of the conversation."""
        return False

    @property
    def generation_start(self) -> int:
        """Return the offset at which the log was last begun anew, even if that is not archived yet."""
        start, offset = self.state.start.size, self.state.end.size
        for tail in self.tails:
            start = start if tail.continues else offset
            offset += tail.size
        return start

    def has_unexplained_lean(self) -> bool:
        """Return whether the history includes a shortened (lean) log whose full lines the archive lacks."""
        unarchived = (tail.file for tail in self.tails if tail.start == 0 and not self.state.lean_edit)
        return self.state.unexplained_lean or any(
            says_it_is_lean(file) and not is_edited_lean(file, self.state) for file in unarchived
        )

    def gaps(self) -> Gaps:
        """Return the places where the history may lack lines.

        The agent's profile can be costly to work out, so it is looked up only if a file has nothing archived.
        """
        unread = any(tail.start == 0 < tail.stop for tail in self.tails) and not self.view.damage
        return gaps_in(self.state, self.tails, self.view.source, self.profile() if unread else None)

    def warnings(self) -> list[str]:
        """Return a message for each way in which this history is incomplete, or its file was edited."""
        notes = []
        if self.first.lines:
            notes.append(
                f"its history starts at line {self.first.lines + 1}, since max_archive_size took those before"
            )
        notes += self.gaps().notes()
        if self.state.lean_edit:
            notes.append(LEAN_EDITED)
        if self.has_unexplained_lean():
            notes.append(
                "it holds a lean file that no archive explains, so those lines are not the full ones"
            )
        archive, source = self.view.archive, self.view.source
        if archive and source and self.view.may_be_edited() and not self.view.damage:
            with suppress(DamagedError):
                if not matches(archive, source, self.state.source, lambda _: None):
                    notes.append(EDITED)
        return notes

    def profile(self) -> "Agent":
        """Return the agent whose log format this log should be read in."""
        return self._profile

    def sibling(self, name: str) -> "History":
        """Open the history of another file in the log's folder."""
        names = self.view.names.of(self.view.names.source.with_name(name))
        return History(names, partial(View, names))

    @cached_property
    def _profile(self) -> "Agent":
        return likely_author(
            self.state, self.view.names.folder, lambda: next(self.glimpse(), b"")[: 64 << 10]
        )

    def conversation(self) -> Iterator[bytes]:
        """Return the bytes that messages are read from.

        A line that no longer counts as part of the conversation is left blank, so that line numbers stay the
        same.
        """
        return self.chunks()

    def lines_to_merge(self, start: int = 0) -> Iterator[bytes]:
        """Return the bytes that an import compares with another machine's copy.

        `start` is an offset that skips what a trim has taken from either copy.
        """
        return self.chunks(start)

    def versions(self) -> list[Callable[[], Iterator[bytes]]]:
        """Return a function for each version that the file has had, which yields that version's bytes.

        A store that does not tell versions apart gives the whole history as one.
        """
        return [self.chunks]

    def glimpse(self) -> Iterator[bytes]:
        """Return the same bytes as `conversation`, but possibly without checking them first.

        This is for finding a title or guessing the agent, where only the start is read.
        """
        return self.conversation()

    def ending(self, size: int) -> bytes:
        """Return the last `size` bytes of the conversation."""
        return b"".join(self.chunks(max(0, self.size - size)))

    def pieces(self, is_wanted: Callable[[bytes], bool] | None = None) -> Iterator[Piece]:
        """Yield the archive's decoded records from the start.

        If the archive is damaged, yield the good records and then raise.
        """
        archive = self.view.archive
        if archive and self.view.damage:
            yield from archive.salvage()
            raise self.view.damage_error()
        if archive:
            yield from archive.pieces(self.first, is_wanted=is_wanted)
            try:
                archive.check_frames()
            except DamagedError as error:
                raise archive.damage(self.state.end, error.cause) from None  # every line was good

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Yield the history's bytes between two offsets.

        Offsets count trimmed bytes too, which are skipped.
        """
        start = max(start, self.first.size)
        if stop is not None and start >= stop:
            return
        for chunk in self._chunks_from(start):
            if stop is not None and start + len(chunk) >= stop:
                yield chunk[: stop - start]
                return
            start += len(chunk)
            yield chunk

    def _chunks_from(self, offset: int) -> Iterator[bytes]:
        return (data[max(0, offset - start) :] for start, data in self.chunks_with_offsets(offset))

    def chunks_with_offsets(self, offset: int) -> Iterator[tuple[int, bytes]]:
        """Yield whole records and chunks with their offsets, from the one that holds byte `offset` on."""
        archive, end = self.view.archive, self.state.end.size
        pieces: Iterable[Piece] = ()
        if offset <= self.first.size or self.view.damage:
            pieces = self.pieces()
        elif archive:
            pieces = archive.pieces(archive.locate("size", offset))
        try:
            yield from ((each.start.size, each.data) for each in pieces if each.end.size > offset)
        except DamagedError as error:
            self._name_missing_lines(error)
            raise
        for tail in self.tails:
            at = max(0, offset - end) // TAIL_CHUNK * TAIL_CHUNK
            if offset < end + tail.size:
                for chunk in tail.chunks(at):
                    yield end + at, chunk
                    at += len(chunk)
            end += tail.size

    def lines(self) -> Iterator[bytes]:
        """Yield the conversation line by line, with a placeholder for any line that is too long to parse."""
        too_long = False
        for piece in split_lines(self.conversation(), LONGEST_PARSED_LINE):
            if piece[-1] != 10 and len(piece) >= LONGEST_PARSED_LINE - 4:
                too_long = True
            else:
                yield TOO_LONG_LINE if too_long else piece
                too_long = False

    def messages(self) -> Iterator["Message"]:
        for message in self.profile().read_messages(self.lines()):
            message.line += self.first.lines
            yield message

    def line_range(self, first: int, last: int | None) -> Iterator[bytes]:
        """Yield the bytes of lines `first` to `last`, inclusive and counted from 1. None means to the end."""
        first = max(first, self.first.lines + 1)
        left = None if last is None else last - first + 1
        if left is not None and left < 1:
            return
        for chunk in self.chunks(self.offset_of_line(first)):
            if left is not None and (found := count_newlines(chunk)):
                if found >= left:
                    yield chunk[: after_newlines([chunk], left)]
                    return
                left -= found
            yield chunk

    def offset_of_line(self, number: int) -> int:
        """Return the offset at which a line starts, or the history's size if it has no such line."""
        end = self.state.end
        if self.view.damage:
            return self.first.size + after_newlines(self.chunks(), max(0, number - 1 - self.first.lines))
        if self.view.archive and number - 1 <= end.lines:
            return offset_after_newline(self.view.archive, number - 1)
        return end.size + after_newlines(self.chunks(end.size), number - 1 - end.lines)

    def offset_of_last(self, count: int) -> int:
        """Return the offset at which the last `count` lines start."""
        if self.view.damage:
            raise self.view.damage_error()
        if count == 0:
            return self.size
        newlines = count + (not self.ends_mid_line())
        offset = self.size
        for tail in reversed(self.tails):
            for stop in range(tail.stop, tail.start, -CHUNK):
                start = max(tail.start, stop - CHUNK)
                chunk = tail.read(start, stop - start)
                offset -= len(chunk)
                if (found := count_newlines(chunk)) >= newlines:
                    return offset + after_newlines([chunk], found - newlines + 1)
                newlines -= found
        return self.offset_of_line(max(1, self.state.end.lines - newlines + 2))

    def ends_mid_line(self) -> bool:
        """Return whether the history ends in the middle of a line."""
        for tail in reversed(self.tails):
            if tail.stop > tail.start:
                return not (tail.edges.tail or tail.read(tail.stop - 1, 1)).endswith(b"\n")
        return self.state.mid_line

    def count_lines(self) -> int:
        """Return the number of the history's last line, counting trimmed lines and an unfinished one."""
        newlines = sum(count_newlines(chunk) for tail in self.tails for chunk in tail.chunks())
        return self.state.end.lines + newlines + self.ends_mid_line()
