"""Reads a *share*: the subfolder that one machine writes in the sync folder. Nothing in it is trusted.

A share is a set of packs, and a small head that lists them. A file that has grown lies in several members,
each of which says in its name where in the file it begins. docs/format.md has the layout.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple

from rolloutd.archive import transitions
from rolloutd.archive.names import Names
from rolloutd.archive.pack import NAME, InPack, Member, Pack, forget_frames
from rolloutd.archive.state import Part, State
from rolloutd.errors import BusyError, DamagedPackError, UnknownVersionError
from rolloutd.jsonline import as_dict, as_text, glance
from rolloutd.log.reading.identity import Edges
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History, recorded_author
from rolloutd.log.reading.tail import FixedTail
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.policy.facts import Facts

HEAD, VERSION = "rolloutd-share.json", 1
MACHINE_ID = re.compile(r"[\w-]+-[0-9a-f]{8}", re.ASCII)
_FROM = ".rolloutd-from-"
_PIECE = re.compile(rf"(.+){re.escape(_FROM)}(\d{{12}})", re.DOTALL)
_LONGEST_HEAD = 1 << 20


class IncompleteError(BusyError):
    """Part of a machine's subfolder of the sync folder is missing or unreadable, often still in transit."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: it has not arrived whole. If that lasts a day, check what carries the folder."
        )


class Head(NamedTuple):
    token: str  # This is new each time that the head is written.
    packs: dict[str, int]  # These are the packs' names, oldest first, with their lengths.


def name_of_piece(name: str, offset: int) -> str:
    return f"{name}{_FROM}{offset:012}" if offset else name


def file_of_piece(name: str) -> tuple[str, int]:
    """Split the name of a piece of a synced file into that file's name and the piece's offset in it."""
    found = _PIECE.fullmatch(name) if _FROM in name else None
    return (found[1], int(found[2])) if found else (name, 0)


def shares_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        found = (each for each in entries if MACHINE_ID.fullmatch(each.name))
        return sorted(folder / each.name for each in found if each.is_dir(follow_symlinks=False))


def read_head(share: Path) -> Head:
    """Read the file that lists the packs in one machine's subfolder of the sync folder.

    Raise if it is missing, unreadable or of a later release.
    """
    fields = {}
    if file := disk.open_file(share / HEAD):
        with file:
            fields = glance(file.read(0, _LONGEST_HEAD))
    if type(version := fields.get("version")) is int and version > VERSION:
        raise UnknownVersionError(f"{share}: a later release wrote this. Upgrade rolloutd on this machine.")
    head = Head(as_text(fields.get("token")), as_dict(fields.get("packs")))
    if version != VERSION or not (head.token and all(map(NAME.fullmatch, head.packs))):
        raise IncompleteError(share / HEAD)
    return head


def is_there(path: Path, length: int) -> bool:
    status = disk.lstat(path)
    return status is not None and not disk.why_not_regular(status) and status.st_size == length


class SharedPack(Pack):
    """A pack (a multi-file archive) in the sync folder.

    Its frames can be fetched, and are then read without touching the folder again.
    """

    _healed = None

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._fetched: dict[int, tuple[IO[bytes], int, int]] = {}

    def fetch(self, number: int, spool: IO[bytes]) -> None:
        """Copy a compressed frame to a local file, and raise unless all files in it pass their checksums."""
        if number not in self._fetched:
            at, frame = spool.seek(0, os.SEEK_END), self.compressed(number)
            spool.write(frame)
            spool.flush()
            self._fetched[number] = spool, at, len(frame)
            try:
                for each in self.by_frame[number]:
                    self.read(each)
            except DamagedPackError:
                del self._fetched[number]
                forget_frames()
                raise IncompleteError(self.path) from None

    def has_fetched(self, number: int) -> bool:
        return number in self._fetched

    def compressed(self, number: int) -> bytes:
        if fetched := self._fetched.get(number):
            return os.pread(fetched[0].fileno(), fetched[2], fetched[1])
        return super().compressed(number)


class Share:
    """The files that one machine has put in the sync folder. `missing` has the unreadable packs."""

    def __init__(self, folder: Path, head: Head) -> None:
        self.folder, self.head = folder, head
        self.packs, self.missing = list[SharedPack](), list[Path]()
        for name, length in head.packs.items():
            with suppress(OSError):
                if is_there(folder / name, length) and (pack := SharedPack(folder / name)).has_its_list:
                    self.packs.append(pack)
                    continue
            self.missing.append(folder / name)
        self.files: dict[str, SharedLog] = {}
        for pack in self.packs:
            for member in pack.members:
                name, offset = file_of_piece(member.name)
                if not offset:
                    self.files[name] = SharedLog(folder.name, name, InPack(pack, member))
                elif (log := self.files.get(name)) and log.size == offset:
                    log.extend(InPack(pack, member))

    @classmethod
    def whole(cls, folder: Path) -> "Share":
        """Open one machine's subfolder of the sync folder, and raise unless all of it is there."""
        share = cls(folder, read_head(folder))
        for path in share.missing:
            raise IncompleteError(path)
        return share


class SharedLog(Log):
    """A file that a machine has published in the sync folder.

    Its path is like `machine:home/…`, and so never leads into the folder itself.
    """

    store = "shared"

    def __init__(self, machine: str, name: str, first: InPack) -> None:
        source = Path(f"{machine}:{name}")
        super().__init__(Names(source, source.parent))
        self.machine, self.name, self.pieces, self.size = machine, name, [first], first.member.size

    def extend(self, piece: InPack) -> None:
        self.pieces.append(piece)
        self.size += piece.member.size

    @property
    def latest(self) -> Member:
        return self.pieces[-1].member

    def fetch(self, spool: IO[bytes]) -> None:
        """Copy this file's data from the sync folder to `spool`, so that reading can't hang or fail later."""
        for pack, member in self.pieces:
            assert isinstance(pack, SharedPack)
            pack.fetch(member.frame, spool)

    def chunks(self) -> Iterator[bytes]:
        return (pack.read(member) for pack, member in self.pieces)

    def exists(self) -> bool:
        return True

    def recorded_session(self) -> str:
        return self.latest.session if recorded_author(transitions.packed(self.latest)).uses_vault else ""

    def reading_order(self) -> tuple[str, int, int]:
        pack, member = self.pieces[0]
        return str(pack.path), member.frame, member.at

    def whole_in_pack(self) -> InPack | None:
        pack, member = self.pieces[0]
        is_checked = isinstance(pack, SharedPack) and pack.has_fetched(member.frame)
        return self.pieces[0] if is_checked and not self.pieces[1:] else None

    def _open(self, names: Names, write: bool) -> View:
        return _SharedView(self)

    def history(self) -> History:
        return _SharedHistory(self)

    def facts_of(self, view: View) -> Facts:
        return self.listed_facts()

    def listed_facts(self) -> Facts:
        return Facts(self.source, self.latest.mtime_ns / 1e9, history_size=self.size)


class _SharedView(View):
    """A `View` of a log in the sync folder, which opens no file and takes its state from the last piece."""

    is_packed = True

    def __init__(self, log: SharedLog) -> None:
        self._log = log
        super().__init__(log.names)

    def _open(self, path: Path, write: bool = False) -> None:
        return None

    def _open_stored(self, names: Names, part: Part | None = None) -> None:
        return None

    @cached_property
    def recorded(self) -> State:
        return transitions.packed(self._log.latest._replace(newest_ns=0, restored_ns=0))

    @property
    def exists(self) -> bool:
        return True


class _Pieces(File):
    """The pieces in which a file lies in the sync folder, read as one file."""

    def __init__(self, log: SharedLog) -> None:
        super().__init__(log.source, -1)
        self._pieces, self._last = log.pieces, (-1, b"")
        self._starts = [0, *accumulate(each.member.size for each in log.pieces)]

    def size(self) -> int:
        return self._starts[-1]

    def read(self, offset: int, size: int) -> bytes:
        parts, stop = [], min(offset + size, self.size())
        while offset < stop:
            if (number := bisect_right(self._starts, offset) - 1) != self._last[0]:
                self._last = number, self._pieces[number].pack.read(self._pieces[number].member)
            parts.append(self._last[1][offset - self._starts[number] : stop - self._starts[number]])
            offset += len(parts[-1])
        return b"".join(parts)


class _SharedHistory(History):
    def __init__(self, log: SharedLog) -> None:
        super().__init__(log.names, log.view)
        self.size, self.tails = log.size, [FixedTail(_Pieces(log), 0, log.size, Edges(), True, self._later)]

    @property
    def is_transcript(self) -> bool:
        return recorded_author(self.state).appends_to(self.view.names.source)
