"""The record of what was removed and redacted, which `import` and `sync` go by.

It is a file of JSON lines at the top of the vault. It is never cut, and two records merge by taking each
other's lines. It holds no text of a session, and no secret or hash of one. docs/format.md lists the entries.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from rolloutd.jsonline import as_text, glance
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.lock import exclusive
from rolloutd.stores.vault.mirrors import vault_folder, why_vault_is_missing

RECORD = "rolloutd-record.jsonl"


class Removal(NamedTuple):
    """An entry saying that `rm` has deleted a file.

    With `is_whole`, it was the session's own log, and its subagent logs and tool results went with it.
    """

    agent: str
    session: str
    file: str
    is_whole: bool
    marks: str  # These tell how much of it there was, by a few digits for each line.
    time: float


class Return(NamedTuple):
    """A removed session was taken back on purpose, which cancels its earlier removals."""

    agent: str
    session: str
    time: float


class Overwrite(NamedTuple):
    """An entry saying that `redact` has overwritten a secret in a file.

    The other fields say where, and are those of a `Spot`.
    """

    agent: str
    session: str
    file: str
    in_line: bool
    size: int
    shape: str
    at: int
    length: int


class Revision(NamedTuple):
    """An agent has rewritten a file, so a copy of the earlier version is outdated."""

    agent: str
    session: str
    file: str
    marks: str  # These are the earlier version's.
    time: float  # That was published then. A copy that was written later is an edit, whatever its marks.


class Origin(NamedTuple):
    """The session that its agent knows by this id began on this machine."""

    agent: str
    id: str
    machine: str


Entry = Removal | Return | Overwrite | Revision | Origin
_Kind = TypeVar("_Kind", Removal, Return, Overwrite, Revision, Origin)
_KINDS: dict[str, type[Entry]] = {
    each.__name__.lower(): each for each in (Removal, Return, Overwrite, Revision, Origin)
}


def line_of(entry: Entry) -> bytes:
    return json.dumps({"kind": type(entry).__name__.lower(), **entry._asdict()}).encode() + b"\n"


def _files() -> list[Path]:
    """Return the two files that record removals and redactions.

    The second takes entries while the backup folder's disk is not mounted.
    """
    return [Path(vault_folder(), RECORD), state_folder() / RECORD]


class Record:
    """This machine's record of removals and redactions as it was read, with the entries added since."""

    def __init__(self) -> None:
        self.lines: dict[bytes, None] = {}  # Entries of a later release are carried along unread.
        self._entries = defaultdict[type, list[Entry]](list)
        self._unsaved: list[bytes] = []
        for path in _files():
            with suppress(FileNotFoundError, NotADirectoryError):
                self.merge(path.read_bytes())
        self._unsaved = []

    def merge(self, text: bytes) -> None:
        """Add the entries of another record. A line that is torn or malformed is skipped."""
        for line in (each + b"\n" for each in text.splitlines()):
            if line not in self.lines and (name := as_text((fields := glance(line)).get("kind"))):
                self.lines[line] = None
                self._unsaved.append(line)
                if kind := _KINDS.get(name):
                    values = [fields.get(key) for key in kind._fields]
                    if list(map(type, values)) == list(kind.__annotations__.values()):
                        self._entries[kind].append(kind._make(values))

    def add(self, entries: Iterable[Entry]) -> None:
        self.merge(b"".join(map(line_of, entries)))

    def of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self._entries[kind] if isinstance(each, kind)]

    def removals(self) -> dict[tuple[str, str], list[Removal]]:
        """Return the recorded removals by agent and session, less those of sessions since taken back."""
        returned = {each[:2]: each.time for each in sorted(self.of_kind(Return))}
        found = defaultdict[tuple[str, str], list[Removal]](list)
        for each in self.of_kind(Removal):
            if each.time > returned.get(each[:2], float("-inf")):
                found[each[:2]].append(each)
        return dict(found)

    def save(self) -> None:
        """Append the entries that were added to the file, durably."""
        if not self._unsaved:
            return
        disk.make_folders(state_folder())
        disk.make_folders((path := _files()[bool(why_vault_is_missing())]).parent)
        with (
            exclusive(state_folder() / "record.lock", wait=True),
            disk.open_file(path, write=True) or disk.create(path) as file,
        ):
            is_torn = (size := file.size()) and file.read(size - 1, 1) != b"\n"
            file.write(size, b"".join([b"\n" if is_torn else b"", *self._unsaved]))
            file.sync()
        disk.sync_folder(path.parent)
        self._unsaved = []
