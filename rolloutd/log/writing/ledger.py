"""Adds to a folder's list of deleted and renamed logs, and keeps it within bounds."""

import json
from contextlib import suppress
from pathlib import Path

from rolloutd import clock
from rolloutd.archive.names import Names
from rolloutd.log.reading.listing import RECORD_NAME, RECORD_SIZE, Deletion, recorded_lines
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically
from rolloutd.policy.actions import Action

KEPT_ENTRIES = 1000


def deletion_for(action: Action) -> Deletion:
    facts = action.facts
    return Deletion(
        facts.path, action.step, action.frees, facts.history_size, clock.now(), action.rule, action.reason
    )


def record(deletion: Deletion, names: Names) -> None:
    """Append a deletion to the record in the log's archive folder."""
    _append(names.archive_folder / RECORD_NAME, deletion.entry())


def record_rename(old: Names, new: Names) -> None:
    """Record that a log was renamed, so that its old name does not come to mean another session.

    Errors in writing are ignored, since a full disk must not stop the rename.
    """
    with suppress(OSError):
        _append(new.archive_folder / RECORD_NAME, {"renamed": old.source.name, "to": new.source.name})


def merge_records(earlier: Path, record: Path) -> None:
    """Add the entries of another folder's list of deletions to this one. Doing so twice changes nothing."""
    lines = [
        line.rstrip(b"\n") + b"\n" for each in (earlier, record) for line in each.read_bytes().splitlines()
    ]
    write_atomically(record, dict.fromkeys(lines))


def _append(path: Path, entry: dict[str, object]) -> None:
    """Append an entry to a list of deletions, and drop the oldest entries if it has grown too large.

    The caller must hold the folder's lock.
    """
    line = json.dumps(entry).encode() + b"\n"
    with disk.open_file(path, write=True) or disk.create(path) as file:
        size = file.size()
        torn = size and file.read(size - 1, 1) != b"\n"
        file.write(size, b"\n" + line if torn else line)
        file.sync()
        if size > RECORD_SIZE:
            write_atomically(path, recorded_lines(file)[-KEPT_ENTRIES:])
    if size == 0:
        disk.sync_folder(path.parent)
