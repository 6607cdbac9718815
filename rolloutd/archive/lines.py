"""Cuts a stream of bytes into lines. No I/O.

The pieces add up to the stream, and none is longer than the limit. Only a piece of an over-long line,
or the stream's last, lacks a newline.
"""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO

_SLACK = 16 << 10


def character_start(data: bytes, at: int, step: int) -> int:
    """Move `at` off a UTF-8 continuation byte, so that a cut there leaves valid text on both sides."""
    for _ in range(3):
        if not 0 < at < len(data) or data[at] & 0xC0 != 0x80:
            break
        at += step
    return at


def split_lines(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    held: list[bytes] = []
    held_size = 0
    for chunk in chunks:
        # BytesIO finds newlines with memchr, and hands a chunk without one back uncopied.
        for piece in BytesIO(chunk):
            if not held and piece[-1] == 10 and len(piece) <= limit:
                yield piece
                continue
            held.append(piece)
            held_size += len(piece)
            if piece[-1] != 10 and held_size <= limit:
                continue
            line = b"".join(held)
            held.clear()
            while len(line) > limit:
                cut = character_start(line, limit, -1) or limit
                part, line = line[:cut], line[cut:]
                yield part
            if line[-1] == 10:
                held_size = 0
                yield line
            else:
                held, held_size = [line], len(line)
    if held:
        yield b"".join(held)


def count_newlines(chunk: bytes) -> int:
    first = chunk.find(b"\n")  # enough for a long line
    rest = chunk[first:] if first >= 0 else b""
    return len(rest) - len(rest.replace(b"\n", b""))  # `count` takes five times as long, without memchr


def after_newlines(chunks: Iterable[bytes], count: int) -> int:
    """The offset just past that many newlines, or the total size if there are fewer."""
    if count == 0:
        return 0
    offset = 0
    for chunk in chunks:
        if (found := count_newlines(chunk)) >= count:
            at = 0
            for _ in range(count):
                at = chunk.index(b"\n", at) + 1
            return offset + at
        offset, count = offset + len(chunk), count - found
    return offset


def read_by_line(
    read: Callable[[int, int], bytes], start: int, stop: int, chunk: int, limit: int
) -> Iterator[bytes]:
    """Chunks for `split_lines`. After a long line, the next is read in one piece, which spares joining it."""
    line_start, last_length = start, 0
    while start < stop:
        size = chunk
        if start == line_start and chunk // 4 <= last_length <= limit:
            near_its_end = last_length - _SLACK
            if (found := read(start + near_its_end, 4 * _SLACK).find(b"\n")) >= 0:
                size = near_its_end + found + 1
        if not (data := read(start, min(size, stop - start))):
            return
        if (end := data.rfind(b"\n")) >= 0:
            before = data.rfind(b"\n", 0, end) if size == chunk else -1
            begins = start + before + 1 if before >= 0 else line_start
            line_start = start + end + 1
            last_length = line_start - begins
            if last_length >= chunk // 4:
                data = data[: end + 1]
        start += len(data)
        yield data
