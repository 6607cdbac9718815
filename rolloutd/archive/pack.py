"""Reads and builds packs: ordinary `.tar.zst` files that hold many idle sessions, and never change.

A pack begins with a list of its members, in a frame that stock tools skip. Each later frame holds whole
members, so reading one takes one frame. The pack's name has a hash of all its bytes. docs/format.md has the
layout.
"""

import io
import os
import re
import struct
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import orjson
import xxhash

from rolloutd.archive.healing import rebuilt_by_parity
from rolloutd.errors import DamagedPackError, HealableError, HealedWarning, UnknownVersionError
from rolloutd.platform import disk
from rolloutd.units import MiB
from rolloutd.zstd import zstd

VERSION = 3
NAME = re.compile(r"(\d{8})-([0-9a-f]{16})\.tar\.zst")
FRAME_SIZE = 32 * MiB  # No member is larger, so a frame is at most twice this with its tar headers.
FULL_SIZE, _FULL_COMPRESSED = 128 * MiB, 48 * MiB
_LEVEL, _WINDOW_LOG = 6, 25
_EMPTY_FRAME = bytes.fromhex("28b52ffd2000010000")  # It comes first, since `tar` knows zstd by these bytes.
_LIST = struct.Struct("<9sII14sB")  # That frame, a skippable frame's magic and size, our mark, the version.
_SKIPPABLE, _MARK = 0x184D2A5D, b"rolloutd pack\n"
_BLOCK = 512
_SAFE_NAME = re.compile(r"(home|root)(/(?!\.\.?(/|\Z))[^/\0]+)+")
_frames: dict[tuple[str, int], bytes] = {}  # This holds the two frames that were read last.


class Member(NamedTuple):
    """One file in a pack (a `.tar.zst` of idle sessions), with the facts that its archive would record."""

    name: str  # This is its path, from `home/` or `root/` on.
    session: str = ""  # This is the id that its agent knows its session by.
    profile: str = ""
    mtime_ns: int = 0
    newest_ns: int = 0
    restored_ns: int = 0
    mode: int = 0o600
    imported: bool = False
    size: int = 0
    sum: int = 0
    frame: int = 0
    at: int = 0  # This is the offset of its bytes in that frame's content.


class Health(Enum):
    SOUND = auto()
    HEALABLE = auto()
    DAMAGED = auto()


class _Contents(NamedTuple):
    members: list[Member]
    frames: list[tuple[int, int]]  # These are each frame's offset and length in the file.
    version: int = VERSION
    has_its_list: bool = True


class Pack:
    """One pack on the disk.

    It holds no file open, and raises FileNotFoundError once that has been replaced.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.parity = path, path.with_name(f"{path.name}.parity")
        self.length = path.stat().st_size
        self.members, self.frames, self.version, self.has_its_list = (
            self._read_list() or self._listed_otherwise()
        )

    @property
    def size(self) -> int:
        """Return the size of the files in the pack, with their tar headers."""
        return sum(each.size + _BLOCK for each in self.members)

    @property
    def is_full(self) -> bool:
        return self.size >= FULL_SIZE - FRAME_SIZE or self.length >= _FULL_COMPRESSED

    @cached_property
    def by_frame(self) -> dict[int, list[Member]]:
        found = defaultdict[int, list[Member]](list)
        for each in self.members:
            found[each.frame].append(each)
        return found

    def _read_list(self) -> _Contents | None:
        with self.path.open("rb") as file, suppress(OSError, struct.error):
            start = file.read(_LIST.size)
            return _parse_list(start + file.read(min(_LIST.unpack(start)[2], self.length)))
        return None

    def _listed_otherwise(self) -> _Contents:
        """Return the pack's list of files as parity rebuilds it, or else as the tar headers give it."""
        if self._healed and (contents := _parse_list(self._healed)):
            return contents
        data = self._healed or self.path.read_bytes()
        is_later = data[_LIST.size - 1 - len(_MARK) :].startswith(_MARK) and self._is_named_for([data])
        return _from_tar_headers(data)._replace(version=data[_LIST.size - 1] if is_later else VERSION)

    @cached_property
    def _healed(self) -> bytes | None:
        return rebuilt_by_parity(self.path, self.parity)

    def _is_named_for(self, chunks: Iterable[bytes]) -> bool:
        found = xxhash.xxh3_64()
        for chunk in chunks:
            found.update(chunk)
        return f"-{found.hexdigest()}." in self.path.name

    def health(self) -> Health:
        """Read every byte from the disk, and return whether the pack is as it was written."""
        with suppress(OSError), disk.File(self.path, os.open(self.path, os.O_RDONLY)) as file:
            file.forget()
            if self._is_named_for(file.chunks(0, file.size())):
                return Health.SOUND
        self.path.stat()
        self.__dict__.pop("_healed", None)
        return Health.HEALABLE if self._healed and self._is_named_for([self._healed]) else Health.DAMAGED

    def healed_bytes(self) -> bytes:
        """Return all the bytes of a damaged pack that its parity can fully rebuild (health HEALABLE)."""
        assert self._healed
        return self._healed

    def require_sound(self, health: Health | None = None) -> None:
        """Raise unless the pack may be rewritten, or relied on as the only copy."""
        self.require_known_version()
        if (health := health or self.health()) == Health.HEALABLE:
            raise HealableError(self.path)
        if health == Health.DAMAGED:
            raise self.damage(self.lost_members())

    def require_known_version(self) -> None:
        if self.version != VERSION:
            raise UnknownVersionError(
                f"{self.path}: a later release wrote this pack, in format {self.version}. It holds "
                f"{_sessions_among(self.members) or 'sessions that cannot be listed'}. Upgrade rolloutd."
            )

    def damage(self, lost: list[Member]) -> DamagedPackError:
        return DamagedPackError(self.path, 1, _sessions_among(lost))

    def lost_members(self) -> list[Member]:
        """Return the members that cannot be read, even with the parity."""
        bad = {number for number in range(len(self.frames)) if not self._frame(number)}
        return [each for each in self.members if each.frame in bad]

    def is_cut_before(self, member: Member) -> bool:
        return sum(self.frames[member.frame]) > self.length

    def compressed(self, number: int) -> bytes:
        """Return a frame as it lies on the disk."""
        at, length = self.frames[number]
        with self.path.open("rb") as file:
            return os.pread(file.fileno(), min(length, self.length), at)

    def read(self, member: Member) -> bytes:
        """Return a member's bytes, which have passed their checksum."""
        self.require_known_version()
        data = self._frame(member.frame)[member.at : member.at + member.size]
        if len(data) != member.size or xxhash.xxh3_64_intdigest(data) != member.sum:
            raise self.damage([each for each in self.members if each.frame == member.frame])
        return data

    def _frame(self, number: int) -> bytes:
        """Return a frame's content, or nothing if it is damaged beyond what parity heals."""
        key = str(self.path), number
        if (content := _frames.pop(key, None)) is None:
            while len(_frames) > 1:
                del _frames[next(iter(_frames))]
            try:
                content = _decompressed(self.compressed(number))
            except FileNotFoundError:
                raise
            except OSError:
                content = b""
            if not content and self._healed:
                at, length = self.frames[number]
                if content := _decompressed(self._healed[at : at + length]):
                    warnings.warn(HealedWarning(self.path), stacklevel=1)
        return _frames.setdefault(key, content)


def forget_frames() -> None:
    """Free the memory of the frames that were read last."""
    _frames.clear()


def _decompressed(frame: bytes, most: int = 2 * FRAME_SIZE) -> bytes:
    with suppress(zstd.ZstdError):
        content = (decompressor := zstd.ZstdDecompressor()).decompress(frame, most)
        return content if decompressor.eof else b""
    return b""


def _sessions_among(members: list[Member]) -> str:
    names = list(dict.fromkeys(each.session or each.name for each in members))
    return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if names[20:] else "")


def _parse_list(data: bytes) -> _Contents | None:
    """Return what the list at the start of a pack says, or None if it is damaged or of another version."""
    with suppress(struct.error, ValueError, TypeError, KeyError):
        _, _, length, mark, version = _LIST.unpack_from(data)
        at = _LIST.size - len(_MARK) - 1 + length
        columns = orjson.loads(_decompressed(data[_LIST.size : at], 8 * FRAME_SIZE))
        columns["name"] = [
            each if each.isascii() else os.fsdecode(each.encode("latin-1")) for each in columns["name"]
        ]
        columns |= {key: list(map(sys.intern, columns[key])) for key in ("session", "profile")}
        frames, members, end, frame = [], [], 0, 0
        for size in columns["frames"]:
            frames.append((at, int(size)))
            at += size
        for key, kind in Member.__annotations__.items():
            if not set(map(type, columns[key])) <= {kind}:
                return None
        for *about, size, checksum, number, gap in zip(
            *(columns[key] for key in Member._fields), strict=True
        ):
            start = (end if number == frame else 0) + gap
            members.append(Member._make((*about, size, checksum, number, start)))
            end, frame = start + size + -size % _BLOCK, number
        if (mark, version) == (_MARK, VERSION):
            usable = (each for each in members if 0 <= each.frame < len(frames))
            return _Contents([each for each in usable if _SAFE_NAME.fullmatch(each.name)], frames)
    return None


def _from_tar_headers(data: bytes) -> _Contents:
    """Return the list of a pack that has lost its own, from every frame that can still be read."""
    import tarfile  # Only writing and salvaging need it.

    members, frames, at = list[Member](), list[tuple[int, int]](), 0
    while (at := data.find(_EMPTY_FRAME[:4], at + 1)) >= 0:
        with suppress(zstd.ZstdError, tarfile.TarError):
            length = zstd.get_frame_size(memoryview(data)[at:])
            content = _decompressed(data[at : at + length])
            for each in tarfile.TarFile(fileobj=io.BytesIO(content)):
                if each.isfile() and _SAFE_NAME.fullmatch(each.name):
                    start, member = (
                        each.offset_data,
                        Member(each.name, mtime_ns=int(each.mtime) * 10**9, mode=each.mode),
                    )
                    checksum = xxhash.xxh3_64_intdigest(content[start : start + each.size])
                    members.append(member._replace(size=each.size, sum=checksum, frame=len(frames), at=start))
            frames.append((at, length))
            at += length - 1
    return _Contents(members, frames, has_its_list=False)


def compress_frame(content: bytes | bytearray) -> bytes:
    option = zstd.CompressionParameter
    return zstd.compress(
        content,
        options={
            option.compression_level: _LEVEL,
            option.window_log: _WINDOW_LOG,
            option.enable_long_distance_matching: 1,
            option.checksum_flag: 1,
        },
    )


class Builder:
    """Gathers files into one new pack (a `.tar.zst` of idle sessions), in memory."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self.copied = set[int]()  # These frames were taken over from other packs.
        self._frames: list[bytes] = []
        self._content, self._size = bytearray(), 0

    @property
    def is_full(self) -> bool:
        return self._size >= FULL_SIZE - FRAME_SIZE // 2 or sum(map(len, self._frames)) >= _FULL_COMPRESSED

    def add(self, member: Member, data: bytes) -> None:
        import tarfile  # Only writing and salvaging need it.

        header = tarfile.TarInfo(member.name)
        header.size, header.mtime, header.mode = len(data), max(0, member.mtime_ns // 10**9), member.mode
        header.uid, header.gid = os.getuid(), os.getgid()
        if len(self._content) + len(data) > FRAME_SIZE:
            self._end_frame()
        self._content += header.tobuf(tarfile.GNU_FORMAT)
        checksum, place = xxhash.xxh3_64_intdigest(data), (len(self._frames), len(self._content))
        self.members.append(Member._make((*member[:-4], len(data), checksum, *place)))
        self._content += data
        self._content += bytes(-len(data) % _BLOCK)
        self._size += len(data) + _BLOCK

    def add_from(self, pack: Pack, wanted: Mapping[Member, Member]) -> None:
        """Add files from one zstd frame of another pack, each under the entry that `wanted` maps it to.

        A frame that is wanted whole, and under the same names, is copied as it is. So the caller must know
        that the pack is sound.
        """
        number = next(iter(wanted)).frame
        is_whole = [each.name for each in wanted.values()] == [each.name for each in pack.by_frame[number]]
        if is_whole:
            self._end_frame()
            self.copied.add(len(self._frames))
            self.members += (
                Member._make((*new[:-4], old.size, old.sum, len(self._frames), old.at))
                for old, new in wanted.items()
            )
            self._frames.append(pack.compressed(number))
            self._size += sum(each.size + _BLOCK for each in wanted)
        else:
            for old, new in wanted.items():
                self.add(new, pack.read(old))

    def _end_frame(self) -> None:
        if self._content:
            self._frames.append(compress_frame(self._content))
            self._content = bytearray()

    def finish(self) -> Iterator[bytes]:
        """Yield the pack's bytes."""
        self._end_frame()
        columns = {
            key: list(values)
            for key, values in zip(Member._fields, zip(*self.members, strict=True), strict=True)
        }
        # A name's bytes need not be UTF-8. An offset compresses well as the gap after the member before.
        columns["name"] = [os.fsencode(each).decode("latin-1") for each in columns["name"]]
        columns["at"] = [
            each.at - (last.at + last.size + -last.size % _BLOCK if last.frame == each.frame else 0)
            for last, each in zip([Member(""), *self.members], self.members, strict=False)
        ]
        listed = compress_frame(orjson.dumps(columns | {"frames": list(map(len, self._frames))}))
        yield _LIST.pack(_EMPTY_FRAME, _SKIPPABLE, len(_MARK) + 1 + len(listed), _MARK, VERSION) + listed
        yield from self._frames
        yield compress_frame(bytes(2 * _BLOCK))


class InPack(NamedTuple):
    """A reference to bytes that are already stored as a file in a pack."""

    pack: Pack
    member: Member


def in_builders(members: Iterable[tuple[Member, InPack | bytes]]) -> Iterator[Builder]:
    """Gather new members into as many packs as they need, and yield each when it is full."""

    def frame_of(pair: tuple[Member, InPack | bytes]) -> object:
        return (pair[1].pack, pair[1].member.frame) if isinstance(pair[1], InPack) else object()

    builder = Builder()
    for _, group in groupby(members, frame_of):
        member, content = next(group)
        if isinstance(content, InPack):
            rest = {each.member: new for new, each in group if isinstance(each, InPack)}
            builder.add_from(content.pack, {content.member: member} | rest)
        else:
            builder.add(member, content)
        if builder.is_full:
            yield builder
            builder = Builder()
    if builder.members:
        yield builder
