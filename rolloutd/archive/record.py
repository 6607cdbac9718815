"""Encodes and decodes records, each a line of JSON that stands for a stretch of history. It does no I/O.

Nothing read from a record is trusted. Lengths are bounded before anything is built from them, and no bytes
leave `checked` unless they have the record's length and checksum.
"""

import binascii
import re
from collections.abc import Sequence
from io import BytesIO
from itertools import accumulate, pairwise
from typing import NamedTuple

import orjson
import xxhash

from rolloutd.archive.diff import Copy, character_start

MAX_SIZE = 8 << 20  # of the history in one record; longer lines take several

_PIECE = 256 << 10
_EXTENT = rb'\{"size":(\d{1,8}),"lines":(\d{1,8}),'
_NUMBERS = rb"(\[[-\d,]{0,2000000}\])"
_EXTENT_PATTERN = re.compile(_EXTENT)
_HEAD_PATTERN = re.compile(
    _EXTENT
    + rb'"sum":"([0-9a-f]{16})",(?:"base":([1-9]\d{0,15}),"copies":%b,|"carry":%b,)?' % (_NUMBERS, _NUMBERS)
    + rb'"(text|latin1|base64)":(?=")'
)
_CONTROLS = bytes(range(32)).translate(None, b"\n\r\t")


Segment = tuple[memoryview | None, int, int]  # (a record's text, or None for the base; offset; length)


class BadRecordError(ValueError):
    # A record is malformed, cannot be found, or fails its checksum.
    pass


class Record(NamedTuple):
    """A parsed record. It is a delta if it has a `base` to copy from, and otherwise a run of lines."""

    number: int
    size: int
    lines: int
    sum: int
    base: int | None  # the number of the record that `copies` reads
    copies: list[Copy]
    carry: list[int]
    text: bytes


def checksum(data: bytes, number: int, lines: int) -> int:
    # The seed makes a record fail in any other place, or with another line count.
    return xxhash.xxh3_64_intdigest(data, seed=(number << 24) + lines)


def _is_binary(text: bytes) -> bool:
    return len(text) > 4096 and len(text.translate(None, _CONTROLS)) < len(text) * 0.9


def _as_utf8(text: bytes) -> list[bytes | memoryview] | None:
    """Return the text as the pieces of a JSON string, or None if it is not UTF-8 or looks binary.

    It is escaped a piece at a time, since one emoji makes a Python string take four bytes a character.
    """
    cuts = [character_start(text, at, -1) for at in range(0, len(text), _PIECE)]
    pieces: list[bytes | memoryview] = []
    is_counted = False
    for start, stop in pairwise([*cuts, len(text)]):
        try:
            pieces.append(memoryview(orjson.dumps(text[start:stop].decode()))[1:-1])
        except UnicodeDecodeError:
            return None
        if not is_counted and len(pieces[-1]) > (stop - start) * 1.4:  # as control characters make it
            if _is_binary(text):
                return None
            is_counted = True
    return pieces


def _encode_text(text: bytes) -> list[bytes | memoryview]:
    if (pieces := _as_utf8(text)) is not None:
        return [b'"text":"', *pieces, b'"']
    if _is_binary(text):  # escapes take six bytes each
        return [b'"base64":"', binascii.b2a_base64(text, newline=False), b'"']
    return [b'"latin1":', orjson.dumps(text.decode("latin-1"))]


def _encode(data: bytes, number: int, lines: int, recipe: bytes, text: bytes) -> bytes:
    head = b'{"size":%d,"lines":%d,"sum":"%016x",' % (len(data), lines, checksum(data, number, lines))
    return b"".join((head, recipe, *_encode_text(text), b"}\n"))


def encode_run(data: bytes, number: int, lines: int, text: bytes, carry: Sequence[int] = ()) -> bytes:
    """Encode `data` as a record that needs no other record.

    `text` is `data` without what its lines carry over from the line before, and `carry` says where that goes.
    """
    return _encode(data, number, lines, b'"carry":%b,' % orjson.dumps(carry) if carry else b"", text)


def encode_delta(data: bytes, number: int, lines: int, base: int, copies: Sequence[Copy]) -> bytes:
    """Encode `data` as a record that takes `copies` from record `base`, and holds the rest as text."""
    numbers: list[int] = []
    literals = []
    at = start = 0
    for copy in copies:
        literals.append(data[at : copy.at])
        numbers += (copy.at - at, copy.start - start, copy.length)
        at, start = copy.at + copy.length, copy.start + copy.length
    literals.append(data[at:])
    recipe = b'"base":%d,"copies":%b,' % (number - base, orjson.dumps(numbers))
    return _encode(data, number, lines, recipe, b"".join(literals))


def extent(encoded: bytes) -> tuple[int, int]:
    """Return an encoded record's size and line count, without reading the rest of it."""
    match = _EXTENT_PATTERN.match(encoded)
    if not match:
        raise BadRecordError("a record is malformed")
    return int(match[1]), int(match[2])


def _follows_sum(key: bytes, encoded: bytes) -> bool:
    head = _EXTENT_PATTERN.match(encoded)
    return head is not None and encoded.startswith(key, head.end() + len(b'"sum":"",') + 16)


def has_carry(encoded: bytes) -> bool:
    """Return whether an encoded record has lines that carry bytes over from the line before."""
    return _follows_sum(b'"carry":', encoded)


def is_whole_lines(encoded: bytes) -> bool:
    """Return whether an encoded record is plain text that copies nothing and surely ends with a newline."""
    is_text = _follows_sum(b'"text":', encoded)
    return is_text and encoded.endswith(b'\\n"}\n') and not encoded.endswith(b'\\\\n"}\n')


def copies_from_before(number: int, encoded: bytes, first: int) -> bool:
    """Return whether an encoded record's base comes before record `first`, without reading its text.

    A malformed record counts as if it did.
    """
    head = _HEAD_PATTERN.match(encoded)
    return not head or (bool(head[4]) and number - int(head[4]) < first)


def parse(encoded: bytes, number: int) -> Record:
    head = _HEAD_PATTERN.match(encoded)
    if not head or not encoded.endswith(b'"}\n'):
        raise BadRecordError("a record is malformed")
    size, lines = int(head[1]), int(head[2])
    try:
        string = orjson.loads(memoryview(encoded)[head.end() : -2])
        if head[7] == b"base64":
            text = binascii.a2b_base64(string, strict_mode=True)
        else:
            text = string.encode("utf-8" if head[7] == b"text" else "latin-1")
        numbers = orjson.loads(head[5] or head[6] or b"[]")
    except ValueError:
        raise BadRecordError("a record is malformed") from None
    base = number - int(head[4]) if head[4] else None
    if not len(text) <= size <= MAX_SIZE or lines > size or any(abs(each) > MAX_SIZE for each in numbers):
        raise BadRecordError("a record claims an impossible length")
    if base is None:
        return Record(number, size, lines, int(head[3], 16), None, [], numbers, text)
    copies = _copies(numbers)
    copied = sum(numbers[2::3])
    if base < 0 or copied + len(text) != size or (copies and copies[-1].at + copies[-1].length > size):
        raise BadRecordError("a record's copies do not add up")
    return Record(number, size, lines, int(head[3], 16), base, copies, [], text)


def _copies(numbers: list[int]) -> list[Copy]:
    copies = []
    at = start = 0
    for take, skip, length in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=False):
        if take < 0 or length <= 0 or start + skip < 0:
            raise BadRecordError("a record's copies do not add up")
        copies.append(Copy(at + take, start + skip, length))
        at, start = at + take + length, start + skip + length
    return copies


def segments(record: Record) -> list[Segment]:
    """Return the stretches that make up a delta, in order: its own text, and copies of an earlier record."""
    text = memoryview(record.text)
    result: list[Segment] = []
    at = taken = 0
    for copy in record.copies:
        if copy.at > at:
            result.append((text, taken, copy.at - at))
            taken += copy.at - at
        result.append((None, copy.start, copy.length))
        at = copy.at + copy.length
    if at < record.size:
        result.append((text, taken, record.size - at))
    return result


def assemble(delta: list[Segment], base: bytes) -> bytes:
    """Join a delta's segments into the bytes that it stands for."""
    view = memoryview(base)
    return b"".join(
        [(view if text is None else text)[start : start + length] for text, start, length in delta]
    )


def expand(record: Record, base: bytes = b"") -> bytes:
    """Return the bytes that a record stands for, given those of its base. They are not yet checked."""
    if record.base is None:
        return _expand_run(record) if record.carry else record.text
    return assemble(segments(record), base)


def _expand_run(record: Record) -> bytes:
    lines = list(BytesIO(record.text))
    size, index = len(record.text), 0
    numbers = iter(record.carry)
    for step, at, head, tail in zip(numbers, numbers, numbers, numbers, strict=False):
        index += step
        if step < 1 or index >= len(lines):
            raise BadRecordError("a record's copies do not add up")
        middle = memoryview(lines[index - 1])[head:-tail]
        size += len(middle)
        if size > record.size:
            raise BadRecordError("a record's copies do not add up")
        stub = lines[index]
        lines[index] = b"".join((stub[:at], middle, stub[at:]))
    return b"".join(lines)


def checked(record: Record, data: bytes) -> bytes:
    """Return `data` if it has the record's length and checksum, and otherwise raise BadRecordError."""
    if len(data) != record.size or checksum(data, record.number, record.lines) != record.sum:
        raise BadRecordError("a record fails its checksum")
    return data


def sum_of(encoded: bytes) -> int:
    """Return the checksum that is written in a record that has just been encoded."""
    at = encoded.index(b'"sum":"') + len(b'"sum":"')
    return int(encoded[at : at + 16], 16)


def gives(record: Record, base: bytes, data: bytes) -> bool:
    """Return True only if `expand` would give exactly `data`. Comparing is cheaper than building it."""
    if record.base is None:
        return _run_gives(record, data)
    view, at = memoryview(base), 0
    for text, start, length in segments(record):
        piece = (view if text is None else text)[start : start + length]
        if len(piece) != length or not data.startswith(piece, at):
            return False
        at += length
    return at == len(data)


def _run_gives(record: Record, data: bytes) -> bool:
    """Return True only if a record without a base would expand to exactly `data`.

    What a line carries over is taken from `data` itself, which has been compared up to there.
    """
    text, view = record.text, memoryview(data)
    if not record.carry:
        return text == data
    starts = [0, *accumulate(map(len, BytesIO(text)))]
    index = taken = added = last_added = 0
    numbers = iter(record.carry)
    for step, at, head, tail in zip(numbers, numbers, numbers, numbers, strict=False):
        index += step
        if step < 1 or index + 1 >= len(starts) or at < 0 or head < 0 or tail < 1:
            return False
        cut = starts[index] + at
        first = starts[index - 1] + added - (last_added if step == 1 else 0) + head
        stop = starts[index] + added - tail
        if not (
            first <= stop
            and cut < starts[index + 1]
            and data.startswith(text[taken:cut], taken + added)
            and data.startswith(view[first:stop], cut + added)
        ):
            return False
        taken, last_added = cut, stop - first
        added += last_added
    return len(data) == len(text) + added and data.endswith(text[taken:])
