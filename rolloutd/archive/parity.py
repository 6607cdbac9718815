"""Encodes and reads parity files, whose layout docs/format.md describes. It writes nothing to the disk.

The shards leave out the archive's header, since each commit rewrites that. The parity file has a copy of it
instead.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self
from zlib import crc32

from rolloutd.archive import erasure
from rolloutd.archive.erasure import Code
from rolloutd.archive.frames import FIRST_LABEL, PREAMBLE_SIZE
from rolloutd.archive.reed_solomon import SHARD
from rolloutd.platform.disk import File

_MAGIC = b"rolloutd parity\n"
_FIELDS = struct.Struct("<16sBQ")  # the magic, the code, and the length of the archive
_HEADER_COPY_AT = _FIELDS.size + 4
HEAD_COPY_AT = _HEADER_COPY_AT + PREAMBLE_SIZE
_FIRST_STRIPE = _HEADER_COPY_AT + FIRST_LABEL
_STRIPE = 1024 * SHARD
_LEAST_RECOVERY = 6  # a 4 KiB block touches five shards, and seven would not always fit in 8 KiB
_SHARDS_A_RECOVERY = 64


class Stripe(NamedTuple):
    """A stretch of the archive that has recovery shards of its own."""

    start: int
    stop: int
    at: int  # in the parity file

    @property
    def shards(self) -> int:
        return -(-(self.stop - self.start) // SHARD)

    @property
    def recovery(self) -> int:
        """Return how many recovery shards the stripe has."""
        return min(self.shards, max(_LEAST_RECOVERY, self.shards // _SHARDS_A_RECOVERY))

    @property
    def size(self) -> int:
        """Return how many bytes the stripe's checksums and recovery shards take in the parity file."""
        return 4 * (self.shards + self.recovery) + SHARD * self.recovery

    def read(self, archive: File) -> bytes:
        return archive.read(self.start, self.stop - self.start)

    def split(self, data: bytes) -> list[bytes]:
        data = data.ljust(self.shards * SHARD, b"\0")
        return [data[at : at + SHARD] for at in range(0, len(data), SHARD)]

    def encode(self, code: Code, data: bytes) -> bytes:
        """Return what the parity file stores for this stripe: all checksums, and then the recovery shards."""
        shards = self.split(data)
        recovery = erasure.encode(code, shards, self.recovery)
        sums = list(map(crc32, shards + recovery))
        return b"".join([struct.pack(f"<{len(sums)}I", *sums), *recovery])

    def decode(self, code: Code, data: bytes, stored: bytes) -> tuple[dict[int, bytes], bool]:
        """Rebuild the damaged shards of `data` from `stored`, which is the stripe's share of the parity file.

        Return those that could be rebuilt, by their offset in the archive, and whether any shard was intact.
        """
        count, stored = self.shards + self.recovery, stored.ljust(self.size, b"\0")
        sums = struct.unpack_from(f"<{count}I", stored)
        spare = [stored[at : at + SHARD] for at in range(4 * count, self.size, SHARD)]
        present = self.shards if len(data) == self.stop - self.start else len(data) // SHARD
        good = {i: each for i, each in enumerate(self.split(data)[:present]) if crc32(each) == sums[i]}
        recovery = {i: each for i, each in enumerate(spare) if crc32(each) == sums[self.shards + i]}
        rebuilt = erasure.decode(code, self.shards, self.recovery, good, recovery)
        placed = ((self.start + i * SHARD, each) for i, each in rebuilt.items() if crc32(each) == sums[i])
        return {at: each[: self.stop - at] for at, each in placed}, bool(good)


def stripes(length: int) -> Iterator[Stripe]:
    """Yield the stripes of an archive of this length."""
    at = _FIRST_STRIPE
    for start in range(FIRST_LABEL, length, _STRIPE):
        yield (stripe := Stripe(start, min(length, start + _STRIPE), at))
        at += stripe.size


def parity_size(length: int) -> int:
    """Return the size of the parity file for an archive of this length."""
    return _FIRST_STRIPE + sum(each.size for each in stripes(length))


def _start(code: int, length: int) -> bytes:
    fields = _FIELDS.pack(_MAGIC, code, length)
    return fields + struct.pack("<I", crc32(fields))


def _code_for(length: int) -> Code:
    """Choose the code for an archive. Where every shard gets a recovery shard, XOR is a quick, plain copy."""
    return Code.XOR if length <= FIRST_LABEL + _LEAST_RECOVERY * SHARD else Code.REED_SOLOMON


def encode_parity(archive: File, length: int) -> Iterator[bytes]:
    code = _code_for(length)
    start = _start(code, length) + archive.read(0, FIRST_LABEL)
    for stripe in stripes(length):
        yield start + stripe.encode(code, stripe.read(archive))  # most archives take a single write
        start = b""


class Parity(NamedTuple):
    """An open parity file, with what its header says about the archive that it was made for."""

    file: File
    code: Code
    length: int  # of the archive, when this was made
    header: bytes  # This copies the archive's header. Its head is wiped before the archive is appended to.

    @classmethod
    def read(cls, file: File) -> Self | None:
        """Read the header. Return None if that is damaged, or names a code from a later release."""
        start = file.read(0, _FIRST_STRIPE).ljust(_FIRST_STRIPE, b"\0")
        _, code, length = _FIELDS.unpack_from(start)
        if start.startswith(_start(code, length)) and code in list(Code):
            return cls(file, Code(code), length, start[_HEADER_COPY_AT:])
        return None

    @property
    def is_outdated(self) -> bool:
        """Return whether the parity uses the weaker code that release 0.2 wrote on Python 3.13 and later."""
        return self.code != _code_for(self.length)

    def is_sound_for(self, archive: File, heartbeat: Callable[[int], None]) -> bool:
        """Return whether this is, to the byte, the parity of the whole of that archive file."""
        if (self.length, self.header) != (archive.size(), archive.read(0, FIRST_LABEL)):
            return False
        for stripe in stripes(self.length):
            if self.file.read(stripe.at, stripe.size) != stripe.encode(self.code, stripe.read(archive)):
                return False
            heartbeat(0)
        return True
