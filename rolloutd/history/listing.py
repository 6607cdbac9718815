"""Sorts one folder's entries into logs and rolloutd's own files."""

import os
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from rolloutd.history.names import (
    ARCHIVE,
    ARCHIVE_CONFLICT,
    ASIDE,
    OWN_PREFIX,
    PARITY,
    PART,
    PIN,
    is_source_name,
    source_name,
)
from rolloutd.system.macos import is_finders


@dataclass
class Listing:
    folder: Path
    archive_folder: Path
    logs: set[str] = field(default_factory=set)  # by source name, whatever a watch's pattern says
    entries: set[str] = field(default_factory=set)  # of `folder` itself
    archived: set[str] = field(default_factory=set)  # the logs that have an archive
    pins: set[str] = field(default_factory=set)
    parity: set[str] = field(default_factory=set)  # of archives; a part's is among `own`
    own: list[Path] = field(default_factory=list)  # parts, damaged copies, temporary files and records
    # A sync tool's copies of archives and parts, by the stem that their log gives those.
    conflict_copies: dict[str, list[Path]] = field(default_factory=dict)
    subfolders: set[str] = field(default_factory=set)
    links: list[str] = field(default_factory=list)
    unreadable: str = ""  # why
    mirror_to_be: Path | None = None  # once worked out, where `archive_folder` is yet to be made
    owner: Path | None = None  # the log whose side files these are

    @cached_property
    def _own_by_name(self) -> list[tuple[str, Path]]:
        return sorted((each.name, each) for each in self.own)

    def own_starting_with(self, start: str) -> list[Path]:
        """Quick in a folder with thousands of them."""
        known = self._own_by_name
        rest = (known[at] for at in range(bisect_left(known, (start,)), len(known)))
        return [path for _, path in takewhile(lambda each: each[0].startswith(start), rest)]


def read_listing(folder: Path, archive_folder: Path | None = None) -> Listing:
    listing = Listing(folder, archive_folder or folder)
    listing.entries = _add_entries(listing, folder)
    if listing.archive_folder != folder:
        _add_entries(listing, listing.archive_folder)
    listing.logs |= listing.archived
    return listing


def _add_entries(listing: Listing, folder: Path) -> set[str]:
    try:
        entries = [each for each in os.scandir(folder) if not is_finders(each.name)]
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists():
            raise
        return set()
    for entry in entries:
        name = entry.name
        if entry.is_dir(follow_symlinks=False):
            listing.subfolders.add(name)
        elif is_source_name(name):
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
    return {entry.name for entry in entries}
