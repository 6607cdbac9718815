"""Cuts bytes into lines, and finds the stretches that a line shares with earlier ones.

A shared stretch is a `Copy`, and the earlier line is its base. Every copied byte was compared, so a poor
guess costs space and never correctness. `startswith` on a memoryview compares at memory speed without
copying, so Python runs a few dozen steps per changed place, however long the line is.

`Recent` holds the lines that may serve as bases. The encoder and the decoder keep it by the same rule, so a
decoder that reads in order always has the base at hand. Any other has to rebuild the base from its chain of
deltas, which is slower but just as right.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from typing import Literal, NamedTuple

_SLACK = 16 << 10
PROBE = 48
SHORTEST_COPY = 160  # anything shorter is likely boilerplate, which zstd stores more cheaply
_NEAR = 16 << 10
_FIRST_STEP, _LONGEST_STEP = 256, 128 << 10
_CARRY_HEADS = (384, 1024, 8192)
_CARRY_TAIL = 3
LONG_LINE = 32 << 10
MOST_LONG, _MOST_SHORT = 256, 2  # kept apart, so chatter cannot evict a conversation
NEAREST = 6  # long lines that always stay in memory
_MEMORY = 16 << 20  # bytes, for all long lines together


def character_start(data: bytes, at: int, step: int) -> int:
    """Move `at` off a UTF-8 continuation byte, so that a cut there leaves valid text on both sides."""
    for _ in range(3):
        if not 0 < at < len(data) or data[at] & 0xC0 != 0x80:
            break
        at += step
    return at


def split_lines(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Yield the stream's lines, cutting any that is longer than `limit` into pieces.

    The pieces add up to the stream. Only a piece of an over-long line, or the stream's last, lacks a newline.
    """
    held: list[bytes] = []
    held_size = 0
    for chunk in chunks:
        # BytesIO finds newlines with memchr, and hands a chunk without one back uncopied.
        for piece in BytesIO(chunk):
            if not held and piece[-1] == 10 and len(piece) <= limit:
                yield piece
                continue
            held.append(piece)
            held_size += len(piece)
            if piece[-1] != 10 and held_size <= limit:
                continue
            line = b"".join(held)
            held.clear()
            while len(line) > limit:
                cut = character_start(line, limit, -1) or limit
                part, line = line[:cut], line[cut:]
                yield part
            if line[-1] == 10:
                held_size = 0
                yield line
            else:
                held, held_size = [line], len(line)
    if held:
        yield b"".join(held)


def count_newlines(chunk: bytes) -> int:
    first = chunk.find(b"\n")  # For a chunk of a long line, this search is nearly all the work.
    rest = chunk[first:] if first >= 0 else b""
    return len(rest) - len(rest.replace(b"\n", b""))  # `count` takes five times as long, without memchr


def after_newlines(chunks: Iterable[bytes], count: int) -> int:
    """Return the offset just past the first `count` newlines, or the total size if there are fewer."""
    if count == 0:
        return 0
    offset = 0
    for chunk in chunks:
        if (found := count_newlines(chunk)) >= count:
            at = 0
            for _ in range(count):
                at = chunk.index(b"\n", at) + 1
            return offset + at
        offset, count = offset + len(chunk), count - found
    return offset


def read_by_line(
    read: Callable[[int, int], bytes], start: int, stop: int, chunk: int, limit: int
) -> Iterator[bytes]:
    """Yield the bytes from `start` to `stop` in chunks that suit `split_lines`.

    After a long line, the next is read in one piece if possible, which spares joining it.
    """
    line_start, last_length = start, 0
    while start < stop:
        size = chunk
        if start == line_start and chunk // 4 <= last_length <= limit:
            near_its_end = last_length - _SLACK
            if (found := read(start + near_its_end, 4 * _SLACK).find(b"\n")) >= 0:
                size = near_its_end + found + 1
        if not (data := read(start, min(size, stop - start))):
            return
        if (end := data.rfind(b"\n")) >= 0:
            before = data.rfind(b"\n", 0, end) if size == chunk else -1
            begins = start + before + 1 if before >= 0 else line_start
            line_start = start + end + 1
            last_length = line_start - begins
            if last_length >= chunk // 4:
                data = data[: end + 1]
        start += len(data)
        yield data


Probe = tuple[int, bytes]  # an offset in a line, and the bytes there


class Copy(NamedTuple):
    """A stretch that a line shares with its base, which is an earlier line."""

    at: int  # in the line
    start: int  # in the base
    length: int


def matching(line: bytes, at: int, base: memoryview, start: int, most: int, forward: bool) -> int:
    """Return how many bytes, up to `most`, agree between `line` at `at` and `base` at `start`.

    It compares forward or backward from there, in growing steps, and then narrows down on the difference.
    """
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
        else:  # Read both as numbers, whose highest differing bit shows the first byte that differs.
            order: Literal["big", "little"] = "big" if forward else "little"
            ours = int.from_bytes(line[at + offset : at + offset + size], order)
            return done + size - ((ours ^ int.from_bytes(theirs, order)).bit_length() + 7) // 8
    return done


def _grow(line: bytes, at: int, base: memoryview, start: int, floor: int) -> Copy | None:
    """Extend a short match between `line` and `base` both ways, but not to before `floor` in the line."""
    ahead = matching(line, at, base, start, min(len(line) - at, len(base) - start), True)
    behind = matching(line, at, base, start, min(at - floor, start), False)
    first, last = character_start(line, at - behind, 1), character_start(line, at + ahead, -1)
    return Copy(first, start + first - at, last - first) if last - first >= SHORTEST_COPY else None


def _next_copy(line: bytes, at: int, base: bytes, view: memoryview, start: int) -> Copy | None:
    """Find the next stretch that `line` shares with `base`, looking further and wider at each try."""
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
    """Return the stretches that `line` shares with `base`. They are in the line's order and never overlap."""
    view = memoryview(base)
    copies = []
    at = start = 0
    while copy := _next_copy(line, at, base, view, start):
        copies.append(copy)
        at, start = copy.at + copy.length, copy.start + copy.length
    return copies


def likeness(line: bytes, base: bytes) -> float:
    """Estimate from a few samples what fraction of `line` is also in `base`, from 0 to 1."""
    growth = len(line) - len(base)
    places = [len(line) * eighth // 8 for eighth in (1, 3, 5, 7)]
    before, after = _NEAR + max(growth, 0), _NEAR + min(max(-growth, 0), len(line))
    hits = sum(base.find(line[at : at + 2 * PROBE], max(0, at - before), at + after) >= 0 for at in places)
    return hits / len(places)


def carried(line: bytes, previous: bytes, known_head: int = 0) -> tuple[int, int, int] | None:
    """Detect, in a microsecond or two, a line that repeats the one before except at its two ends.

    Streamed events with a growing string look like this, and are too many for `diff`. Return (at, head, tail)
    if `previous[head:-tail]` stands in the line at `at`, and otherwise None. Pass that `at` as `known_head`
    for the next line.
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
    """Return a few samples of a line, by which to recognise its successor without keeping the line."""
    ends, starts = (
        [0, *(each.at + each.length for each in copies)],
        [*(each.at for each in copies), len(line)],
    )
    new_from, new_to = max(zip(ends, starts, strict=True), key=lambda span: span[1] - span[0])
    places = [len(line) * part // 32 for part in (16, 28, 31, 2)] + [(new_from + new_to) // 2]
    return [(at, line[at : at + PROBE]) for at in places]


def _places_of(probes: Sequence[Probe], size: int, line: bytes) -> Iterator[int]:
    """Yield the offset in `line` of each sample of another line of length `size`, or -1 if not found."""
    before, after = 2048 + max(size - len(line), 0), 2048 + max(len(line) - size, 0)
    return (line.find(probe, max(0, at - before), at + after) for at, probe in probes)


def is_continued(probes: Sequence[Probe], size: int, line: bytes) -> bool:
    """Return whether `line` seems to hold all of an earlier line, given that one's samples and size."""
    return bool(probes) and -1 not in _places_of(probes, size, line)


def has_more_to_give(probes: Sequence[Probe], size: int, line: bytes, copies: list[Copy]) -> bool:
    """Return whether an earlier line seems to hold a part of `line` that the copies leave out.

    `probes` and `size` describe the earlier line.
    """
    for found in _places_of(probes, size, line):
        if found >= 0:
            index = bisect_right(copies, (found, len(line), 0)) - 1
            if index < 0 or found >= copies[index].at + copies[index].length:
                return True
    return False


@dataclass(slots=True)
class Base:
    """An earlier line that later lines may copy from, with what is known about its chain of deltas."""

    size: int
    weight: int = 0  # bytes of deltas since its chain began
    depth: int = 0
    start: int = 0  # in the history
    sum: int = 0
    data: bytes | None = None  # None after a restart, or when memory ran short
    probes: Sequence[Probe] = ()


class Recent:
    """The recent lines that new ones may copy from, by record number, with their bytes as memory allows."""

    def __init__(self, put_away: Callable[[int, bytes], None] = lambda _number, _data: None) -> None:
        """Start with no lines.

        `put_away` is called with each line that leaves memory while later lines may still copy from it.
        """
        self.long: dict[int, Base] = {}  # by record number, oldest first
        self.short: dict[int, Base] = {}
        self._held: dict[int, Base] = {}  # long ones with data, least recently used first
        self._held_size = 0
        self._put_away = put_away

    def get(self, number: int) -> Base | None:
        return self.long.get(number) or self.short.get(number)

    def nearest(self) -> list[tuple[int, Base]]:
        """Return the newest few long lines and the short ones, each with its record number."""
        return [*islice(reversed(self.long.items()), NEAREST), *self.short.items()]

    def note(self, number: int, line: Base, parent: int | None = None, copies: Sequence[Copy] = ()) -> None:
        """Add a line for later ones to copy from. It replaces `parent` if it copies nearly all of that."""
        base = None if parent is None else self.get(parent)
        if (
            parent is not None
            and base
            and base.size - sum(copy.length for copy in copies) <= base.size // 16 + 2048
        ):
            self._drop(parent)  # The new line continues its parent's chain, and takes its place.
        alike, most = (self.long, MOST_LONG) if line.size >= LONG_LINE else (self.short, _MOST_SHORT)
        alike[number] = line
        if len(alike) > most:
            self._drop(next(iter(alike)))
        if line.data:
            self.hold(number, line, line.data)

    def hold(self, number: int, line: Base, data: bytes) -> None:
        """Keep a line's bytes in memory, and evict the oldest long lines if they take too much."""
        line.data = data
        if line.size < LONG_LINE or number in self._held:
            return
        self._held[number], self._held_size = line, self._held_size + line.size
        while len(self._held) > NEAREST and self._held_size > _MEMORY:
            oldest = next(iter(self._held))
            self._put_away(oldest, self._held[oldest].data or b"")
            self._release(oldest)

    def _release(self, number: int) -> None:
        if line := self._held.pop(number, None):
            line.data, self._held_size = None, self._held_size - line.size

    def _drop(self, number: int) -> None:
        self._release(number)
        (self.long if number in self.long else self.short).pop(number)
