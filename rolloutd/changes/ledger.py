"""The record of deletions: a bounded file in the folder where they happened."""

import json
from pathlib import Path
from typing import Any

from rolloutd import clock
from rolloutd.fs import disk
from rolloutd.planning.plan import Action
from rolloutd.profiles.jsonline import load_object

LEDGER_NAME = ".rolloutd.deleted"
KEPT_ENTRIES = 1000
_TRIM_AT = 1 << 20


def record(action: Action) -> None:
    """The caller holds the folder lock."""
    session = action.session
    path = session.path.with_name(LEDGER_NAME)
    entry = {
        "session": session.path.name,
        "action": action.step.value,
        "size": action.frees,
        "history_size": session.history_size,
        "time": clock.now(),
        "rule": action.rule,
        "reason": action.reason,
    }
    line = json.dumps(entry).encode() + b"\n"
    with disk.open_file(path, write=True) or disk.create(path) as file:
        size = file.size()
        torn = size and file.read(size - 1, 1) != b"\n"
        file.write(size, b"\n" + line if torn else line)
        file.sync()
        if size > _TRIM_AT:
            disk.write_atomically(path, _lines(file)[-KEPT_ENTRIES:])
    if size == 0:
        disk.sync_folder(path.parent)


def _lines(file: disk.File) -> list[bytes]:
    return file.read(max(0, file.size() - 2 * _TRIM_AT), 2 * _TRIM_AT).splitlines(keepends=True)


def read_ledger(folder: Path) -> list[dict[str, Any]]:
    """Oldest first, with each session's full path."""
    file = disk.open_file(folder / LEDGER_NAME)
    if file is None:
        return []
    with file:
        entries = [load_object(line, exact=False) or {} for line in _lines(file)]
    shape = {"session": str, "action": str, "size": int, "time": float | int, "rule": str}
    return [
        entry | {"path": str(folder / entry["session"])}
        for entry in entries
        if all(isinstance(entry.get(key), kind) for key, kind in shape.items())
    ]
