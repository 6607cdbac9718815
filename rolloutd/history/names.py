"""The names of a session's files, and the sessions that a folder's names add up to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

import xxhash

from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Part
from rolloutd.archive.state_record import PART_TAG
from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.history.vault import is_in_vault, original_of, store_of

ARCHIVE, PIN, ASIDE = ".delta.zst", ".pin", ".deleting"
PACKED = ".zst"
SWAP, OFFLOAD, PARTIAL = ".swap", ".offload", ".rolloutd-partial"
OWN_PREFIX = ".rolloutd"
MOUNT_MARKER = ".rolloutd-mount"  # at the top of our own mount, which shows sessions but has none
DEEPEST = 64
_NAME_MAX = 255
_SHORTENED = re.compile(r"~[0-9a-f]{16}$")
_PART = re.compile(rf"\.part-{PART_TAG}$")
_PART_ROOM = 52
_ROLLOUT = re.compile(r"rollout-.{,230}\.jsonl", re.DOTALL)  # only Codex reads its logs compressed
_DEEPEST_COMPANION = 6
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
    def store(self) -> Path:
        """Where its archive, pin and lock are."""
        return self.archive.parent

    @property
    def is_vaulted(self) -> bool:
        return self.store != self.folder

    @property
    def may_be_packed(self) -> bool:
        return bool(_ROLLOUT.fullmatch(self.source.name))

    @property
    def packed(self) -> Path:
        return self.source.with_name(stem_for(self.source.name, len(PACKED)) + PACKED)

    @property
    def restored_mark(self) -> Path:
        """For a restored rollout, which has no archive to note that in."""
        return self.scratch.with_suffix(".restored")

    @property
    def scratch(self) -> Path:
        return disk.scratch_beside(self.store / self.source.name)

    def part(self, part: Part) -> Path:
        """It ends like an archive, so that whatever backs those up takes it along."""
        return self.folder / f"{self.part_stem}.part-{part.tag}{ARCHIVE}"

    @property
    def part_stem(self) -> str:
        return stem_for(self.source.name, _PART_ROOM)

    @property
    def damaged_stem(self) -> str:
        """Of the copies that `repair` keeps."""
        return stem_for(self.archive.name, room=16)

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
    stem, folder = stem_for(source.name), source.parent
    store = store_of(folder)
    if store != folder and os.path.lexists(folder / (stem + ARCHIVE)):
        store = folder  # it was archived in place before the vault came
    return Names(source, store / (stem + ARCHIVE), store / (stem + PIN), folder / (stem + ASIDE))


def plain_name(name: str) -> str:
    """Of a compressed rollout. Any other name stays as it is."""
    plain = name.removesuffix(PACKED)
    return plain if plain != name and _ROLLOUT.fullmatch(plain) else name


def exists(names: Names) -> bool:
    paths = names.source, names.archive, names.aside, *[names.packed] * names.may_be_packed
    return any(map(os.path.lexists, paths))


def transcript_of(folder: Path) -> Path | None:
    """The `<id>.jsonl` that this folder's files go with, if it is `<id>/` or lies in that."""
    above = [each for each in (folder, *folder.parents)[:_DEEPEST_COMPANION] if each.name]
    transcripts = (each.with_name(f"{each.name}.jsonl") for each in above)
    return next((each for each in transcripts if exists(names_for(each))), None)


def companions_of(transcript: Path) -> list[Path]:
    """All the files in its `<id>/` folder, present or archived."""
    folder = transcript.with_suffix("")
    is_its_own = transcript.suffix == ".jsonl" and not folder.is_symlink()
    found = walk(folder, recursive=True) if is_its_own else ()
    return [each.folder / name for each in found for name in sorted(each.sessions)]


def is_pinned(names: Names, predecessor: Names | None = None) -> bool:
    """A renamed source's pin still has its `predecessor` name, until the next change moves it."""
    return any(os.path.lexists(each.pin) for each in (names, predecessor) if each)


def session_id(source: Path) -> str:
    return source.name.removesuffix(".jsonl").removeprefix("model-io-") or source.name


def distinct_ids(sources: Iterable[Path]) -> dict[Path, str]:
    """Sessions that share a file name get as much of their folders as tells them apart: `run-7/events`."""
    namesakes = defaultdict(set)
    for source in sources:
        namesakes[session_id(source)].add(source)
    ids: dict[Path, str] = {}
    for name, group in namesakes.items():
        for depth in count():
            encoded = {each: os.path.join(*each.parts[-1 - depth : -1], name) for each in group}
            if len(set(encoded.values())) == len({each.parent for each in group}):
                ids |= encoded
                break
    return ids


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
    stem = _PART.sub("", plain_name(path.name).removesuffix(ARCHIVE))
    return original_of(path.with_name(source_name(path.parent, stem)) if stem and stem != path.name else path)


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
    store: Path  # which holds its archives and its `own` files
    sessions: set[str] = field(default_factory=set)  # by source name, whatever a watch's pattern says
    archived: set[str] = field(default_factory=set)  # those of them that have an archive
    parts: set[str] = field(default_factory=set)
    pins: set[str] = field(default_factory=set)
    own: list[str] = field(default_factory=list)  # rolloutd's temporary and bookkeeping files
    subfolders: list[str] = field(default_factory=list)
    unreadable: str = ""  # why


def list_folder(folder: Path) -> Listing:
    listing = Listing(folder, store_of(folder))
    for each in dict.fromkeys((folder, listing.store)):
        _add_entries(listing, each)
    listing.subfolders = list(dict.fromkeys(listing.subfolders))
    listing.sessions |= listing.archived
    return listing


def _add_entries(listing: Listing, folder: Path) -> None:
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists():
            raise
        return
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
            listing.sessions.add(plain_name(name))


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
            listing = Listing(current, current, unreadable=error.strerror or str(error))
        if MOUNT_MARKER in listing.own or is_in_vault(current):
            continue
        if listing.subfolders and recursive and len(current.parts) - len(folder.parts) >= DEEPEST:
            listing = Listing(current, current, unreadable=f"its subfolders lie over {DEEPEST} deep")
        yield listing
        if recursive:
            waiting += [current / name for name in listing.subfolders]
