"""The lines that the next one may copy from: the newest line of each interleaved chain.

The encoder and the decoder keep this set by the same rule, so a decoder that reads in order always has
the base at hand. One that does not has to fold, which is slower but just as right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from rolloutd.archive.diff import Copy, Probe

LONG_LINE = 32 << 10
MOST_LONG, _MOST_SHORT = 256, 2  # kept apart, so chatter cannot evict a conversation
NEAREST = 6  # long lines that always stay in memory
_MEMORY = 16 << 20  # for all of them


@dataclass(slots=True)
class Base:
    size: int
    weight: int = 0  # bytes of deltas since its chain began
    depth: int = 0
    start: int = 0  # in the history
    sum: int = 0
    data: bytes | None = None  # None after a restart, or when memory ran short
    probes: Sequence[Probe] = ()


class Recent:
    def __init__(self, put_away: Callable[[int, bytes], None] = lambda _number, _data: None) -> None:
        """`put_away` is given each line that is still a base when it leaves memory."""
        self.long: dict[int, Base] = {}  # by record number, oldest first
        self.short: dict[int, Base] = {}
        self._held: dict[int, Base] = {}  # long ones with data, least recently used first
        self._held_size = 0
        self._put_away = put_away

    def get(self, number: int) -> Base | None:
        return self.long.get(number) or self.short.get(number)

    def nearest(self) -> list[tuple[int, Base]]:
        return [*islice(reversed(self.long.items()), NEAREST), *self.short.items()]

    def note(self, number: int, line: Base, parent: int | None = None, copies: Sequence[Copy] = ()) -> None:
        base = None if parent is None else self.get(parent)
        if (
            parent is not None
            and base
            and base.size - sum(copy.length for copy in copies) <= base.size // 16 + 2048
        ):
            self._drop(parent)  # the same chain, one step on
        alike, most = (self.long, MOST_LONG) if line.size >= LONG_LINE else (self.short, _MOST_SHORT)
        alike[number] = line
        if len(alike) > most:
            self._drop(next(iter(alike)))
        if line.data:
            self.hold(number, line, line.data)

    def hold(self, number: int, line: Base, data: bytes) -> None:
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
