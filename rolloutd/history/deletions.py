"""Reads the record of deletions: a bounded file in the folder where they happened."""

from pathlib import Path
from typing import NamedTuple

from rolloutd.fs import disk
from rolloutd.profiles.jsonline import load_object

RECORD_NAME = ".rolloutd.deleted"
RECORD_SIZE = 1 << 20
_REQUIRED = {"session": str, "action": str, "size": int, "time": float | int, "rule": str}


class Deletion(NamedTuple):
    path: Path
    action: str
    size: int
    history_size: int | None
    time: float
    rule: str
    reason: str | None

    def entry(self) -> dict[str, object]:
        """As the record holds it: without the folder, which may move."""
        return {
            "session": self.path.name,
            "action": self.action,
            "size": self.size,
            "history_size": self.history_size,
            "time": self.time,
            "rule": self.rule,
            "reason": self.reason,
        }

    def to_json(self) -> dict[str, object]:
        return self.entry() | {"path": self.path}


def recorded_lines(file: disk.File) -> list[bytes]:
    return file.read(max(0, file.size() - 2 * RECORD_SIZE), 2 * RECORD_SIZE).splitlines(keepends=True)


def read_deletions(folder: Path) -> list[Deletion]:
    """Oldest first."""
    file = disk.open_file(folder / RECORD_NAME)
    if file is None:
        return []
    with file:
        entries = [load_object(line, exact=False) or {} for line in recorded_lines(file)]
    return [
        Deletion(
            folder / entry["session"],
            entry["action"],
            entry["size"],
            entry.get("history_size"),
            entry["time"],
            entry["rule"],
            entry.get("reason"),
        )
        for entry in entries
        if all(isinstance(entry.get(key), kind) for key, kind in _REQUIRED.items())
    ]
