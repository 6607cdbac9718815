"""Works out which lines make a kept transcript, from all the generations that its file has had.

A generation that does not continue the one before is one of three things:

- cut short, as by a sync tool: the longer transcript stays the session;
- begun anew, after a deletion or a cut: its new lines continue the old;
- edited: it replaces the old. So does what an agent that rewinds by cutting has left of it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rolloutd.archive.lines import split_lines
from rolloutd.jsonline import BOM, LONGEST_PARSED_LINE
from rolloutd.redaction.masks import starts_with

Read = Callable[[int, int], Iterator[bytes]]  # the bytes between two offsets


class Line(NamedTuple):
    start: int
    stop: int
    digest: int
    turn: bytes  # its id, which an edit leaves as it is. Empty for a line of bookkeeping.
    is_json: bool

    def bytes_in(self, read: Read) -> bytes:
        return b"".join(read(self.start, self.stop))


class Version(NamedTuple):
    lines: list[Line]
    replaces_text: bool  # an edit took out lines that the archive still has


def lines_of(chunks: Iterable[bytes], start: int, turn_id: bytes) -> list[Line]:
    lines = []
    for line in split_lines(chunks, LONGEST_PARSED_LINE):
        turn = re.search(turn_id, line)
        stop, digest = start + len(line), hash(line.rstrip(b"\n"))
        lines.append(Line(start, stop, digest, turn[1] if turn else b"", line.startswith((b"{", BOM))))
        start = stop
    return lines


def latest_version(generations: Iterable[list[Line]], read: Read, *, cuts_are_meant: bool) -> Version:
    lines, replaced = list[Line](), set[int]()
    for generation in generations:
        if is_foreign(generation) and lines and not is_foreign(lines):
            continue
        pairs = enumerate(zip(lines, generation, strict=False))
        shared = next((at for at, (a, b) in pairs if a.digest != b.digest), min(len(lines), len(generation)))
        old, new = lines[shared:], generation[shared:]
        if old and len(new) == 1 and starts_with(old[0].bytes_in(read), new[0].bytes_in(read)):
            continue  # it was cut in the middle of a line
        if not old or (cuts_are_meant and shared) or (new and _is_edit(old, new)):
            # Half a line that has been completed since was not edited out.
            if not (len(old) == 1 and new and starts_with(new[0].bytes_in(read), old[0].bytes_in(read))):
                replaced.update(each.digest for each in old)
            lines = generation
        else:
            lines = lines + new
    return Version(lines, bool(replaced.difference(each.digest for each in lines)))


def is_foreign(lines: list[Line]) -> bool:
    """Something other than a transcript, such as the zeros that a power cut leaves."""
    return bool(lines) and not any(each.is_json for each in lines)


def _is_edit(old: list[Line], new: list[Line]) -> bool:
    """Both start at the first line in which they differ."""
    old_turns, new_turns = ([each.turn for each in lines if each.turn] for lines in (old, new))
    if not old_turns:
        return len(new) >= len(old) or new[0].digest in {each.digest for each in old}
    kept = set(old_turns) & set(new_turns)
    if kept == set(old_turns):
        return True
    # One turn alone may be half of the line at which it was cut, with the next one written straight after.
    return bool(kept) and new_turns[0] in kept and (len(kept) > 1 or old_turns[-1] in kept)
