"""The few recent lines that the next one may copy from: the newest line of each interleaved chain.

The encoder and the decoder keep this set by the same rule, so a decoder that reads in order always has
the base at hand. One that does not has to fold, which is slower but just as right.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rolloutd.archive.diff import Copy

LONG_LINE = 32 << 10
_SLOTS = {True: 6, False: 2}  # long and short lines are kept apart, so chatter cannot evict a conversation


@dataclass(slots=True)
class Base:
    size: int
    weight: int = 0  # bytes of deltas since its chain began
    depth: int = 0
    start: int = 0  # in the history
    sum: int = 0
    data: bytes | None = None  # None until needed, after a restart


class Recent(dict[int, Base]):
    """By record number, oldest first."""

    def note(self, number: int, line: Base, parent: int | None, copies: Sequence[Copy]) -> None:
        if parent is not None and parent in self:
            dropped = self[parent].size - sum(copy.length for copy in copies)
            if dropped <= self[parent].size // 16 + 2048:
                del self[parent]  # the same chain, one step on
        self[number] = line
        is_long = line.size >= LONG_LINE
        alike = [key for key, base in self.items() if (base.size >= LONG_LINE) == is_long]
        if len(alike) > _SLOTS[is_long]:
            del self[alike[0]]
