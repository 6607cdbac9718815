"""Tells whether a file still continues its archive. Only content counts, since inode numbers get reused.

`continuation` is the quick test made on every read. `compare` is the full one, made before any byte is freed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import xxhash

from rolloutd.archive.reader import Archive
from rolloutd.archive.record import Record
from rolloutd.archive.state import Cursor, State, Swap
from rolloutd.jsonline import BOM, LEAN_MARK
from rolloutd.platform.disk import CHUNK, File

EDGE = 4096
CONVINCING = 1024  # fewer bytes than this may be the same in two logs by chance
LEAN_PART = -1


class MismatchError(Exception):
    """The file's bytes are not those that the archive has recorded for it."""


class Edges(NamedTuple):
    """The first and last 4 KiB of a range that begins at the start of a file, by which it is recognised."""

    head: bytes = b""
    tail: bytes = b""

    @classmethod
    def read(cls, file: File, offset: int) -> Self:
        size = min(offset, EDGE)
        return cls(file.read(0, size), file.read(offset - size, size))

    def then(self, data: bytes) -> "Edges":
        """Return the range's first and last 4 KiB as they are once `data` is appended to it."""
        return Edges(self.head + data[: EDGE - len(self.head)], (self.tail + data[-EDGE:])[-EDGE:])

    @property
    def digest(self) -> int:
        return xxhash.xxh3_64_intdigest(self.head + self.tail) if self.head else 0


def continuation(file: File | None, cursor: Cursor) -> Edges | None:
    """Check quickly that a file still starts with the bytes that `cursor` records as archived.

    Return the first and last 4 KiB of those bytes if they match the cursor's hash, and otherwise None.
    """
    if file is None or file.size() < cursor.offset:
        return None
    edges = Edges.read(file, cursor.offset)
    return edges if edges.digest == cursor.edges else None


def digest_of(chunks: Iterable[bytes]) -> int:
    hasher = xxhash.xxh3_64()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.intdigest()


def known_by_hash(file: File, size: int) -> Cursor:
    """Return an archiving bookmark (cursor) that knows a file's first `size` bytes by their hash alone.

    This is for a file whose lines the archive has, but not byte for byte.
    """
    return Cursor(size, Edges.read(file, size).digest, size, digest_of(file.chunks(0, size)))


def has_mark(file: File) -> bool:
    """Return whether a line in the file's first 64 KiB starts with the mark of a log that rolloutd shrank."""
    head = file.read(0, 64 << 10).removeprefix(BOM)
    return head.startswith(LEAN_MARK) or b"\n" + LEAN_MARK in head


def tag_for(lean: Cursor) -> bytes:
    """Return the extended attribute's value that identifies a file as this shortened (lean) log.

    This tag stands in for the mark in a lean file's lines, which a generic log's have no room for.
    """
    return b"%d %d %d" % (lean.covers or 0, lean.lean_size, lean.edges)


def is_tagged_for(file: File, cursor: Cursor) -> bool:
    """Return whether the file's extended attribute names the same shortened (lean) text as `cursor`."""
    return file.tag().startswith(b"%d %d " % (cursor.covers or 0, cursor.lean_size))


def _tagged_part(file: File) -> Cursor | None:
    """Return the size and hash, as a cursor, of the shortened text that the file's tag describes.

    The tag is an extended attribute. It outlives an overwrite, so it counts only while the bytes that it
    describes are there. Return None if there is no valid tag.
    """
    tag = re.fullmatch(rb"(\d{1,18}) (\d{1,18}) (\d{1,20})", file.tag())
    lean = tag and Cursor(int(tag[2]), int(tag[3]), lean_size=int(tag[2]), covers=int(tag[1]))
    return lean if lean and continuation(file, lean) else None


def says_it_is_lean(file: File) -> bool:
    """Return whether a mark in its lines or a valid extended attribute says that rolloutd shrank the file."""
    return has_mark(file) or _tagged_part(file) is not None


def tag_for_patched(old: File, patched: File) -> bytes:
    """Return the extended attribute that identifies the redacted copy of a shortened (lean) log.

    The old one would not fit the patched bytes. Return empty bytes if the old file is not tagged as lean.
    """
    lean = _tagged_part(old)
    return tag_for(replace(lean, edges=Edges.read(patched, lean.offset).digest)) if lean else b""


def compare(
    archive: Archive, file: File, cursor: Cursor, since: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Compare the file's archived bytes, as `cursor` gives them, with the archive.

    Raise MismatchError if any differs. Yield pairs of a record number and its bytes: first the shortened text
    that a rotation wrote, numbered LEAN_PART, and then each record that the file holds, along with all
    records from `since` on. What is yielded can be trusted only if the iterator runs to its end.
    """
    hasher = xxhash.xxh3_64()
    for chunk in file.chunks(0, cursor.lean_size):
        hasher.update(chunk)
        yield LEAN_PART, chunk
    if cursor.lean_size and hasher.intdigest() != cursor.lean_sum:
        raise MismatchError
    offset = cursor.lean_size + cursor.punched
    if any(first < archive.state.first.records for first, _ in cursor.spans):
        raise MismatchError  # The log was away while its lines were trimmed.
    starts = [first for first, _ in cursor.spans] + ([] if since is None else [since])
    first_needed = archive.locate("records", min(starts, default=archive.state.end.records))
    held: bytes | None = None

    def read_held(record: Record) -> bytes:
        nonlocal held
        is_held = any(first <= record.number < stop for first, stop in cursor.spans)
        held = file.read(offset, record.size) if is_held else None
        return held or b""

    for piece in archive.pieces(first_needed, expected=read_held):
        number, data = piece.start.records, piece.data
        if held is not None:
            if data != held:
                raise MismatchError
            offset += len(data)
        elif since is None or number < since:
            continue
        yield number, data
    if offset != cursor.offset:
        raise MismatchError


def matches(archive: Archive, file: File, cursor: Cursor, heartbeat: Callable[[int], None]) -> bool:
    """Return whether the archive reproduces every byte of the file that `cursor` records as archived."""
    try:
        for _, data in compare(archive, file, cursor):
            heartbeat(len(data))
    except MismatchError:
        return False
    return True


def as_full_file(archive: Archive, file: File) -> Cursor | None:
    """Return how far a file is archived if it starts with the log's whole current version, or else None.

    Such a file was put back by hand. Only the first and last 4 KiB are compared, and a version of under
    `CONVINCING` bytes never matches.
    """
    start, end = archive.state.start, archive.state.end
    size = end.size - start.size
    if not CONVINCING <= size <= file.size():
        return None
    edges = Edges.read(file, size)
    for expected, offset in ((edges.head, start.size), (edges.tail, end.size - len(edges.tail))):
        held = b""
        for chunk in archive.chunks(offset):
            if len(held := held + chunk[:EDGE]) >= EDGE:
                break
        if held[:EDGE] != expected:
            return None
    return Cursor(size, edges.digest, spans=((start.records, end.records),))


def is_edited_lean(file: File, state: State) -> bool:
    """Return whether a log that no longer continues its archive is rolloutd's shortened file, edited.

    The mark in its lines shows this, since an agent never starts a file with it.
    """
    return state.source.covers is not None and not state.mid_line and has_mark(file)


def past_its_holes(file: File, swap: Swap) -> Cursor:
    """Return where to resume archiving the old file that a rotation swapped out, past its freed blocks.

    Blocks that were archived may have been freed by punching a hole, and are zeros now, not lines. The hole
    may reach further than the archive says, if the archive has been replaced by an older copy. With no hole,
    the result is the start of the file.
    """
    offset = file.read(0, CHUNK).find(bytes(EDGE)) if swap.diverted or swap.cursor.punched else -1
    if offset < 0:
        return Cursor()
    for chunk in file.chunks(offset, file.size()):
        offset += (zeros := len(chunk) - len(chunk.lstrip(b"\0")))
        if zeros < len(chunk):
            break
    offset = min(max(offset, swap.cursor.punched), file.size())
    return Cursor(offset, Edges.read(file, offset).digest, punched=offset)


def edges_of(archive: Archive) -> Edges:
    """Return the first and last 4 KiB of the log's current version, as the archive has it."""
    start, end, edges = archive.state.start.size, archive.state.end.size, Edges()
    for chunk in archive.chunks(start):
        if len((edges := edges.then(chunk)).head) == EDGE:
            break
    return Edges(edges.head, b"".join(archive.chunks(max(start, end - EDGE))))
