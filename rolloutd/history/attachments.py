"""The folder of images that `offload` has taken out of the transcripts beside it."""

from contextlib import suppress
from pathlib import Path

from rolloutd.fs import disk

ATTACHMENTS = "rolloutd-attachments"


def attachments_size(folder: Path) -> int:
    with suppress(OSError):
        return sum(disk.allocated(disk.lstat(each)) for each in (folder / ATTACHMENTS).iterdir())
    return 0
