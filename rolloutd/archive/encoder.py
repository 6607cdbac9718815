"""Turns lines into delta records. It does no I/O: an earlier record's bytes come from the `load` passed in.

A long line becomes a delta against the likeliest recent line. Short lines are gathered into runs, since zstd
finds their near repeats faster than Python could. A chain restarts once its deltas outweigh twice the line,
so that rebuilding any line costs in proportion to that line.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice
from typing import NamedTuple, Protocol

from rolloutd.archive import record
from rolloutd.archive.diff import (
    LONG_LINE,
    Base,
    Copy,
    Recent,
    carried,
    diff,
    has_more_to_give,
    is_continued,
    likeness,
    probes_of,
)
from rolloutd.archive.repeats import Repeat, Repeats, samples_of
from rolloutd.archive.state import ORIGIN, Chain, Position

_RUN_SIZE = 2 << 20
_CARRYING_RUN_SIZE = 3 << 20  # since each run must hold its first line in full
_SHORTEST_CARRY = 1024
_LONGEST_CARRY = 512 << 10
_PATIENCE = 64  # After this many lines in a row that carry nothing over, only some lines are tried.
_SHORTEST_DELTA = 512
_MAX_DEPTH = 4096
_MOST_TRIES = 3  # This limits the diffs against bases other than the nearest.
# Every commit pays for each chain in its state. So only this many long chains are noted, and one that has no
# delta yet only if it is among the newest few.
_NOTED, _NOTED_UNPROVEN = 128, 24

Carry = tuple[int, int, int]
Delta = tuple[int | None, list[Copy]]


class Load(Protocol):
    """Gives the encoder the bytes of earlier records that it does not have in memory."""

    def from_source(self, chain: Chain) -> bytes | None:
        """Read the record's bytes from the agent's file, which is cheap.

        Return None if they are no longer there.
        """

    def from_archive(self, chain: Chain) -> bytes | None:
        """Rebuild the record's bytes from the archive. Return None if it is not committed yet."""


class _Nowhere:
    def from_source(self, chain: Chain) -> None:
        return None

    from_archive = from_source


class Encoded(NamedTuple):
    """An encoded record, with the bytes of history that it stands for and their number of newlines."""

    encoded: bytes
    data: bytes
    lines: int


class Encoder:
    """Encodes lines as the records after position `end`, which may copy from the earlier ones in `chains`."""

    def __init__(self, end: Position = ORIGIN, chains: Iterable[Chain] = ()) -> None:
        self.number, self._size = end.records, end.size
        self._recent, self._repeats = Recent(), Repeats()
        self._load: Load = _Nowhere()
        for each in sorted(chains):
            self._recent.note(each.record, Base(*each[1:]))

    def chains(self) -> tuple[Chain, ...]:
        """Return the records that later lines may copy from, which a new encoder needs to carry on."""
        newest_first = enumerate(reversed(self._recent.long.items()))
        long = (each for age, each in newest_first if age < _NOTED_UNPROVEN or each[1].depth)
        return tuple(sorted(_chain(*each) for each in (*islice(long, _NOTED), *self._recent.short.items())))

    def encode(self, lines: Iterable[bytes], load: Load | None = None) -> Iterator[Encoded]:
        self._load = load or _Nowhere()
        try:
            yield from self._encode(lines)
        finally:
            self._load = _Nowhere()

    def _encode(self, lines: Iterable[bytes]) -> Iterator[Encoded]:
        run: list[bytes] = []
        carries: dict[int, Carry] = {}  # by place in the run
        size, previous, head, misses = 0, b"", 0, 0
        for line in lines:
            length = len(line)
            shape = None
            if (
                run  # a line that stood alone has begun a chain, which the next had better join
                and _SHORTEST_CARRY <= length < _LONGEST_CARRY
                and len(previous) >= _SHORTEST_CARRY
                and line[-1] == 10
            ):
                if misses < _PATIENCE or misses % 8 == 0 or length >= LONG_LINE:
                    shape = carried(line, previous, head)
                misses = 0 if shape else misses + 1
            alone = shape is None and length >= LONG_LINE
            if run and (alone or size >= (_CARRYING_RUN_SIZE if shape else _RUN_SIZE)):
                yield from self._run(run, carries)
                run, carries, size = [], {}, 0
            if alone:
                yield self._single(line)
            else:
                if shape and run:
                    carries[len(run)] = shape
                run.append(line)
                size += length
            previous, head = line, shape[0] if shape else 0
        if run:
            yield from self._run(run, carries)

    def _run(self, run: list[bytes], carries: dict[int, Carry]) -> Iterator[Encoded]:
        """Yield a run of lines as one record, or as several if stretches of it repeat earlier records."""
        if len(run) == 1:
            yield self._single(run[0])
            return
        data = b"".join(run)
        samples = {} if 2 * len(carries) > len(run) else samples_of(data, map(len, run))
        starts, done = [0, *accumulate(map(len, run))], 0

        def as_text(stop: int) -> Encoded:
            offset, end = starts[done], starts[stop]
            own = {at - offset: key for at, key in samples.items() if offset <= at < end}
            carried_here = {at - done: shape for at, shape in carries.items() if done < at < stop}
            return self._text(run[done:stop], data[offset:end], carried_here, own)

        for repeat in list(self._repeats.find(data, samples, self._from_anywhere)):
            at, _, length = repeat.copy
            first, stop = bisect_left(starts, at), bisect_left(starts, at + length)
            if (starts[first], starts[stop]) == (at, at + length):
                if first > done:
                    yield as_text(first)
                yield self._repeated(data[at : at + length], stop - first, repeat)
                done = stop
        if done < len(run):
            yield as_text(len(run))

    def _text(
        self, run: list[bytes], data: bytes, carries: dict[int, Carry], samples: dict[int, int]
    ) -> Encoded:
        numbers: list[int] = []
        stubs, last = run.copy(), 0
        for index, (at, head, tail) in carries.items():
            numbers += (index - last, at, head, tail)
            stubs[index], last = run[index][:at] + run[index][at + len(run[index - 1]) - head - tail :], index
        lines = len(run) - (data[-1] != 10)
        encoded = record.encode_run(data, self.number, lines, b"".join(stubs) if carries else data, numbers)
        self._repeats.note(Chain(self.number, len(data), 0, 0, self._size, record.sum_of(encoded)), samples)
        return self._done(encoded, data, lines)

    def _repeated(self, data: bytes, lines: int, repeat: Repeat) -> Encoded:
        encoded = record.encode_delta(data, self.number, lines, repeat.base, [repeat.copy._replace(at=0)])
        return self._done(encoded, data, lines)

    def _done(self, encoded: bytes, data: bytes, lines: int) -> Encoded:
        self.number, self._size = self.number + 1, self._size + len(data)
        self._repeats.count(len(data), len(encoded))
        return Encoded(encoded, data, lines)

    def _single(self, line: bytes) -> Encoded:
        number, lines = self.number, int(line[-1] == 10)
        parent, copies = self._best_delta(line)
        samples = {}
        if len(line) >= LONG_LINE and 2 * _copied(copies) < len(line):
            samples = samples_of(line, [len(line)])
            if repeats := list(self._repeats.find(line, samples, self._from_anywhere)):
                return self._repeated(line, lines, repeats[0])
        if parent is None or (base := self._recent.get(parent)) is None:
            encoded = record.encode_run(line, number, lines, line)
            entry = Base(len(line), data=line)
        else:
            encoded = record.encode_delta(line, number, lines, parent, copies)
            entry = Base(len(line), base.weight + len(encoded), base.depth + 1, data=line)
        if len(line) >= _SHORTEST_DELTA:
            entry.start, entry.sum = self._size, record.sum_of(encoded)
        if len(line) >= LONG_LINE:
            entry.probes = probes_of(line, copies)
        if parent is None:
            self._repeats.note(_chain(number, entry), samples)
        self._recent.note(number, entry, parent, copies)
        return self._done(encoded, line, lines)

    def _from_anywhere(self, chain: Chain) -> bytes | None:
        return self._load.from_source(chain) or self._load.from_archive(chain)

    def _data_of(self, number: int, base: Base, load: Callable[[Chain], bytes | None]) -> bytes | None:
        if base.data is None and (data := load(_chain(number, base))):
            self._recent.hold(number, base, data)
            base.probes = base.probes or probes_of(data, [])
        return base.data

    def _best_delta(self, line: bytes) -> Delta:
        if len(line) < _SHORTEST_DELTA:
            return None, []
        nearest = sorted(self._recent.nearest(), key=lambda item: _rank(line, *item))
        score, best = self._likeliest(line, nearest, self._load.from_source)
        if score < 0.5 and len(line) >= LONG_LINE:
            if own := self._own_chain(line):
                best = own  # a diff against a stranger would cost ten times as much
            elif any(base.data is None for _, base in nearest):
                long = [each for each in nearest if each[1].data or each[1].size >= LONG_LINE]
                _, best = self._likeliest(line, long, self._load.from_archive)  # Short ones are not worth it.
        delta: Delta = (best[0], diff(line, best[1])) if best else (None, [])
        if len(line) >= LONG_LINE and _is_poor(line, delta[1]):
            delta = self._improved(line, delta)
        base = None if delta[0] is None else self._recent.get(delta[0])
        if base is None or not delta[1] or base.weight > 2 * len(line) or base.depth >= _MAX_DEPTH:
            return None, []
        # A new conversation must not inherit a chain that is nearly due, or it would be stored twice.
        is_nearly_due = 2 * (base.weight + len(line) - _copied(delta[1])) > 3 * len(line)
        return (None, []) if is_nearly_due and _is_poor(line, delta[1]) else delta

    def _likeliest(
        self, line: bytes, bases: list[tuple[int, Base]], load: Callable[[Chain], bytes | None]
    ) -> tuple[float, tuple[int, bytes] | None]:
        best, best_score = None, -1.0
        for number, base in bases:
            if (data := self._data_of(number, base, load)) and (score := likeness(line, data)) > best_score:
                best, best_score = (number, data), score
            if best_score >= 0.75:
                break
        return best_score, best

    def _of_like_size(self, size: int) -> list[tuple[int, Base]]:
        """Return the long earlier lines of about this size, with the likeliest to copy from first.

        A line's own base is most often just a little shorter than the line.
        """
        alike = (each for each in self._recent.long.items() if size // 2 < each[1].size < 2 * size)
        return sorted(alike, key=lambda item: max(size - item[1].size, 4 * (item[1].size - size)))

    def _own_chain(self, line: bytes) -> tuple[int, bytes] | None:
        for number, base in self._of_like_size(len(line)):
            if is_continued(base.probes, base.size, line):
                data = self._data_of(number, base, self._from_anywhere)
                return (number, data) if data else None
        return None

    def _improved(self, line: bytes, delta: Delta) -> Delta:
        """Look for an earlier line that gives more to copy than `delta` does, and return the best delta."""
        tries = 0
        for number, base in [each for each in self._of_like_size(len(line)) if each[0] != delta[0]]:
            if not base.probes:  # after a restart
                self._data_of(number, base, self._from_anywhere if base.depth else self._load.from_source)
            if has_more_to_give(base.probes, base.size, line, delta[1]):
                data = self._data_of(number, base, self._from_anywhere)
                if data and _copied(copies := diff(line, data)) > _copied(delta[1]):
                    delta = number, copies
                if not _is_poor(line, delta[1]) or (tries := tries + 1) >= _MOST_TRIES:
                    break
        return delta


def _copied(copies: list[Copy]) -> int:
    return sum(copy.length for copy in copies)


def _is_poor(line: bytes, copies: list[Copy]) -> bool:
    return len(line) - _copied(copies) > 8192 + len(line) // 64


def _chain(number: int, base: Base) -> Chain:
    return Chain(number, base.size, base.weight, base.depth, base.start, base.sum)


def _rank(line: bytes, number: int, base: Base) -> tuple[int, int]:
    """Return a sort key for earlier lines: those of about this line's length first, then the newest."""
    return abs(len(line) - base.size) * 8 // len(line), -number
