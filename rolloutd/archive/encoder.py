"""Turns lines into delta records. No I/O: an earlier record's bytes come from the `load` passed in.

A long line becomes a delta against the likeliest recent line. Short lines are gathered into runs, since
zstd finds their repeats faster than Python could. A chain restarts once its deltas outweigh twice the
line, so that folding any line costs in proportion to that line.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rolloutd.archive import record
from rolloutd.archive.diff import Copy, carried, diff, likeness
from rolloutd.archive.recent import LONG_LINE, Base, Recent
from rolloutd.archive.state import Chain

_RUN_SIZE = 2 << 20
_SHORTEST_CARRY = 1024
_LONGEST_CARRY = 512 << 10
_SHORTEST_DELTA = 512
_MAX_DEPTH = 4096

Load = Callable[[int], bytes]


class Encoded(NamedTuple):
    spelled: bytes
    data: bytes
    lines: int


class Encoder:
    def __init__(self, number: int = 0, chains: Iterable[Chain] = ()) -> None:
        self.number = number
        self._recent = Recent((each.record, Base(each.size, each.weight, each.depth)) for each in chains)

    def chains(self) -> tuple[Chain, ...]:
        """What a new encoder needs in order to carry on from here."""
        return tuple(Chain(key, base.size, base.weight, base.depth) for key, base in self._recent.items())

    def encode(self, lines: Iterable[bytes], load: Load) -> Iterator[Encoded]:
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

    def _run(self, run: list[bytes], stubs: list[bytes], carry: list[int], load: Load) -> Encoded:
        if len(run) == 1:
            return self._single(run[0], load)
        data = b"".join(run)
        lines = len(run) - (data[-1] != 10)
        spelled = record.spell_run(data, self.number, lines, b"".join(stubs) if carry else data, carry)
        self.number += 1
        return Encoded(spelled, data, lines)

    def _single(self, line: bytes, load: Load) -> Encoded:
        number, lines = self.number, int(line[-1] == 10)
        parent, copies = self._best_delta(line, load)
        if parent is None:
            spelled = record.spell_run(line, number, lines, line)
            entry = Base(len(line), data=line)
        else:
            spelled = record.spell_delta(line, number, lines, parent, copies)
            base = self._recent[parent]
            entry = Base(len(line), base.weight + len(spelled), base.depth + 1, line)
        self._recent.note(number, entry, parent, copies)
        self.number += 1
        return Encoded(spelled, line, lines)

    def _best_delta(self, line: bytes, load: Load) -> tuple[int | None, list[Copy]]:
        if len(line) < _SHORTEST_DELTA or not self._recent:
            return None, []
        best, best_score, best_data = 0, -1.0, b""
        for number, base in sorted(self._recent.items(), key=lambda item: _rank(line, *item)):
            if base.data is None:
                base.data = load(number)
            score = likeness(line, base.data)
            if score > best_score:
                best, best_score, best_data = number, score, base.data
            if score >= 0.75:
                break
        chain = self._recent[best]
        if chain.weight > 2 * len(line) or chain.depth >= _MAX_DEPTH:
            return None, []
        copies = diff(line, best_data)
        return (best, copies) if copies else (None, [])


def _rank(line: bytes, number: int, base: Base) -> tuple[int, int]:
    """Lines of about the same length first, and of those the newest."""
    return abs(len(line) - base.size) * 8 // len(line), -number
