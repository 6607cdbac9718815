"""A Reed-Solomon code over GF(2^16), which rebuilds as many lost shards as there are recovery shards.

It gives the same bytes as the Leopard codec, whose Python binding has no wheels from Python 3.13 on, so
parity that was written with either can be read everywhere. docs/format.md defines the code.

A shard is held as one large integer, so that adding two of them is a single XOR. This module does no I/O.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

SHARD = 1024

_POLYNOMIAL = 0x1002D
_ORDER = 0xFFFF  # This is the number of elements in the field other than zero.
# A 16-bit symbol stands for the sum of those of these polynomials whose bits it has set.
_CANTOR_BASIS = (
    *(0x0001, 0xACCA, 0x3C0E, 0x163E, 0xC582, 0xED2E, 0x914C, 0x4012),
    *(0x6C98, 0x10D8, 0x6A72, 0xB900, 0xFDB8, 0xFB34, 0xFF38, 0x991E),
)
# Every 64 bytes of a shard hold the low bytes of 32 symbols, and then their high bytes.
_TO_HIGH_BYTE = 8 * 32
_LOW_BYTES = int.from_bytes((b"\xff" * 32 + bytes(32)) * (SHARD // 64), "little")
_HIGH_BYTES = _LOW_BYTES << _TO_HIGH_BYTE


def _all_sums(terms: Iterable[int]) -> list[int]:
    """Return a table in which entry n is the XOR of the terms that the bits of n select."""
    sums = [0]
    for term in terms:
        sums += [each ^ term for each in sums]
    return sums


@cache
def _powers_and_logarithms() -> tuple[Sequence[int], Sequence[int]]:
    symbol_of = array("H", bytes(2 << 16))
    for symbol, polynomial in enumerate(_all_sums(_CANTOR_BASIS)):
        symbol_of[polynomial] = symbol
    powers, logarithms, polynomial = array("H"), array("H", bytes(2 << 16)), 1
    for exponent in range(_ORDER):
        powers.append(symbol_of[polynomial])
        logarithms[symbol_of[polynomial]] = exponent
        polynomial = polynomial << 1 ^ (_POLYNOMIAL if polynomial >> 15 else 0)
    return powers, logarithms


def _times(one: int, other: int) -> int:
    powers, logarithms = _powers_and_logarithms()
    return one and other and powers[(logarithms[one] + logarithms[other]) % _ORDER]


def _divided(one: int, other: int) -> int:
    powers, logarithms = _powers_and_logarithms()
    return one and powers[(logarithms[one] - logarithms[other]) % _ORDER]


@lru_cache(64)
def _weights(row: int, shards: int, rows: int) -> Sequence[int]:
    """Return the factor by which each shard counts towards the recovery shard with this number."""
    width = 1 << (rows - 1).bit_length()
    return [_divided(place // width, place ^ row) for place in range(width, width + shards)]


@cache
def _tables_for_bit(bit: int) -> list[bytes]:
    """Return four tables that multiply by 2**bit, from each byte of a symbol to each byte of the product."""
    halves = (_all_sums(_times(1 << bit, 1 << each) for each in range(at, at + 8)) for at in (0, 8))
    return [bytes(product >> shift & 0xFF for product in half) for half in halves for shift in (0, 8)]


def _times_bit(shard: int, bit: int) -> int:
    """Multiply every symbol of a shard by the symbol that has only this bit set."""
    data = shard.to_bytes(SHARD, "little")
    low_low, low_high, high_low, high_high = (
        int.from_bytes(data.translate(table), "little") for table in _tables_for_bit(bit)
    )
    from_low = low_low & _LOW_BYTES | (low_high & _LOW_BYTES) << _TO_HIGH_BYTE
    from_high = high_high & _HIGH_BYTES | (high_low & _HIGH_BYTES) >> _TO_HIGH_BYTE
    return from_low ^ from_high


def _weighted_sum(shards: Sequence[int], weights: Sequence[int]) -> int:
    """Return the sum of the shards, each multiplied by its weight.

    Multiplying costs fifty times as much as adding. So for each of the 16 bits, the shards whose weights have
    that bit are added up first, and only that sum is multiplied.
    """
    total = 0
    for lowest in (0, 8):
        by_byte = [0] * 256
        for shard, weight in zip(shards, weights, strict=True):
            by_byte[weight >> lowest & 0xFF] ^= shard
        for bit in reversed(range(8)):
            with_bit = 0
            for rest, shard in enumerate(by_byte[1 << bit : 2 << bit]):
                if shard:
                    with_bit ^= shard
                    by_byte[rest] ^= shard
            if with_bit:
                total ^= _times_bit(with_bit, lowest + bit)
    return total


def encode(shards: Sequence[bytes], count: int) -> list[bytes]:
    """Return `count` recovery shards for these shards."""
    numbers = [int.from_bytes(each, "little") for each in shards]
    sums = (_weighted_sum(numbers, _weights(row, len(shards), count)) for row in range(count))
    return [each.to_bytes(SHARD, "little") for each in sums]


def decode(
    total: int, count: int, good: Mapping[int, bytes], recovery: Mapping[int, bytes]
) -> dict[int, bytes]:
    """Rebuild those of `total` shards that are not `good`, or none if too few recovery shards are left."""
    lost = [index for index in range(total) if index not in good]
    if not 0 < len(lost) <= len(recovery):
        return {}
    rows = list(recovery)[: len(lost)]
    # A recovery shard, less what the good shards have added to it, is a weighted sum of the lost ones.
    partial = encode([good.get(index, b"") for index in range(total)], count)
    sums = [int.from_bytes(recovery[row], "little") ^ int.from_bytes(partial[row], "little") for row in rows]
    inverse = _inverted([[_weights(row, total, count)[index] for index in lost] for row in rows])
    return {
        index: _weighted_sum(sums, weights).to_bytes(SHARD, "little")
        for index, weights in zip(lost, inverse, strict=True)
    }


def _inverted(matrix: list[list[int]]) -> list[list[int]]:
    """Invert a Cauchy matrix by Gauss-Jordan elimination. None of its pivots can be zero."""
    size = len(matrix)
    rows = [[*row, *(int(at == each) for each in range(size))] for at, row in enumerate(matrix)]
    for at in range(size):
        pivot = [_divided(each, rows[at][at]) for each in rows[at]]
        rows = [[one ^ _times(row[at], other) for one, other in zip(row, pivot, strict=True)] for row in rows]
        rows[at] = pivot
    return [row[size:] for row in rows]
