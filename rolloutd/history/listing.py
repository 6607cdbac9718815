"""Sorts one folder's entries into logs and rolloutd's own files."""

import os
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from rolloutd.history.deletions import RECORD_NAME
from rolloutd.history.names import (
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
from rolloutd.jsonline import COUNTS
from rolloutd.system.macos import is_finders


@dataclass
class Listing:
    folder: Path
    archive_folder: Path
    other_folders: tuple[Path, ...] = ()  # that may still hold some of its archives
    to_move_from: list[Path] = field(default_factory=list)  # those of them that do
    logs: set[str] = field(default_factory=set)  # by source name, whatever a watch's pattern says
    entries: set[str] = field(default_factory=set)  # of `folder` itself
    archived: set[str] = field(default_factory=set)  # the logs that have an archive
    pins: set[str] = field(default_factory=set)
    parity: set[str] = field(default_factory=set)  # of archives; a part's is among `own`
    own: list[Path] = field(default_factory=list)  # parts, damaged copies, temporary files and records
    # A sync tool's copies of archives and parts, by the stem that their log gives those.
    conflict_copies: dict[str, list[Path]] = field(default_factory=dict)
    counts: list[Path] = field(default_factory=list)  # files and folders of token counts
    subfolders: set[str] = field(default_factory=set)
    links: list[str] = field(default_factory=list)
    unreadable: str = ""  # why
    mirror_to_be: Path | None = None  # once worked out, where `archive_folder` is yet to be made
    owner: Path | None = None  # the log whose side files these are

    @property
    def records(self) -> list[Path]:
        """The folder's record of deletions, if it has one. While its archives are moved, there may be two."""
        places = (*self.other_folders, self.archive_folder)
        return [path for each in places if (path := each / RECORD_NAME) in self.own]

    @cached_property
    def _own_by_name(self) -> list[tuple[str, Path]]:
        return sorted((each.name, each) for each in self.own)

    def own_starting_with(self, start: str) -> list[Path]:
        """Quick in a folder with thousands of them."""
        known = self._own_by_name
        rest = (known[at] for at in range(bisect_left(known, (start,)), len(known)))
        return [path for _, path in takewhile(lambda each: each[0].startswith(start), rest)]


def read_listing(
    folder: Path, archive_folder: Path | None = None, other_folders: tuple[Path, ...] = ()
) -> Listing:
    listing = Listing(folder, archive_folder or folder, other_folders)
    listing.entries = _add_entries(listing, folder)
    for each in {listing.archive_folder, *other_folders} - {folder}:
        names = _add_entries(listing, each)
        if each in other_folders and any(map(_is_stored_name, names)):
            listing.to_move_from.append(each)
    if folder in other_folders and any(map(_is_stored_name, listing.entries)):
        listing.to_move_from.append(folder)
    listing.logs |= listing.archived
    return listing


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
    for entry in entries:
        name = entry.name
        if name.startswith(COUNTS):
            listing.counts.append(folder / name)
        elif entry.is_dir(follow_symlinks=False):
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
