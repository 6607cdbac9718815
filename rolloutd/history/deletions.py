"""Reads the record of deletions and renames: a bounded file in the folder where they happened."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd.fs import disk
from rolloutd.jsonline import as_text, load_object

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


def _entries(records: Iterable[Path]) -> list[dict[str, Any]]:
    lines = []
    for file in filter(None, map(disk.open_file, records)):
        with file:
            lines += recorded_lines(file)
    return [load_object(line, exact=False) or {} for line in dict.fromkeys(lines)]


def read_renames(records: Sequence[Path]) -> dict[str, str]:
    """Each old name with the new one."""
    return {
        as_text(each["renamed"]): as_text(each.get("to")) for each in _entries(records) if "renamed" in each
    }


def read_deletions(folder: Path, records: Sequence[Path]) -> list[Deletion]:
    """Oldest first."""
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
        for entry in _entries(records)
        if all(isinstance(entry.get(key), kind) for key, kind in _REQUIRED.items())
    ]
