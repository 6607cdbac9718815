"""Sorts a folder's entries into logs and rolloutd's own files, and reads its record of deletions."""

import os
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rolloutd.archive.names import (
    ARCHIVE,
    ARCHIVE_CONFLICT,
    ASIDE,
    OWN_PREFIX,
    PARITY,
    PART,
    PARTIAL,
    PIN,
    is_source_name,
    source_name,
)
from rolloutd.jsonline import COUNTS, as_text, load_object
from rolloutd.platform import disk
from rolloutd.platform.lock import LOCK_NAME
from rolloutd.platform.macos import is_finders

RECORD_NAME = ".rolloutd.deleted"
RECORD_SIZE = 1 << 20
_REQUIRED = {"session": str, "action": str, "size": int, "time": float | int, "rule": str}


class Deletion(NamedTuple):
    """One entry in a folder's record of deletions: what was deleted, when and why."""

    path: Path
    action: str
    size: int
    history_size: int | None
    time: float
    rule: str
    reason: str | None

    def entry(self) -> dict[str, object]:
        """Return the entry as it is stored in the record. It leaves out the folder, which may move."""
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
    """Return the lines of a record of deletions, reading at most its last 2 MiB."""
    return file.read(max(0, file.size() - 2 * RECORD_SIZE), 2 * RECORD_SIZE).splitlines(keepends=True)


def _entries(records: Iterable[Path]) -> list[dict[str, Any]]:
    lines = []
    for file in filter(None, map(disk.open_file, records)):
        with file:
            lines += recorded_lines(file)
    return [load_object(line, exact=False) or {} for line in dict.fromkeys(lines)]


def read_renames(records: Sequence[Path]) -> dict[str, str]:
    """Return the renames in these record files, as a map from each old name to the new one."""
    return {
        as_text(each["renamed"]): as_text(each.get("to")) for each in _entries(records) if "renamed" in each
    }


def read_deletions(folder: Path, records: Sequence[Path]) -> list[Deletion]:
    """Return the deletions in a folder's record files, oldest first. Malformed entries are skipped."""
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


@dataclass
class Listing:
    """The entries of a folder and of its archive folders, sorted into logs and rolloutd's own files."""

    folder: Path
    archive_folder: Path
    other_folders: tuple[Path, ...] = ()  # These may still hold some of its archives.
    to_move_from: list[Path] = field(default_factory=list)  # These are the other folders that do hold some.
    logs: set[str] = field(default_factory=set)  # by source name, whatever a watch's pattern says
    entries: set[str] = field(default_factory=set)  # of `folder` itself
    archived: set[str] = field(default_factory=set)  # the logs that have an archive
    packed: Mapping[str, object] = field(default_factory=dict)  # The vault's packs have these logs.
    pins: set[str] = field(default_factory=set)
    parity: set[str] = field(default_factory=set)  # of archives; a part's is among `own`
    own: list[Path] = field(default_factory=list)  # parts, damaged copies, temporary files and records
    # A sync tool's copies of archives and parts, by the stem that their log gives those.
    conflict_copies: dict[str, list[Path]] = field(default_factory=dict)
    counts: list[Path] = field(default_factory=list)  # files and folders of token counts
    subfolders: set[str] = field(default_factory=set)
    links: list[str] = field(default_factory=list)
    unreadable: str = ""  # why the folder could not be listed
    # A cache of the folder's future place in the vault, where that mirror is yet to be made.
    mirror_to_be: Path | None = None
    is_agents: bool = False  # The agent resumes from this folder, and may give a file in it any name.

    @property
    def records(self) -> list[Path]:
        """Return the paths of the folder's record of deletions.

        There is usually one or none. While the folder's archives are being moved, there may be two.
        """
        places = (*self.other_folders, self.archive_folder)
        return [path for each in places if (path := each / RECORD_NAME) in self.own]

    def read_own_files_again(self) -> None:
        """Update the listing with the files that rolloutd or a sync tool has added since it was made."""
        now = read_listing(self.folder, self.archive_folder, self.other_folders, is_agents=self.is_agents)
        self.own, self.conflict_copies = now.own, now.conflict_copies
        self.__dict__.pop("_own_by_name", None)

    def expect(self, path: Path) -> None:
        """Add a temporary file that rolloutd is about to make, so that it is found without a new listing."""
        insort(self._own_by_name, (path.name, path))
        self.own.append(path)

    @cached_property
    def _own_by_name(self) -> list[tuple[str, Path]]:
        return sorted((each.name, each) for each in self.own)

    def own_starting_with(self, start: str) -> list[Path]:
        """Return rolloutd's own files whose names start with `start`.

        This is quick even with thousands of files.
        """
        known = self._own_by_name
        rest = (known[at] for at in range(bisect_left(known, (start,)), len(known)))
        return [path for _, path in takewhile(lambda each: each[0].startswith(start), rest)]


def read_listing(
    folder: Path,
    archive_folder: Path | None = None,
    other_folders: tuple[Path, ...] = (),
    *,
    is_agents: bool = False,
) -> Listing:
    """List a folder of logs, together with the folders that hold its archives."""
    listing = Listing(folder, archive_folder or folder, other_folders, is_agents=is_agents)
    for each in [*{listing.archive_folder, *other_folders} - {folder}, folder]:
        names = listing.entries = _add_entries(listing, each)
        if each in other_folders and any(map(_is_stored_name, names)):
            listing.to_move_from.append(each)
    listing.logs |= listing.archived
    return listing


def _only_looks_like_ours(name: str, listing: Listing, names: set[str]) -> bool:
    """Return whether a file in an agent's folder is the agent's, although its name ends like one of ours."""
    if name.startswith(OWN_PREFIX) or name.endswith(PARTIAL):
        return False
    if (stem := name.removesuffix(ASIDE)) != name:
        return not (stem.endswith((".jsonl", ".json")) or stem in listing.archived)
    # Before such an agent had a profile, its logs could be given archives beside them.
    return LOCK_NAME not in names and not name.endswith(f".jsonl{ARCHIVE}")


def _is_stored_name(name: str) -> bool:
    """Return whether a file with this name belongs in the folder of archives, wherever the logs are."""
    if name.startswith(OWN_PREFIX):
        return name == RECORD_NAME or name.endswith(PARITY)
    return not (
        is_source_name(name) or is_finders(name) or name.startswith(COUNTS) or name.endswith((ASIDE, PARTIAL))
    )


def stored_files_in(folder: Path) -> list[Path]:
    """Return a folder's archives, with all that belongs beside them."""
    return [folder / name for name in sorted(os.listdir(folder)) if _is_stored_name(name)]


def _add_entries(listing: Listing, folder: Path) -> set[str]:
    try:
        entries = [each for each in os.scandir(folder) if not is_finders(each.name)]
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists():
            raise
        return set()
    names, is_agents = {each.name for each in entries}, listing.is_agents and folder == listing.folder
    for entry in entries:
        name = entry.name
        if name.startswith(COUNTS):
            listing.counts.append(folder / name)
        elif entry.is_dir(follow_symlinks=False):
            listing.subfolders.add(name)
        elif is_source_name(name) or (is_agents and _only_looks_like_ours(name, listing, names)):
            listing.logs.add(name)
            if entry.is_symlink():
                listing.links.append(name)
        elif name.startswith(OWN_PREFIX) and name.endswith(PARITY) and name.count(".") == 2:
            listing.parity.add(name)
        elif name.startswith(OWN_PREFIX):
            listing.own.append(folder / name)
        elif name.endswith(ARCHIVE) and not PART.search(name):
            listing.archived.add(source_name(folder, name.removesuffix(ARCHIVE)))
        elif name.endswith(ASIDE):
            listing.logs.add(source_name(folder, name.removesuffix(ASIDE)))
        elif name.endswith(PIN):
            listing.pins.add(name)
        elif mark := ARCHIVE_CONFLICT.search(name):
            listing.conflict_copies.setdefault(PART.sub("", name[: mark.start()]), []).append(folder / name)
        else:
            listing.own.append(folder / name)
    return names
