"""Turns lines into delta records. No I/O: an earlier record's bytes come from the `load` passed in.

A long line becomes a delta against the likeliest recent line. Short lines are gathered into runs, since
zstd finds their repeats faster than Python could. A chain restarts once its deltas outweigh twice the
line, so that folding any line costs in proportion to that line.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from rolloutd.archive import record
from rolloutd.archive.diff import Copy, carried, diff, likeness
from rolloutd.archive.recent import LONG_LINE, Base, Recent
from rolloutd.archive.state import ORIGIN, Chain, Position

_RUN_SIZE = 2 << 20
_SHORTEST_CARRY = 1024
_LONGEST_CARRY = 512 << 10
_SHORTEST_DELTA = 512
_MAX_DEPTH = 4096


class Load(Protocol):
    def from_source(self, chain: Chain) -> bytes | None:
        """Cheap, but only while the source still holds that record."""

    def from_archive(self, chain: Chain) -> bytes: ...


class Encoded(NamedTuple):
    spelled: bytes
    data: bytes
    lines: int


class Encoder:
    def __init__(self, end: Position = ORIGIN, chains: Iterable[Chain] = ()) -> None:
        self.number, self._size = end.records, end.size
        self._recent = Recent((each.record, Base(*each[1:])) for each in chains)

    def chains(self) -> tuple[Chain, ...]:
        """What a new encoder needs in order to carry on from here."""
        return tuple(_chain(number, base) for number, base in self._recent.items())

    def encode(self, lines: Iterable[bytes], load: Load | None = None) -> Iterator[Encoded]:
        run: list[bytes] = []
        stubs: list[bytes] = []
        carry: list[int] = []
        size = last_carried = 0
        previous = b""
        for line in lines:
            length = len(line)
            shape = None
            if (
                _SHORTEST_CARRY <= length < _LONGEST_CARRY
                and len(previous) >= _SHORTEST_CARRY
                and line[-1] == 10
            ):
                shape = carried(line, previous)
            alone = shape is None and length >= LONG_LINE
            if run and (alone or size >= _RUN_SIZE):
                yield self._run(run, stubs, carry, load)
                run, stubs, carry, size, last_carried = [], [], [], 0, 0
            if alone:
                yield self._single(line, load)
            else:
                if shape and run:
                    at, head, tail = shape
                    carry += (len(run) - last_carried, at, head, tail)
                    last_carried = len(run)
                    stubs.append(line[:at] + line[at + len(previous) - head - tail :])
                else:
                    stubs.append(line)
                run.append(line)
                size += length
            previous = line
        if run:
            yield self._run(run, stubs, carry, load)

    def _run(self, run: list[bytes], stubs: list[bytes], carry: list[int], load: Load | None) -> Encoded:
        if len(run) == 1:
            return self._single(run[0], load)
        data = b"".join(run)
        lines = len(run) - (data[-1] != 10)
        spelled = record.spell_run(data, self.number, lines, b"".join(stubs) if carry else data, carry)
        self.number, self._size = self.number + 1, self._size + len(data)
        return Encoded(spelled, data, lines)

    def _single(self, line: bytes, load: Load | None) -> Encoded:
        number, lines = self.number, int(line[-1] == 10)
        parent, copies = self._best_delta(line, load)
        if parent is None:
            spelled = record.spell_run(line, number, lines, line)
            entry = Base(len(line), data=line)
        else:
            spelled = record.spell_delta(line, number, lines, parent, copies)
            base = self._recent[parent]
            entry = Base(len(line), base.weight + len(spelled), base.depth + 1, data=line)
        if len(line) >= _SHORTEST_DELTA:
            entry.start, entry.sum = self._size, record.sum_of(spelled)
        self._recent.note(number, entry, parent, copies)
        self.number, self._size = self.number + 1, self._size + len(line)
        return Encoded(spelled, line, lines)

    def _best_delta(self, line: bytes, load: Load | None) -> tuple[int | None, list[Copy]]:
        if len(line) < _SHORTEST_DELTA or not self._recent:
            return None, []
        score, best = self._likeliest(line, load.from_source if load else lambda _: None)
        unloaded = any(base.data is None for base in self._recent.values())
        if load and unloaded and score < 0.5 and len(line) >= LONG_LINE:  # only that is worth the archive
            score, best = self._likeliest(
                line, lambda each: load.from_archive(each) if each.size >= LONG_LINE else None
            )
        if best is None:
            return None, []
        base = self._recent[best]
        if base.data is None or base.weight > 2 * len(line) or base.depth >= _MAX_DEPTH:
            return None, []
        copies = diff(line, base.data)
        return (best, copies) if copies else (None, [])

    def _likeliest(self, line: bytes, load: Callable[[Chain], bytes | None]) -> tuple[float, int | None]:
        best, best_score = None, -1.0
        for number, base in sorted(self._recent.items(), key=lambda item: _rank(line, *item)):
            base.data = base.data or load(_chain(number, base))
            if base.data and (score := likeness(line, base.data)) > best_score:
                best, best_score = number, score
            if best_score >= 0.75:
                break
        return best_score, best


def _chain(number: int, base: Base) -> Chain:
    return Chain(number, base.size, base.weight, base.depth, base.start, base.sum)


def _rank(line: bytes, number: int, base: Base) -> tuple[int, int]:
    """Lines of about the same length first, and of those the newest."""
    return abs(len(line) - base.size) * 8 // len(line), -number
