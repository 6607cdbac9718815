"""Recovery shards: any lost shard can be worked out from them and the others. No I/O."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache, reduce
from operator import xor
from typing import Any

SHARD = 1024


class Code(IntEnum):
    # Of n recovery shards, each is the XOR of every nth shard, so they make up for any n in a row.
    XOR = 1
    # They make up for any n at all.
    REED_SOLOMON = 2

    @property
    def is_available(self) -> bool:
        return self == Code.XOR or _library() is not None


@cache
def _library() -> Any:
    """None on a Python that it has no wheel for."""
    try:
        import reed_solomon_leopard  # type: ignore[import-untyped,import-not-found,unused-ignore]
    except ImportError:
        return None
    return reed_solomon_leopard


def _xor(shards: Sequence[bytes]) -> bytes:
    return reduce(xor, map(int.from_bytes, shards), 0).to_bytes(SHARD)


def encode(code: Code, shards: list[bytes], count: int) -> list[bytes]:
    if code == Code.XOR:
        return [_xor(shards[lane::count]) for lane in range(count)]
    return list(_library().encode(shards, count))


def decode(
    code: Code, total: int, count: int, good: Mapping[int, bytes], recovery: Mapping[int, bytes]
) -> dict[int, bytes]:
    """The shards that are not `good`, as far as what is left of the `count` recovery shards gives them."""
    if code == Code.REED_SOLOMON:
        enough = len(good) < total <= len(good) + len(recovery)
        return dict(_library().decode(total, count, good, recovery)) if enough else {}
    found = {}
    for lane, shard in recovery.items():
        members = range(lane, total, count)
        if len(lost := [each for each in members if each not in good]) == 1:
            found[lost[0]] = _xor([shard, *(good[each] for each in members if each in good)])
    return found
