"""Finds the files that the vault (the backup folder) keeps in packs, which are multi-file archives.

Each pack's list of members is read once. Where several packs have a file, the latest counts, and the file's
own archive takes precedence over them all.
"""

import os
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rolloutd import clock
from rolloutd.archive.pack import NAME, Health, Member, Pack
from rolloutd.errors import BusyError
from rolloutd.platform import disk

PACKS = "packs"
_HEALTH_LASTS = 60.0  # For so many seconds, a pack that has been checked is not read again for each member.


class Packed(NamedTuple):
    """A file in a pack: the pack, its entry for the file, and the file's share of the pack's disk space."""

    pack: Pack
    member: Member
    allocated: int

    def read(self) -> bytes:
        """Return the file's bytes, even if they have moved to another pack meanwhile."""
        try:
            return self.pack.read(self.member)
        except FileNotFoundError:
            now = packs_in(self.pack.path.parent).find(self.member.name)
            if now is None or now.member.sum != self.member.sum or now.pack is self.pack:
                raise BusyError(
                    f"{self.member.name}: it was changed or deleted while being read. Try again."
                ) from None
            return now.read()


class Packs:
    """The packs (multi-file archives) in one folder, as they were when it was listed."""

    def __init__(self, folder: Path, packs: list[Pack]) -> None:
        self.folder, self.packs = folder, packs  # The oldest comes first.
        self._health: dict[Pack, tuple[float, Health]] = {}

    @cached_property
    def _by_folder(self) -> dict[str, dict[str, Packed]]:
        found = defaultdict[str, dict[str, Packed]](dict)
        for pack in self.packs:
            spare = sum(disk.allocated(disk.lstat(each)) for each in (pack.path, pack.parity)) - len(
                pack.members
            )
            total, reached, given = sum(each.size + 1 for each in pack.members), 0, 0
            for member in pack.members:
                reached += member.size + 1
                share = max(0, spare) * reached // total - given
                given += share
                folder, _, name = member.name.rpartition("/")
                found[folder][name] = Packed(pack, member, 1 + share)
        return found

    @cached_property
    def _subfolders(self) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for folder in self._by_folder:
            while (parts := folder.rpartition("/"))[0] and parts[2] not in found[parts[0]]:
                found[parts[0]].add(parts[2])
                folder = parts[0]
        return found

    def files_in(self, folder: str) -> dict[str, Packed]:
        return self._by_folder.get(folder, {})

    def subfolders_of(self, folder: str) -> set[str]:
        return self._subfolders.get(folder, set())

    def find(self, name: str) -> Packed | None:
        folder, _, last = name.rpartition("/")
        return self.files_in(folder).get(last)

    @cached_property
    def _shadowed(self) -> dict[str, list[Packed]]:
        found = defaultdict[str, list[Packed]](list)
        for pack in self.packs[:-1]:
            for member in pack.members:
                if (latest := self.find(member.name)) and latest.pack is not pack:
                    found[member.name].append(Packed(pack, member, 0))
        return found

    @property
    def with_second_copies(self) -> set[Path]:
        """Return the paths of the packs that have a file which a later pack has too."""
        return {each.pack.path for copies in self._shadowed.values() for each in copies}

    def copies_of(self, name: str) -> list[Packed]:
        """Return every packed copy of a file, the latest last.

        There are several only after a process was killed, and until the next `compact`.
        """
        return [*self._shadowed.get(name, ()), *filter(None, [self.find(name)])]

    def health_of(self, pack: Pack) -> Health:
        checked, health = self._health.get(pack, (None, Health.SOUND))
        if checked is None or clock.monotonic() - checked > _HEALTH_LASTS:
            health = pack.health()
            self._health[pack] = clock.monotonic(), health
        return health


_known: dict[Path, tuple[object, dict[str, object], Packs]] = {}


def packs_in(folder: Path) -> Packs:
    """Return the packs that are in this folder now, listing it again only if it may have changed."""
    status = disk.lstat(folder)
    if status is None:
        return Packs(folder, [])
    stamp = (status.st_ino, status.st_ctime_ns) if disk.has_settled(status) else None
    was, stamps, before = _known.get(folder) or (None, {}, Packs(folder, []))
    if stamp is None or stamp != was:
        now = {name: _stamp_of(folder / name) for name in sorted(os.listdir(folder)) if NAME.match(name)}
        if now != stamps:
            same = {
                each.path.name: each
                for each in before.packs
                if stamps[each.path.name] == now.get(each.path.name)
            }
            try:
                packs = [
                    same.get(name) or Pack(folder / name)
                    for name in now
                    if NAME.fullmatch(name) and now[name]
                ]
            except FileNotFoundError:  # It was merged into a pack that has come since the listing.
                return packs_in(folder)
            before = Packs(folder, packs)
        _known[folder] = stamp, now, before
    return before


def _stamp_of(path: Path) -> object:
    status = disk.lstat(path)
    return status and not disk.why_not_regular(status) and (status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(256)
def place_in_packs(mirror: Path) -> tuple[Path, str]:
    """Return the folder of packs for a subfolder of the backup folder, and its files' path within a pack."""
    parts = mirror.parts
    for at in reversed(range(1, len(parts))):
        if parts[at].startswith(("home%2F", "%2F")):
            top = unquote(parts[at], errors="surrogateescape")
            return _packs_under(parts[:at]), "/".join(
                [top if top[0] != "/" else f"root{top}", *parts[at + 1 :]]
            )
    return mirror / PACKS, ""


@lru_cache(4)
def _packs_under(vault: tuple[str, ...]) -> Path:
    return Path(*vault, PACKS)


def packed_in(mirror: Path) -> tuple[dict[str, Packed], set[str]]:
    """Return the files that packs hold for one folder of backups, by name, and its subfolders with any."""
    folder, name = place_in_packs(mirror)
    packs = packs_in(folder) if name else Packs(folder, [])
    return packs.files_in(name), packs.subfolders_of(name)
