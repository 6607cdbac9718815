"""Encodes and parses the bytes around the records: the preamble, the head, and labelled zstd frames.

The head and the labels are zstd skippable frames, so stock `zstd -dc` passes over them. Every byte of an
archive is under a checksum. This module does no I/O.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple
from zlib import crc32

from rolloutd.archive.record import has_carry
from rolloutd.zstd import reraise_if_out_of_memory, zstd

# zstd frames that hold the first record as it is, written out so that they never depend on the library.
PREAMBLES = {
    1: b'(\xb5/\xfd$#\x19\x01\x00{"rolloutd":"archive","version":1}\n\xaez\xc1\xee',
    2: b'(\xb5/\xfd$#\x19\x01\x00{"rolloutd":"archive","version":2}\nU\xb6\xa5\x8e',
}
PREAMBLE_SIZE = len(PREAMBLES[1])

FRAME_TARGET = 24 << 20  # bytes of encoded records, before compression
FRAME_LIMIT = 64 << 20
STATE_LIMIT = 4 << 20
RECORDS, STATE = 1, 2

_MAGIC = 0x184D2A5D
_LEVEL = 8
_WINDOW_LOG = 25
_SMALL_FRAME, _MEDIUM_FRAME = 1 << 20, 8 << 20
_OPENING, _LONGEST_OPENING = 512 << 10, 4 << 20
_HEAD = struct.Struct("<QQQQ")
_LABEL = struct.Struct("<BIIIIQI")
_WRAPPING = 12
HEAD_SIZE = _HEAD.size + _WRAPPING
LABEL_SIZE = _LABEL.size + _WRAPPING
LABEL_START = struct.pack("<II", _MAGIC, _LABEL.size + 4)
FIRST_LABEL = PREAMBLE_SIZE + HEAD_SIZE


class Head(NamedTuple):
    """The header field that records how much of the archive is known to have reached the disk.

    Without it, an archive that was cut short could pass for a whole one.
    """

    length: int = FIRST_LABEL
    state_at: int = 0
    history_size: int = 0
    epoch: int = 0


class Label(NamedTuple):
    """A small header that describes the zstd frame after it. The labels are the archive's index."""

    kind: int
    compressed: int
    decompressed: int
    records: int
    lines: int
    size: int
    crc: int


def _wrap(body: bytes) -> bytes:
    start = struct.pack("<II", _MAGIC, len(body) + 4) + body
    return start + struct.pack("<I", crc32(start))


def _unwrap(data: bytes, layout: struct.Struct) -> tuple[int, ...] | None:
    body = data[8:-4]
    return layout.unpack(body) if len(body) == layout.size and _wrap(body) == data else None


def encode_head(head: Head) -> bytes:
    return _wrap(_HEAD.pack(*head))


def parse_head(data: bytes) -> Head | None:
    fields = _unwrap(data, _HEAD)
    return None if fields is None else Head(*fields)


def parse_label(data: bytes) -> Label | None:
    fields = _unwrap(data, _LABEL)
    if fields is None:
        return None
    label = Label(*fields)
    limit = STATE_LIMIT if label.kind == STATE else FRAME_LIMIT
    return label if max(label.compressed, label.decompressed) <= limit and label.records <= 1 << 20 else None


def version_of(start: bytes) -> int | None:
    """Return the format version that an archive's first record names, or None if that cannot be read."""
    try:
        first = zstd.ZstdDecompressor().decompress(start, 1024)
    except zstd.ZstdError:
        return None
    match = re.match(rb'\{"rolloutd": ?"archive", ?"version": ?(\d{1,9})', first)
    return int(match[1]) if match else None


class Frame:
    """A frame being filled with records."""

    def __init__(self, kind: int = RECORDS) -> None:
        self.kind = kind
        self.decompressed = self.records = self.lines = self.size = 0
        self._content = bytearray()
        self._streamed = 0  # bytes of records of streamed events, whose best matches are close by

    @property
    def full(self) -> bool:
        return self.decompressed >= FRAME_TARGET

    def add(self, encoded: bytes, size: int = 0, lines: int = 0) -> None:
        self.decompressed += len(encoded)
        self.records += 1
        self.lines += lines
        self.size += size
        self._content += encoded
        if size > 2 * len(encoded) and has_carry(encoded):
            self._streamed += len(encoded)

    def finish(self) -> bytes:
        """Compress the records, and return the label followed by the frame."""
        options = _options_for(self._content, is_streamed=4 * self._streamed > 3 * self.decompressed)
        # Compressing in one call lets zstd size its tables to fit, and do without a window of its own.
        compressed = zstd.compress(self._content, options=options)
        self._content = bytearray()
        label = Label(
            self.kind,
            len(compressed),
            self.decompressed,
            self.records,
            self.lines,
            self.size,
            crc32(compressed),
        )
        return _wrap(_LABEL.pack(*label)) + compressed


def _options_for(content: bytearray, is_streamed: bool) -> dict[int, int]:
    """Choose zstd's options for a frame with this content.

    Much of zstd's time goes in cache misses, so its hash table is the smallest that costs under 2% in size.
    """
    option = zstd.CompressionParameter
    options: dict[int, int] = {option.checksum_flag: 1, option.compression_level: _LEVEL}
    if len(content) <= _SMALL_FRAME:
        return options | {option.hash_log: 18}
    if len(content) <= _MEDIUM_FRAME:
        options |= {option.hash_log: 20}
    elif is_streamed or _is_dense(content):
        options |= {option.hash_log: 19, option.search_log: 3}
    else:
        options |= {option.hash_log: 21}
    options |= {option.window_log: _WINDOW_LOG, option.enable_long_distance_matching: 1}
    # The diff has taken the long repeats. Short matches in what is left crowd out better ones.
    return options | {option.ldm_min_match: 256, option.ldm_hash_rate_log: 9, option.min_match: 6}


def _is_dense(content: bytearray) -> bool:
    """Return whether the content compresses so poorly, as images do, that finding repeats hardly helps."""
    sample = b"".join(content[at : at + (8 << 10)] for at in range(0, len(content), 128 << 10))
    return len(sample) < 2.2 * len(zstd.compress(sample, 1))


def decompress(label: Label, compressed: bytes) -> tuple[list[bytes], bool]:
    """Return the frame's encoded records and whether it is whole.

    A damaged frame still gives the records before the damage.
    """
    records: list[bytes] = []
    held: list[bytes] = []
    size = 0
    intact = crc32(compressed) == label.crc
    if not intact and len(compressed) == label.compressed:
        compressed = compressed[:-4]  # Drop zstd's own checksum, whose failure would cost the last block.
    try:
        for chunk in _inflate(compressed, 1 << 20 if intact else 1 << 10):
            size += len(chunk)
            if size > label.decompressed or len(records) > label.records:
                return records[: label.records], False
            for piece in BytesIO(chunk):
                held.append(piece)
                if piece[-1] == 10:
                    records.append(b"".join(held))
                    held.clear()
    except (zstd.ZstdError, EOFError) as error:
        reraise_if_out_of_memory(error)
        return records, False
    return records, intact and size == label.decompressed and len(records) == label.records and not held


def opening(label: Label, compressed: bytes) -> list[bytes]:
    """Return the first few records of a frame without decompressing the rest, or none if it is damaged."""
    start = b""
    if crc32(compressed) == label.crc:
        with suppress(zstd.ZstdError, EOFError):
            for chunk in _inflate(compressed, 1 << 17):
                start += chunk
                if len(start) > _LONGEST_OPENING or start.rfind(b"\n") >= _OPENING:
                    break
    return [each for each in BytesIO(start) if each[-1] == 10]


def _inflate(compressed: bytes, step: int) -> Iterator[bytes]:
    """Yield a frame's decompressed content, feeding zstd `step` bytes at a time.

    The call that meets damage loses its own output, so smaller steps save more.
    """
    decompressor = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _WINDOW_LOG})
    at = 0
    while not decompressor.eof:
        data = b""
        if decompressor.needs_input:
            if at >= len(compressed):
                raise EOFError
            data, at = compressed[at : at + step], at + step
        yield decompressor.decompress(data, 1 << 20)
