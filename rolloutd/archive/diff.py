"""Finds the stretches that a line shares with an earlier one. Raw bytes, no I/O.

Copies come in the line's order and never overlap. Every copied byte was compared, so a poor guess costs
space and never correctness. `startswith` on a memoryview compares at memory speed without copying, so
Python runs a few dozen steps per changed place, however long the line is.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rolloutd.archive.lines import character_start

PROBE = 48
SHORTEST_COPY = 160  # anything shorter is likely boilerplate, which zstd stores more cheaply
_NEAR = 16 << 10
_FIRST_STEP, _LONGEST_STEP = 256, 128 << 10
_CARRY_HEADS = (384, 1024, 8192)
_CARRY_TAIL = 3


Probe = tuple[int, bytes]  # an offset in a line, and the bytes there


class Copy(NamedTuple):
    at: int  # in the line
    start: int  # in the base
    length: int


def matching(line: bytes, at: int, base: memoryview, start: int, most: int, forward: bool) -> int:
    """How many bytes agree from those offsets on (or back): gallop, then narrow down."""
    done, step, growing = 0, _FIRST_STEP, True
    while done < most:
        size = step if step < most - done else most - done
        offset = done if forward else -done - size
        theirs = base[start + offset : start + offset + size]
        if line.startswith(theirs, at + offset):
            done += size
            if growing and step < _LONGEST_STEP:
                step *= 8
        elif size > _FIRST_STEP:
            step, growing = max(size // 4, _FIRST_STEP), False
        else:  # as numbers, their highest differing bit tells where
            order: Literal["big", "little"] = "big" if forward else "little"
            ours = int.from_bytes(line[at + offset : at + offset + size], order)
            return done + size - ((ours ^ int.from_bytes(theirs, order)).bit_length() + 7) // 8
    return done


def _grow(line: bytes, at: int, base: memoryview, start: int, floor: int) -> Copy | None:
    """Extend a matching probe both ways, but not to before `floor` in the line."""
    ahead = matching(line, at, base, start, min(len(line) - at, len(base) - start), True)
    behind = matching(line, at, base, start, min(at - floor, start), False)
    first, last = character_start(line, at - behind, 1), character_start(line, at + ahead, -1)
    return Copy(first, start + first - at, last - first) if last - first >= SHORTEST_COPY else None


def _next_copy(line: bytes, at: int, base: bytes, view: memoryview, start: int) -> Copy | None:
    """Regain step after a change, looking further and wider each time."""
    skip = 16
    while at + skip + PROBE <= len(line):
        reach = _NEAR + 8 * skip
        # After an insertion, the base's next bytes turn up later in the line.
        probe = base[start + skip : start + skip + PROBE]
        found = line.find(probe, at, at + reach) if len(probe) == PROBE else -1
        inserted = _grow(line, found, view, start + skip, at) if found >= 0 else None
        if inserted and inserted.at - at <= _NEAR:
            return inserted
        # After a deletion or a move, the line's next bytes are elsewhere in the base.
        probe = line[at + skip : at + skip + PROBE]
        found = base.find(probe, start, len(base) if inserted else start + reach)
        if found < 0 and 1024 <= skip <= _LONGEST_STEP // 2:
            found = base.rfind(probe, max(0, start - reach), start + PROBE)
        moved = _grow(line, at + skip, view, found, at) if found >= 0 else None
        if moved or inserted:
            return moved or inserted
        skip *= 2
    return None


def diff(line: bytes, base: bytes) -> list[Copy]:
    view = memoryview(base)
    copies = []
    at = start = 0
    while copy := _next_copy(line, at, base, view, start):
        copies.append(copy)
        at, start = copy.at + copy.length, copy.start + copy.length
    return copies


def likeness(line: bytes, base: bytes) -> float:
    """A quick guess, from a few probes, at how much of the line the base holds."""
    growth = len(line) - len(base)
    places = [len(line) * eighth // 8 for eighth in (1, 3, 5, 7)]
    before, after = _NEAR + max(growth, 0), _NEAR + min(max(-growth, 0), len(line))
    hits = sum(base.find(line[at : at + 2 * PROBE], max(0, at - before), at + after) >= 0 for at in places)
    return hits / len(places)


def carried(line: bytes, previous: bytes, known_head: int = 0) -> tuple[int, int, int] | None:
    """Spot, in a microsecond or two, a line that repeats the one before but for its two ends.

    Streamed events with a growing string look like this, and are too many for `diff`. The answer
    (at, head, tail) says that `previous[head:-tail]` stands in the line at `at`. That `at` is the
    `known_head` for the next line.
    """
    end = len(previous) - _CARRY_TAIL
    if previous[end] >= 0x80:
        end = character_start(previous, end, -1)
    if 0 < known_head < end - PROBE:
        at = line.find(previous[known_head : known_head + PROBE], 0, known_head + 2048)
        if at >= 0 and line.startswith(memoryview(previous)[known_head:end], at):
            return at, known_head, len(previous) - end
    for head in _CARRY_HEADS:
        if 2 * head > end:
            break
        if previous[head] >= 0x80:
            head = character_start(previous, head, 1)
        room = len(line) - (end - head)  # the rest must fit behind it
        if room < 0:
            continue
        at = line.find(previous[head : head + PROBE], 0, min(room + PROBE, head + 2048))
        if at >= 0 and line.startswith(memoryview(previous)[head:end], at):
            behind = matching(line, at, memoryview(previous), head, min(at, head), False)
            first = character_start(line, at - behind, 1)
            return first, head - (at - first), len(previous) - end
    return None


def probes_of(line: bytes, copies: list[Copy]) -> list[Probe]:
    """A few bytes by which to know the next line of its chain, without keeping the line."""
    ends, starts = (
        [0, *(each.at + each.length for each in copies)],
        [*(each.at for each in copies), len(line)],
    )
    new_from, new_to = max(zip(ends, starts, strict=True), key=lambda span: span[1] - span[0])
    places = [len(line) * part // 32 for part in (16, 28, 31, 2)] + [(new_from + new_to) // 2]
    return [(at, line[at : at + PROBE]) for at in places]


def _places_of(probes: Sequence[Probe], size: int, line: bytes) -> Iterator[int]:
    """Where this line has each probe of another, which was of that size; or -1."""
    before, after = 2048 + max(size - len(line), 0), 2048 + max(len(line) - size, 0)
    return (line.find(probe, max(0, at - before), at + after) for at, probe in probes)


def is_continued(probes: Sequence[Probe], size: int, line: bytes) -> bool:
    """Whether this line seems to hold all of that other one."""
    return bool(probes) and -1 not in _places_of(probes, size, line)


def has_more_to_give(probes: Sequence[Probe], size: int, line: bytes, copies: list[Copy]) -> bool:
    """Whether that other line seems to hold something of this one's that the copies leave out."""
    for found in _places_of(probes, size, line):
        if found >= 0:
            index = bisect_right(copies, (found, len(line), 0)) - 1
            if index < 0 or found >= copies[index].at + copies[index].length:
                return True
    return False
