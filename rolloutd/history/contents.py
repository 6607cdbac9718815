"""All the text in each of a log's files, for a search that must miss nothing."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.history.names import ARCHIVE, PARITY
from rolloutd.history.reader import History
from rolloutd.history.view import View
from rolloutd.zstd import reraise_if_out_of_memory, zstd

_MAGIC = b"\x28\xb5\x2f\xfd"
_STEP = 1024  # the call that meets damage takes its output down with it


class Content(NamedTuple):
    path: Path
    read: Callable[[], Iterator[bytes]]
    has_whole_lines: bool = True  # as the agent wrote them


def contents_of(
    log: Log, history: History, listing: Listing | None, is_wanted: Callable[[Iterable[bytes]], bool]
) -> Iterator[Content]:
    """Its archive is left out unless it `is_wanted`, which can be asked of a plain record undecoded."""
    view, likely = history.view, history.pieces(lambda encoded: is_wanted([encoded]))
    if view.archive and is_wanted(piece.data for piece in likely):
        yield Content(view.archive.file.path, lambda: (piece.data for piece in history.pieces()))
    for file in filter(None, (view.original, view.displaced, view.unused)):
        yield Content(file.path, partial(file.chunks, 0, file.size()))
    for path in stray_files(log, view, listing):
        yield Content(path, partial(text_in, path), has_whole_lines=False)


def stray_files(log: Log, view: View, listing: Listing | None = None) -> list[Path]:
    """Those that are no part of its history, such as the copies that a repair or a crash has left."""
    in_use = {each.path for each in (view.original, view.displaced, view.unused) if each}
    paths = [log.source]
    for stored in log.stored_as(view):
        in_use |= {stored.names.archive, *map(stored.names.part, view.state.parts)}
        paths += [
            *(each for each in stored.main_files() if each != stored.source),
            *stored.leftovers(listing),
        ]
    return [each for each in paths if each not in in_use and each.suffix != PARITY and os.path.lexists(each)]


def is_compressed(file: File) -> bool:
    return ARCHIVE in file.path.name or file.read(0, len(_MAGIC)) == _MAGIC


def text_in(path: Path) -> Iterator[bytes]:
    """Of a compressed file, whatever can still be decoded."""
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
