"""Yields a log's text for a search: either all of it in every file, or each stretch only once."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.names import ARCHIVE, PARITY
from rolloutd.archive.reader import Piece
from rolloutd.log.reading.reader import History
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.zstd import reraise_if_out_of_memory, zstd

_MAGIC = b"\x28\xb5\x2f\xfd"
_STEP = 1024  # Input is decoded in small steps, since a call that meets damage loses all of its output.
# So many bytes of repeated text are kept on each side of new text. That is more than a private key takes.
_MARGIN = 8192
_BATCH = 1 << 20


class Content(NamedTuple):
    """One of a log's files, with a function that yields its text."""

    path: Path
    read: Callable[[], Iterator[bytes]]
    has_whole_lines: bool = True  # whether the lines are as the agent wrote them


def contents_of(
    history: History, files: list[Path], is_wanted: Callable[[Iterable[bytes]], bool]
) -> Iterator[Content]:
    """Yield the text of each of a log's files.

    The archive is decoded only if `is_wanted` accepts the raw, encoded text of one of its records.
    """
    view, likely = history.view, history.pieces(lambda encoded: is_wanted([encoded]))
    if view.archive and is_wanted(piece.data for piece in likely):
        yield Content(view.archive.file.path, lambda: (piece.data for piece in history.pieces()))
    for file in filter(None, (view.original, view.displaced, view.unused)):
        yield Content(file.path, partial(file.chunks, 0, file.size()))
    for path in stray_files(files, view):
        yield Content(path, partial(text_in, path), has_whole_lines=False)


def stray_files(files: Iterable[Path], view: View) -> list[Path]:
    """Return those of a log's files that are no part of its history, such as a kept damaged archive."""
    in_use = {each.path for each in (view.original, view.displaced, view.unused) if each}
    for names in view.names.everywhere():
        in_use |= {names.archive, *map(names.part, view.state.parts)}
    return [each for each in files if each not in in_use and each.suffix != PARITY and os.path.isfile(each)]


def is_compressed(file: File) -> bool:
    return ARCHIVE in file.path.name or file.read(0, len(_MAGIC)) == _MAGIC


def text_in(path: Path) -> Iterator[bytes]:
    """Yield a file's text, or nothing if it is missing.

    For a compressed file, yield whatever can still be decoded.
    """
    if file := disk.open_file(path):
        with file:
            yield from (
                _decodable(file) if file.size() and is_compressed(file) else file.chunks(0, file.size())
            )


def _decodable(file: File) -> Iterator[bytes]:
    with mmap.mmap(file.fd, 0, access=mmap.ACCESS_READ) as mapped:
        at = 0
        while (start := mapped.find(_MAGIC, at)) >= 0:
            frame = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
            at = start
            try:
                while not frame.eof and (not frame.needs_input or at < len(mapped)):
                    data = mapped[at : at + _STEP] if frame.needs_input else b""
                    at += len(data)
                    yield frame.decompress(data, disk.CHUNK)
            except zstd.ZstdError as error:
                reraise_if_out_of_memory(error)
            at = at - len(frame.unused_data) if frame.eof else start + 1


def novel_text(history: History) -> Iterator[bytes]:
    """Yield the history's text in batches, leaving out the middle of long stretches that repeat earlier text.

    A batch that does not end with a whole line overlaps the next one by `_MARGIN` bytes.
    """
    held, size = list[bytes](), 0
    for chunk in _chunks(history):
        held.append(chunk)
        if (size := size + len(chunk)) >= _BATCH:
            data = b"".join(held)
            end = data.rfind(b"\n") + 1
            yield data[: end or None]
            held = [data[end:] if end else data[-_MARGIN:]]
            size = len(held[0])
    yield b"".join(held)


def _chunks(history: History) -> Iterator[bytes]:
    for piece in history.pieces():
        yield from _new_parts(piece)
    for tail in history.tails:
        yield from tail.chunks()


def _new_parts(piece: Piece) -> Iterator[bytes]:
    at = 0
    for copy in piece.record.copies:
        if copy.length > 3 * _MARGIN:
            yield piece.data[at : copy.at + _MARGIN] + b"\n"
            at = copy.at + copy.length - _MARGIN
    yield piece.data[at:]
