"""The codes that a parity file can use to rebuild lost shards. This module does no I/O."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import reduce
from operator import xor

from rolloutd.archive import reed_solomon
from rolloutd.archive.reed_solomon import SHARD


class Code(IntEnum):
    """An erasure code, numbered as in a parity file."""

    # Each of n recovery shards is the XOR of every nth shard, so they rebuild any n lost shards in a row.
    XOR = 1
    # With this code, n recovery shards rebuild any n lost shards.
    REED_SOLOMON = 2


def _xor(shards: Sequence[bytes]) -> bytes:
    return reduce(xor, map(int.from_bytes, shards), 0).to_bytes(SHARD)


def encode(code: Code, shards: list[bytes], count: int) -> list[bytes]:
    """Return `count` recovery shards for these shards."""
    if code == Code.XOR:
        return [_xor(shards[lane::count]) for lane in range(count)]
    return reed_solomon.encode(shards, count)


def decode(
    code: Code, total: int, count: int, good: Mapping[int, bytes], recovery: Mapping[int, bytes]
) -> dict[int, bytes]:
    """Rebuild the shards that are not `good`, as far as the recovery shards that are left allow."""
    if code == Code.REED_SOLOMON:
        return reed_solomon.decode(total, count, good, recovery)
    found = {}
    for lane, shard in recovery.items():
        members = range(lane, total, count)
        if len(lost := [each for each in members if each not in good]) == 1:
            found[lost[0]] = _xor([shard, *(good[each] for each in members if each in good)])
    return found
