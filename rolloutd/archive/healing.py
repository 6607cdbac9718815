"""Lets a reader see a damaged archive file as its parity rebuilds it. The file on the disk is not changed.

Parity is read only once something has failed. What it gives still has to pass the archive's own checksums. It
may be stale, so it is used only where nothing that is intact in the file speaks against it.
"""

import errno
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from zlib import crc32

from rolloutd.archive import frames
from rolloutd.archive.blocks import Block, BlockFile
from rolloutd.archive.frames import FIRST_LABEL, LABEL_SIZE, LABEL_START, PREAMBLE_SIZE, PREAMBLES, Head
from rolloutd.archive.parity import Parity, stripes
from rolloutd.archive.reed_solomon import SHARD
from rolloutd.archive.state import ORIGIN
from rolloutd.archive.state_record import UnknownFeatureError, parse_state
from rolloutd.errors import DamagedError, RolloutdError
from rolloutd.platform import disk
from rolloutd.platform.disk import CHUNK, File

Patches = dict[int, bytes]  # by offset; none is longer than a shard, and none overlaps another
_SECTOR = 512


class HealableFile(File):
    """An archive's file whose reads return damaged bytes as its parity rebuilds them, in memory only."""

    def __init__(self, raw: File, parity_path: Callable[[], Path]) -> None:
        super().__init__(raw.path, raw.fd)
        self.raw, self._parity_path = raw, parity_path
        # This allows healing after a failed checksum. A sector that cannot be read is always rebuilt.
        self.may_heal = False
        self._has_tried = False
        self._patches: Patches = {}
        self._places: list[int] = []

    @property
    def is_healed(self) -> bool:
        return bool(self._patches)

    def heal(self) -> bool:
        return self.may_heal and self._rebuild()

    def close(self) -> None:
        self.raw.close()
        self.fd = self.raw.fd

    def size(self) -> int:
        last = self._places[-1:]
        return max([self.raw.size(), *(at + len(self._patches[at]) for at in last)])

    def read(self, offset: int, size: int) -> bytes:
        if not self._patches:
            try:
                return self.raw.read(offset, size)
            except OSError as error:
                if error.errno != errno.EIO or not self._rebuild():
                    raise
        stop = min(offset + size, self.size())
        data = bytearray(_read_around_errors(self.raw, offset, size).ljust(stop - offset, b"\0"))
        for at in self._places[bisect_left(self._places, offset - SHARD) : bisect_left(self._places, stop)]:
            piece, start = self._patches[at][max(0, offset - at) : stop - at], max(0, at - offset)
            data[start : start + len(piece)] = piece
        return bytes(data)

    def is_whole(self) -> bool:
        """Return whether the file passes all its checks as it reads now, with any healing applied."""
        with suppress(DamagedError):
            stored = BlockFile(self)
            stored.check_own_frames()
            return not stored.is_short
        return False

    def _rebuild(self) -> bool:
        if self._has_tried:
            return self.is_healed
        self._has_tried = True
        with suppress(OSError, RolloutdError):  # then the damage is reported as if there were no parity
            if file := disk.open_file(self._parity_path()):
                with file:
                    parity = Parity.read(file)
                    if parity and (patches := _patches_for(self.raw, parity)) is not None:
                        self._apply(patches)
                        self._rebuild_header(parity)
        return self.is_healed

    def _apply(self, patches: Patches) -> None:
        self._patches |= patches
        self._places = sorted(self._patches)

    def _rebuild_header(self, parity: Parity) -> None:
        found = _read_around_errors(self.raw, 0, FIRST_LABEL)
        preamble, head = found[:PREAMBLE_SIZE], found[PREAMBLE_SIZE:]
        if not frames.parse_head(head):
            head = self._lost_head(parity)
        if preamble not in PREAMBLES.values():
            preamble = PREAMBLES[2] if BlockFile(self).state.requires else parity.header[:PREAMBLE_SIZE]
        if preamble + head != found and preamble in PREAMBLES.values() and frames.parse_head(head):
            self._apply({0: preamble + head})

    def _lost_head(self, parity: Parity) -> bytes:
        """Rebuild an archive's unreadable header, or return b"" unless its true length is certain.

        A guess could make an archive that was cut short pass for a whole one.
        """
        if self.size() <= parity.length:
            return parity.header[PREAMBLE_SIZE:]
        stored = BlockFile(self)
        if stored.is_torn:
            return b""
        last = max(block.at for block in stored.walk())
        return frames.encode_head(Head(stored.length, last, stored.state.end.size, stored.state.epoch))


def _read_around_errors(file: File, offset: int, size: int) -> bytes:
    """Read a range, with zeros for each sector that the disk cannot give. No checksum lets those pass."""
    try:
        return file.read(offset, size)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
    stop = min(offset + size, file.size())
    middle = (offset + stop) // 2 // _SECTOR * _SECTOR
    if middle <= offset and (middle := middle + _SECTOR) >= stop:
        return bytes(max(0, stop - offset))
    return _read_around_errors(file, offset, middle - offset) + _read_around_errors(
        file, middle, stop - middle
    )


def rebuilt_by_parity(path: Path, parity_path: Path) -> bytes | None:
    """Return the bytes of a file that never changes, mended as far as its parity allows.

    Return None if it has no parity.
    """
    with suppress(OSError, RolloutdError), ExitStack() as files:
        file, stored = (
            each and files.enter_context(each) for each in map(disk.open_file, (path, parity_path))
        )
        if (
            file
            and stored
            and (parity := Parity.read(stored))
            and parity.length <= file.size() + stored.size() * 64
        ):
            data = bytearray(parity.header)
            for stripe in stripes(parity.length):
                found = _read_around_errors(file, stripe.start, stripe.stop - stripe.start)
                data += found.ljust(stripe.stop - stripe.start, b"\0")
                rebuilt, _ = stripe.decode(
                    parity.code, found, _read_around_errors(stored, stripe.at, stripe.size)
                )
                for at, shard in rebuilt.items():
                    data[at : at + len(shard)] = shard
            return bytes(data)
    return None


def _patches_for(file: File, parity: Parity) -> Patches | None:
    """Return the patches that the parity rebuilds for this file, or None if it is not this file's parity."""
    size, then = file.size(), frames.parse_head(parity.header[PREAMBLE_SIZE:])
    head = frames.parse_head(_read_around_errors(file, 0, FIRST_LABEL)[PREAMBLE_SIZE:])
    if head and (head.length < parity.length or (head.length == parity.length and then not in (head, None))):
        return None
    # Damage can leave nothing of a small archive to know it by, but then it has left its length or no header.
    if then is None:  # The copy of the head was wiped, since the archive was appended to.
        is_known = size > parity.length
    else:
        is_known = head == then if head else size == parity.length or size < FIRST_LABEL
    patches: Patches = {}
    for stripe in stripes(parity.length):
        if stripe.start > size + CHUNK:
            break
        data = _read_around_errors(file, stripe.start, stripe.stop - stripe.start)
        stored = _read_around_errors(parity.file, stripe.at, stripe.size)
        rebuilt, has_intact_shards = stripe.decode(parity.code, data, stored)
        patches |= rebuilt
        is_known |= has_intact_shards
    return patches if is_known and not _is_contradicted(file, parity, patches) else None


def _is_contradicted(file: File, parity: Parity, patches: Patches) -> bool:
    """Return whether something intact in the file shows that the parity is stale.

    That is a label or a frame that the patches would alter, or a state from another time that the archive was
    recompressed (sealed).
    """
    places = sorted(patches)
    for block, frame in _labelled(file) if patches else ():
        is_whole = crc32(frame) == block.label.crc
        start, stop = block.at, block.stop if is_whole else block.at + LABEL_SIZE
        for at in places[bisect_left(places, start - SHARD) : bisect_left(places, stop)]:
            piece = patches[at][max(0, start - at) : stop - at]
            if piece != _read_around_errors(file, max(start, at), len(piece)):
                return True
        if is_whole and not block.has_records and block.at >= parity.length:
            with suppress(ValueError, IndexError, UnknownFeatureError):
                return parse_state(frames.decompress(block.label, frame)[0][0]).loose.at != parity.length
            return True
    return False


def _labelled(file: File) -> Iterator[tuple[Block, bytes]]:
    """Yield each block whose label passes its checksum, with its frame, also beyond a broken label."""
    at, size = FIRST_LABEL, file.size()
    while at < size:
        if label := frames.parse_label(_read_around_errors(file, at, LABEL_SIZE)):
            block = Block(file, at, label, ORIGIN)
            yield block, _read_around_errors(file, at + LABEL_SIZE, label.compressed)
            at = block.stop
        else:
            found = _read_around_errors(file, at + 1, CHUNK + len(LABEL_START)).find(LABEL_START)
            at += 1 + (found if found >= 0 else CHUNK)
