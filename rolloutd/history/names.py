"""The names of a session's files, and the sessions that a folder's names add up to."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import xxhash

from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Part
from rolloutd.archive.state_record import PART_TAG
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk

ARCHIVE, PIN, ASIDE = ".delta.zst", ".pin", ".deleting"
SWAP, OFFLOAD, PARTIAL = ".swap", ".offload", ".rolloutd-partial"
OWN_PREFIX = ".rolloutd"
MOUNT_MARKER = ".rolloutd-mount"  # at the top of our own mount, which shows sessions but has none
DEEPEST = 64
_NAME_MAX = 255
_SHORTENED = re.compile(r"~[0-9a-f]{16}$")
_PART = re.compile(rf"\.part-{PART_TAG}$")
_PART_ROOM = 52
_DAMAGED = re.compile(r"\.delta\.zst\.damaged|\.damaged-\d+$")


class Names(NamedTuple):
    source: Path
    archive: Path
    pin: Path
    aside: Path  # where the source waits while it is being deleted

    @property
    def folder(self) -> Path:
        return self.source.parent

    @property
    def scratch(self) -> Path:
        return disk.scratch_beside(self.source)

    def part(self, part: Part) -> Path:
        """It ends like an archive, so that whatever backs those up takes it along."""
        return self.folder / f"{stem_for(self.source.name, _PART_ROOM)}.part-{part.tag}{ARCHIVE}"

    @property
    def is_shortened(self) -> bool:
        return self.archive.name != self.source.name + ARCHIVE


def stem_for(name: str, room: int = len(ARCHIVE)) -> str:
    """The name itself, unless it is too long to take a suffix."""
    raw = os.fsencode(name)
    if len(raw) + room <= _NAME_MAX:
        return name
    return f"{raw[:200].decode(errors='ignore')}~{xxhash.xxh3_64_hexdigest(raw)}"


def names_for(source: Path) -> Names:
    stem = stem_for(source.name)
    return Names(source, *(source.with_name(stem + suffix) for suffix in (ARCHIVE, PIN, ASIDE)))


def is_pinned(names: Names, former: Names | None = None) -> bool:
    """A renamed source's pin still has its `former` name, until the next change moves it."""
    return any(os.path.lexists(each.pin) for each in (names, former) if each)


def session_id(source: Path) -> str:
    return source.name.removesuffix(".jsonl").removeprefix("model-io-") or source.name


def source_name(folder: Path, stem: str) -> str:
    """The source that the files with this stem belong to. A shortened name is looked up in the archive."""
    if len(stem) > 64 and _SHORTENED.search(stem):
        try:
            if file := disk.open_file(folder / (stem + ARCHIVE)):
                with file:
                    return os.fsdecode(Archive(file).state.long_name) or stem
        except (OSError, RolloutdError):
            pass
    return stem


def source_of(path: Path) -> Path:
    """The source that a path means: itself, the source of an archive, or the target of a link."""
    path = Path(os.path.abspath(path))
    if path.is_symlink() and not os.path.lexists(names_for(path).archive):
        path = Path(os.path.realpath(path))
    stem = _PART.sub("", path.name.removesuffix(ARCHIVE))
    return path.with_name(source_name(path.parent, stem)) if stem and stem != path.name else path


def is_source_name(name: str) -> bool:
    return not (
        name.startswith(OWN_PREFIX)
        or name.endswith((ARCHIVE, PIN, ASIDE, PARTIAL))
        or _DAMAGED.search(name)
        or _PART.search(name)
    )


@dataclass
class Listing:
    """One folder's entries."""

    folder: Path
    sessions: set[str] = field(default_factory=set)  # by source name, whatever a watch's pattern says
    archived: set[str] = field(default_factory=set)  # those of them that have an archive
    parts: set[str] = field(default_factory=set)
    pins: set[str] = field(default_factory=set)
    own: list[str] = field(default_factory=list)  # rolloutd's temporary and bookkeeping files
    subfolders: list[str] = field(default_factory=list)
    unreadable: str = ""  # why


def list_folder(folder: Path) -> Listing:
    listing = Listing(folder)
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists():
            raise
        return listing
    for entry in entries:
        name = entry.name
        if entry.is_dir(follow_symlinks=False):
            listing.subfolders.append(name)
        elif name.startswith(OWN_PREFIX) or name.endswith(PARTIAL):
            listing.own.append(name)
        elif name.endswith(ARCHIVE) and _PART.search(name.removesuffix(ARCHIVE)):
            listing.parts.add(name)
        elif name.endswith(ARCHIVE):
            listing.archived.add(source_name(folder, name.removesuffix(ARCHIVE)))
        elif name.endswith(ASIDE):
            listing.sessions.add(source_name(folder, name.removesuffix(ASIDE)))
        elif name.endswith(PIN):
            listing.pins.add(name)
        elif is_source_name(name):
            listing.sessions.add(name)
    listing.sessions |= listing.archived
    return listing


def is_in_own_mount(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    return any(os.path.lexists(each / MOUNT_MARKER) for each in (real, *real.parents))


def walk(folder: Path, recursive: bool) -> Iterator[Listing]:
    if is_in_own_mount(folder):
        return
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        try:
            listing = list_folder(current)
        except OSError as error:
            if current == folder:
                raise
            listing = Listing(current, unreadable=error.strerror or str(error))
        if MOUNT_MARKER in listing.own:
            continue
        if listing.subfolders and recursive and len(current.parts) - len(folder.parts) >= DEEPEST:
            listing = Listing(current, unreadable=f"its subfolders lie over {DEEPEST} deep")
        yield listing
        if recursive:
            waiting += [current / name for name in listing.subfolders]
