"""Works out which lines make a backed-up transcript whose file has been overwritten.

The file's history is all that it ever held, and each overwrite starts a new *generation* of it. A transcript
is put together from all of them. A generation that does not continue the one before is one of three things:

- cut short, as by a sync tool: the longer transcript stays the session;
- begun anew, after a deletion or a cut: its new lines continue the old;
- edited: it replaces the old. So does what an agent that rewinds by cutting has left of it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rolloutd.archive.diff import split_lines
from rolloutd.jsonline import BOM, LONGEST_PARSED_LINE
from rolloutd.log.masks import starts_with

Read = Callable[[int, int], Iterator[bytes]]  # the bytes between two offsets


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
    """The lines that make a transcript now, chosen from all the versions that its file has had."""

    lines: list[Line]
    replaces_text: bool  # an edit took out lines that the archive still has


def lines_of(chunks: Iterable[bytes], start: int, turn_id: bytes) -> list[Line]:
    """Return a `Line` for each line of a text that begins at offset `start` in the history.

    `turn_id` is the regular expression that finds a turn's id in a line.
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
    """Merge the successive versions of a transcript's file, oldest first, into the session's lines now.

    `cuts_are_meant` says that the agent rewinds by cutting its file short. `was_freed` says that rolloutd has
    taken the file away, so that a version with no line in common continues the old one and is no edit.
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

    Both lists start at the first line in which the two versions of the file differ.
    """
    old_turns, new_turns = ([each.turn for each in lines if each.turn] for lines in (old, new))
    if not old_turns:
        return len(new) >= len(old) or new[0].digest in {each.digest for each in old}
    kept = set(old_turns) & set(new_turns)
    if kept == set(old_turns):
        return True
    # One turn alone may be half of the line at which it was cut, with the next one written straight after.
    return bool(kept) and new_turns[0] in kept and (len(kept) > 1 or old_turns[-1] in kept)
