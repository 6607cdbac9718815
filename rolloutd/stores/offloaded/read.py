"""Reads a transcript with its offloaded images put back, and finds the images that are no longer used.

The images are named by their hash, and shared by all the transcripts in a folder. Nothing here changes a
file.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rolloutd.archive.diff import split_lines
from rolloutd.errors import RefusedError
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.reading.full_file import FullFile
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.platform import disk

ATTACHMENTS = "rolloutd-attachments"
IMAGE_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{3,4}")
_DIGEST = re.compile(rb"(?<=[/\"])[0-9a-f]{64}(?=\.)")
_OVERLAP = 80


def attachments_size(folder: Path) -> int:
    with suppress(OSError):
        return sum(disk.allocated(disk.lstat(each)) for each in (folder / ATTACHMENTS).iterdir())
    return 0


def attachments_of(transcript: Path) -> Path:
    """Return the folder of the images that were moved out of a transcript. Raise if it is a symlink."""
    folder = transcript.parent / ATTACHMENTS
    if folder.is_symlink():
        raise RefusedError(f"{folder}: it is a symbolic link. Make it a real folder.")
    return folder


def stem_of_image(image: bytes) -> str:
    """Return the name under which an image is stored, without its extension: the SHA-256 of its bytes."""
    import hashlib  # slow to import, and every command imports this module

    return hashlib.sha256(image).hexdigest()


def fetch_image(folder: Path, name: str) -> bytes:
    """Return a stored image, read from the disk and not the cache.

    Raise if it is missing, or does not match the hash in its name.
    """
    if not IMAGE_NAME.fullmatch(name):
        raise ValueError("an image reference names something other than an attachment")
    path = folder / name
    file = disk.open_file(path)
    if file is None:
        raise RefusedError(f"{path}: this attachment is missing, so nothing was changed. Put it back first.")
    with file:
        file.sync()
        file.forget()
        image = file.read(0, LONGEST_PARSED_LINE)
    if stem_of_image(image) != path.stem:
        raise RefusedError(
            f"{path}: this attachment was altered, so nothing was changed. Put the original back."
        )
    return image


def rewritten(transcript: Path, chunks: Iterable[bytes], change: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Yield each line of a transcript as `change` rewrites it.

    A line that is too long to parse stays as it is.
    """
    number, at_start = 1, True
    for piece in split_lines(chunks, LONGEST_PARSED_LINE):
        try:
            yield change(piece) if at_start else piece
        except ValueError as error:
            raise RefusedError(
                f"{transcript}: line {number}: {error}, so nothing was changed. Mend that line."
            ) from None
        at_start = piece[-1] == 10
        number += at_start


class OffloadedLog(Log):
    """A PI-Desktop transcript whose images may have been moved to files beside it."""

    store = "offloaded"

    def method_in_use(self) -> str | None:
        with self.history() as history:
            return "offload" if self.is_shrunk(history) else None

    def is_shrunk(self, history: History) -> bool:
        from rolloutd.agents import pi_desktop  # slow to import, and seldom needed
        from rolloutd.stores.offloaded.images import has_references

        return history.profile() is pi_desktop.AGENT and any(map(has_references, history.lines()))

    def full_file(self, history: History) -> FullFile:
        from rolloutd.stores.offloaded.images import put_back

        if not self.is_shrunk(history):
            return super().full_file(history)
        with_images = partial(put_back, fetch=partial(fetch_image, attachments_of(self.source)))

        def chunks() -> Iterator[bytes]:
            return rewritten(self.source, history.chunks(), with_images)

        return FullFile(sum(map(len, chunks())), chunks, False, [])


def unused_images(folder: Path) -> list[Path]:
    """Return the attachments that no file in the folder or under it names. Raise if one cannot be read.

    Every file counts, whatever its name, since the app also keeps revisions and temporary copies.
    """
    attachments = folder / ATTACHMENTS
    if attachments.is_symlink() or not attachments.is_dir():
        return []
    named = {digest.decode() for path in _files_under(folder) for digest in _digests_in(path)}
    images = (each for each in attachments.iterdir() if IMAGE_NAME.fullmatch(each.name))
    return sorted(each for each in images if each.stem not in named)


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False) and entry.name != ATTACHMENTS:
            yield from _files_under(Path(entry.path))
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry.path)


def _digests_in(path: Path) -> Iterator[bytes]:
    if (file := disk.open_file(path.resolve())) is None:
        raise RefusedError(f"{path}: it cannot be read, and may refer to any image. So none was deleted.")
    with file:
        for start in range(0, file.size(), disk.CHUNK):
            yield from _DIGEST.findall(file.read(start, disk.CHUNK + _OVERLAP))
