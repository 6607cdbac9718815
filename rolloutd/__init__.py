"""Read the full history of an agent's log, whether or not rolloutd has archived and shrunk it.

with rolloutd.open(path) as log:
    for line in log:
        ...
"""

from __future__ import annotations

TYPE_CHECKING = False  # importing `typing` would be most of this package's import time
if TYPE_CHECKING:
    from io import BufferedReader
    from os import PathLike
    from typing import Literal

__version__ = "0.3.0"
__all__ = ["line", "open"]


def __getattr__(name: str) -> object:
    """Import `rolloutd.errors` on first use, so that it costs nothing until then."""
    if name != "errors":
        raise AttributeError(f"module 'rolloutd' has no attribute {name!r}")
    from importlib import import_module

    return import_module("rolloutd.errors")


def open(path: str | PathLike[str], mode: Literal["rb"] = "rb") -> BufferedReader:
    """Open a log's history, as it stands now, as a read-only, seekable binary file.

    `path` names the log, which need not exist any more, or its archive. Raise FileNotFoundError if neither
    exists. Reading past damage raises `rolloutd.errors.DamagedError`.
    """
    from rolloutd.catalog.stream import open_history

    if mode != "rb":
        raise ValueError(f'rolloutd.open reads bytes only, so its mode is "rb", not {mode!r}')
    return open_history(path)


def line(path: str | PathLike[str], number: int) -> bytes:
    """Return one line of a log's history, with its newline.

    Lines count from 1, and -1 is the last. Raise IndexError if there is no such line.
    """
    from rolloutd.catalog.stream import read_line

    return read_line(path, number)
