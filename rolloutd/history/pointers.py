"""Finds the side files that a transcript points to by their paths.

An agent saves a long tool result in a file, and tells the model where. A fork copies that line, and so
goes on pointing into its parent's folder.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rolloutd.archive.lines import split_lines
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.jsonline import LONGEST_PARSED_LINE

_LONGEST_PATH = 4096


def paths_under(root: Path, chunks: Iterable[bytes]) -> set[Path]:
    """Return the paths under `root` that this text names."""
    start = os.fsencode(root) + b"/"
    pattern = re.compile(re.escape(start) + rb"[\w@./-]*[\w-]")
    lines = (line for line in split_lines(chunks, LONGEST_PARSED_LINE) if start in line)
    return {Path(os.fsdecode(each)) for line in lines for each in pattern.findall(line)}


class Pointers:
    """Remembers what growing transcripts point to, so that asking again reads only their new lines."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[disk.Stamp, set[Path]]] = {}

    def of(self, transcript: Path, root: Path) -> set[Path]:
        with suppress(OSError, RolloutdError):
            if file := disk.open_file(transcript):
                with file:
                    now, (then, found) = file.stamp(), self._known.get(transcript, (None, set()))
                    if now != then:
                        has_grown = then is not None and then.inode == now.inode and then.size < now.size
                        start = max(0, then.size - _LONGEST_PATH) if then and has_grown else 0
                        found = paths_under(root, file.chunks(start, now.size)) | (found if start else set())
                        self._known[transcript] = now, found
                    return found
        return set()
