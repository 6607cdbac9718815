"""Derives the names of a log's files, such as its archive, parts, parity and pin, from the log's own."""

import os
import re
import stat
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import xxhash

from rolloutd.archive.reader import Archive
from rolloutd.archive.state import Part
from rolloutd.archive.state_record import PART_TAG
from rolloutd.errors import RolloutdError
from rolloutd.jsonline import COUNTS
from rolloutd.platform import disk
from rolloutd.platform.macos import is_finders
from rolloutd.platform.scratch import scratch_beside

ARCHIVE, PIN, ASIDE = ".delta.zst", ".pin", ".deleting"
SWAP, OFFLOAD, EXCHANGED, PARTIAL = ".swap", ".offload", ".exchanged", ".rolloutd-partial"
OWN_PREFIX, PARITY = ".rolloutd", ".parity"
NOTHING_STORED = ".rolloutd-nothing"  # A log is stored as this while the files with its name are another's.
MOUNT_MARKER = ".rolloutd-mount"  # at the top of our own mount, which shows sessions but has none
PART = re.compile(rf"\.part-{PART_TAG}(\.delta\.zst)?$")
_NAME_MAX = 255
_SHORTENED = re.compile(r"~[0-9a-f]{16}$")
_PART_ROOM = 52
DAMAGED_COPY = re.compile(r"\.delta\.zst\.damaged|\.damaged-\d+(\.parity)?$")
# How an archive's name ends in the copy that a sync tool has set beside it. Only we write `.delta`, so the
# start of the tool's mark is proof enough. In a log's name all of it must fit: see `Agent.original_name`.
ARCHIVE_CONFLICT = re.compile(r"\.delta(\.sync-conflict-|_conflict-| \([^()]*conflicted copy)[^.]*\.zst$")


@dataclass(frozen=True)
class Names:
    """The paths of all the files that belong to one log, whether or not they exist."""

    source: Path
    archive_folder: Path  # where its archive, pin and lock are
    other_folders: tuple[Path, ...] = ()  # where some of them may be, while the folder's archives are moved
    stored_as: str = ""  # The name that its stored files go by, if the catalog has found them under another.

    @property
    def folder(self) -> Path:
        return self.source.parent

    @property
    def _stored_name(self) -> str:
        return self.stored_as or self.source.name

    def everywhere(self) -> list["Names"]:
        """Return these paths, then every other set that the log's stored files may have during a move."""
        stored = [self.stored_as] if self.stored_as in ("", NOTHING_STORED) else [self.stored_as, ""]
        folders = (self.archive_folder, *self.other_folders)
        return [self, *[Names(self.source, folder, (), name) for name in stored for folder in folders][1:]]

    def has_source(self) -> bool:
        """Return whether anything but a folder exists at the path of the agent's file."""
        status = disk.lstat(self.source)
        return status is not None and not stat.S_ISDIR(status.st_mode)

    def of(self, source: Path) -> "Names":
        """Return the names of another log in the same folder."""
        return Names(source, self.archive_folder, self.other_folders)

    @cached_property
    def archive(self) -> Path:
        return self.archive_folder / (stem_for(self._stored_name) + ARCHIVE)

    @property
    def pin(self) -> Path:
        return self.archive_folder / (stem_for(self._stored_name) + PIN)

    @cached_property
    def aside(self) -> Path:
        """Return the path to which the agent's file is renamed while it waits to be deleted."""
        return self.source.with_name(stem_for(self.source.name) + ASIDE)

    @property
    def scratch(self) -> Path:
        return scratch_beside(self.archive_folder / self.source.name)

    @property
    def freed_mark(self) -> Path:
        """Return the path of the empty marker which says that rolloutd, not the agent, removed the log.

        The marker has the permissions that the agent's file had.
        """
        return self.scratch.with_suffix(".freed")

    @property
    def partial(self) -> Path:
        """Return the temporary path at which `restore` writes the agent's file before giving it its name."""
        return self.source.with_name(stem_for(self.source.name, len(PARTIAL)) + PARTIAL)

    def part(self, part: Part) -> Path:
        """Return the path of a part, which is a file that holds some of the archive's older records.

        Its name ends like an archive's, so that backups of those include it.
        """
        return self.archive_folder / f"{self.part_prefix}{part.tag}{ARCHIVE}"

    def is_part(self, path: Path) -> bool:
        """Return whether this file is named like a part of this log's archive.

        The start of the name is no proof: `events.part-2` may be another log, with parts of its own.
        """
        found = PART.search(path.name)
        return found is not None and f"{path.name[: found.start()]}.part-" == self.part_prefix

    @cached_property
    def parity(self) -> Path:
        return self.archive_folder / parity_name(self._stored_name)

    def part_parity(self, part: Part) -> Path:
        return self.archive_folder / parity_name(self._stored_name, f".{part.tag}")

    @property
    def part_prefix(self) -> str:
        return f"{stem_for(self._stored_name, _PART_ROOM)}.part-"

    @property
    def stems(self) -> set[str]:
        """Return the stems that the names of the archive and its parts start with.

        The two differ only for a very long name.
        """
        return {stem_for(self._stored_name), stem_for(self._stored_name, _PART_ROOM)}

    @property
    def damaged_prefix(self) -> str:
        """Return the start of the names of the damaged archives that `repair` keeps."""
        return f"{stem_for(self.archive.name, room=16)}.damaged-"

    def next_damaged_copy(self, suffix: str = "") -> Path:
        return self._first_free(self.damaged_prefix, suffix)

    def next_conflict_copy(self) -> Path:
        """Return an unused path for a conflict copy that cannot have the name its sync tool would give it.

        This name is never too long.
        """
        return self._first_free(f"{stem_for(self._stored_name, _PART_ROOM)}.delta_conflict-", ".zst")

    def _first_free(self, start: str, end: str = "") -> Path:
        choices = (self.archive_folder / f"{start}{number}{end}" for number in count(1))
        return next(path for path in choices if not os.path.lexists(path))

    @property
    def is_shortened(self) -> bool:
        """Return whether the archive's name is not simply the log's with a suffix, as for a long name."""
        return self.archive.name != self.source.name + ARCHIVE


def names_beside(source: Path) -> Names:
    """Return the names of a log whose archive lies in the same folder as the log."""
    return Names(source, source.parent)


def parity_name(source_name: str, part: str = "") -> str:
    """Return the name of the hidden file that holds the parity of a log's archive, or of one of its parts."""
    return f"{OWN_PREFIX}-{xxhash.xxh3_64_hexdigest(os.fsencode(source_name))}{part}{PARITY}"


def stem_for(name: str, room: int = len(ARCHIVE)) -> str:
    """Return the name itself, or a shortened one with a hash if `room` more bytes would not fit after it."""
    if len(name if name.isascii() else os.fsencode(name)) + room <= _NAME_MAX:
        return name
    raw = os.fsencode(name)
    return f"{raw[:200].decode(errors='ignore')}~{xxhash.xxh3_64_hexdigest(raw)}"


def pins_of(names: Names) -> list[Path]:
    """Return the path of every marker file that would pin this log, protecting it from removal."""
    return list(
        dict.fromkeys(each.pin for one in (names, names.of(names.source)) for each in one.everywhere())
    )


def is_pinned(names: Names) -> bool:
    return any(map(os.path.lexists, pins_of(names)))


def source_name(folder: Path, stem: str) -> str:
    """Return the name of the agent's file that the stored files with this stem belong to.

    A shortened name is looked up in the archive.
    """
    if len(stem) > 64 and _SHORTENED.search(stem):
        try:
            if file := disk.open_file(folder / (stem + ARCHIVE)):
                with file:
                    return os.fsdecode(Archive(file).state.long_name) or stem
        except (OSError, RolloutdError):
            pass
    return stem


def is_source_name(name: str) -> bool:
    """Return whether this name could be a log's, and is not that of a file of rolloutd's or Finder's."""
    return not (
        name.startswith((OWN_PREFIX, COUNTS))
        or is_finders(name)
        or name.endswith((ARCHIVE, PIN, ASIDE, PARTIAL))
        or (".damaged" in name and DAMAGED_COPY.search(name))
        or (".part-" in name and PART.search(name))
        or ("conflict" in name and ARCHIVE_CONFLICT.search(name))
    )


def is_in_own_mount(path: Path) -> bool:
    """Return whether the path lies in a filesystem that `rolloutd mount` serves."""
    real = Path(os.path.realpath(path))
    return any(os.path.lexists(each / MOUNT_MARKER) for each in (real, *real.parents))
