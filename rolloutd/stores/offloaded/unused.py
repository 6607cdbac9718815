"""Finds the offloaded images that no transcript refers to any more. It only reads."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rolloutd.errors import RefusedError
from rolloutd.fs import disk
from rolloutd.stores.offloaded.read import ATTACHMENTS, IMAGE_NAME

_DIGEST = re.compile(rb"(?<=[/\"])[0-9a-f]{64}(?=\.)")
_OVERLAP = 80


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
