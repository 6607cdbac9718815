"""Remembers which logs a secret was taken out of, storing only a hash of each log's name.

An import learns a redacted secret by comparing another machine's lines with ours. Where ours can no longer be
read, only this record can warn it.
"""

import os
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from rolloutd.platform.folders import state_folder


def _mark_of(source: Path) -> Path:
    return state_folder() / "redacted" / xxh3_64_hexdigest(os.fsencode(source.name))


def note_as_redacted(source: Path) -> None:
    with suppress(OSError):  # a full disk must not keep a secret in
        _mark_of(source).parent.mkdir(0o700, parents=True, exist_ok=True)
        _mark_of(source).touch()


def was_redacted(source: Path) -> bool:
    return _mark_of(source).exists()
