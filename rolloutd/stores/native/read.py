"""Reads a Codex log (a "rollout"), whether it is plain or compressed.

A rollout that Codex, rolloutd or the user has compressed as `.jsonl.zst` is read as if it were plain. Where
both forms exist the plain one wins, as it does for Codex.
"""

import mmap
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

from rolloutd.archive.names import ASIDE, PIN, Names
from rolloutd.archive.state import State
from rolloutd.errors import DamagedCompressedError, RolloutdError
from rolloutd.log.reading.full_file import FullFile
from rolloutd.log.reading.identity import Edges
from rolloutd.log.reading.log import HEAD, Log
from rolloutd.log.reading.reader import History
from rolloutd.log.reading.tail import Tail
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import CHUNK, File, Stamp
from rolloutd.platform.folders import state_folder
from rolloutd.policy.facts import Condition, Facts
from rolloutd.zstd import reraise_if_out_of_memory, zstd

WINDOW_LOG = 27  # Codex refuses more
_LEVEL = 3
_KEPT_BEHIND = 64  # chunks, so that reading backwards seldom has to start again
_MAGIC = b"\x28\xb5\x2f\xfd"
_ONE_SEGMENT, _HAS_CHECKSUM = 0x20, 0x04
_REMEMBERED = 4096

_sound: dict[tuple[Stamp, int], int] = {}  # the sizes of files that have passed their checksums
SUFFIX = ".zst"
ROLLOUT = re.compile(r"rollout-.{,230}\.jsonl", re.DOTALL)  # only Codex reads its logs compressed


def compress(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Yield the chunks compressed as one zstd frame, with its content size and checksum.

    Raise ZstdError unless the chunks add up to `size`.
    """
    option = zstd.CompressionParameter
    compressor = zstd.ZstdCompressor(
        options={
            option.compression_level: _LEVEL,
            option.window_log: WINDOW_LOG,
            option.enable_long_distance_matching: 1,
            option.checksum_flag: 1,
        }
    )
    compressor.set_pledged_input_size(size)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


class Decompressed(File):
    """A zstd file that is read as if it were plain.

    `read`, `chunks` and `size` apply to the decompressed content. Everything else applies to the compressed
    file, which this object does not own.
    """

    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.fd)
        self._file = file
        self._stream: Iterator[bytes] | None = None
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_KEPT_BEHIND)
        self._reached = 0

    @property
    def has_long_window(self) -> bool:
        """Return whether the first frame's window covers its whole content, or reaches Codex's limit."""
        head = self._file.read(0, 6).ljust(6, b"\0")
        return head.startswith(_MAGIC) and bool(head[4] & _ONE_SEGMENT or (head[5] >> 3) + 10 >= WINDOW_LOG)

    @property
    def may_be_ours(self) -> bool:
        """Return whether rolloutd may have compressed this file: it has a long window and a checksum."""
        return self.has_long_window and bool(self._file.read(4, 1)[0] & _HAS_CHECKSUM)

    @property
    def memory(self) -> int:
        return min(self._reached, 1 << WINDOW_LOG) + len(self._recent) * CHUNK

    def size(self) -> int:
        return self.check() if self._declared_size is None else self._declared_size

    @cached_property
    def _declared_size(self) -> int | None:
        total = at = 0
        with suppress(zstd.ZstdError, ValueError), mmap.mmap(self.fd, 0, access=mmap.ACCESS_READ) as mapped:
            while at < len(mapped):
                with memoryview(mapped)[at:] as rest:
                    if (size := zstd.get_frame_info(rest).decompressed_size) is None:
                        return None
                    total, at = total + size, at + zstd.get_frame_size(rest)
            return total
        return None

    def check(self) -> int:
        """Verify the file's checksum, and return the size of its content.

        `read` alone may give bytes that the checksum then rejects. A file that has passed is not read again.
        """
        status = self.stat()
        key = Stamp.of(status), status.st_ctime_ns
        if (size := _sound.get(key)) is None:
            self.read(1 << 62, 1)
            if len(_sound) > _REMEMBERED:
                _sound.clear()
            size = _sound[key] = self._reached
        return size

    def read(self, offset: int, size: int) -> bytes:
        # After an error the next read must fail too, not look like the end of the file.
        stream, self._stream = self._stream, None
        if stream is None or (self._recent and offset < self._recent[0][0]):
            stream, self._reached = self.decompress(), 0
            self._recent.clear()
        pieces = [data[max(0, offset - at) : offset + size - at] for at, data in self._within(offset, size)]
        while self._reached < offset + size and (data := next(stream, b"")):
            at, self._reached = self._reached, self._reached + len(data)
            self._recent.append((at, data))
            if self._reached > offset:
                pieces.append(data[max(0, offset - at) : offset + size - at])
        self._stream = stream
        return b"".join(pieces)

    def _within(self, offset: int, size: int) -> Iterator[tuple[int, bytes]]:
        return ((at, data) for at, data in self._recent if at - size < offset < at + len(data))

    def forget_content(self) -> None:
        """Free the memory that decompression holds. The next read starts again from the beginning."""
        self._stream, self._reached = None, 0
        self._recent.clear()

    def decompress(self) -> Iterator[bytes]:
        """Yield the whole content. What is yielded can be trusted only if the iterator runs to its end."""
        at, rest, length = 0, b"", self._file.size()
        while rest or at < length:
            frame = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
            while not frame.eof:
                data, rest = rest, b""
                if frame.needs_input and not data:
                    if not (data := self._file.read(at, CHUNK)):
                        raise DamagedCompressedError(self.path, 1, "it is cut short")
                    at += len(data)
                try:
                    content = frame.decompress(data, CHUNK)
                except zstd.ZstdError as error:
                    reraise_if_out_of_memory(error)
                    raise DamagedCompressedError(
                        self.path, 1, "it is not zstd, or fails its checksum"
                    ) from None
                if content:
                    yield content
            rest = frame.unused_data


def plain_name(name: str) -> str:
    """Return a compressed Codex log's name without `.zst`. Any other name is returned as it is."""
    plain = name.removesuffix(SUFFIX)
    return plain if plain != name and ROLLOUT.fullmatch(plain) else name


def compressed_path(names: Names) -> Path:
    return names.source.with_name(names.source.name + SUFFIX)


def restored_marks(names: Names) -> tuple[Path, Path]:
    """Return the two paths at which a marker file may say that the user decompressed this Codex log.

    A Codex log has no archive to note that in. Releases up to 0.1.0 left the marker at the second path.
    """
    beside = names.scratch.with_suffix(".restored")
    return state_folder() / "restored" / names.source.name, beside


class NativeView(View):
    """A Codex log's open files: the plain one, the compressed one, and a plain one awaiting deletion."""

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        try:
            file = self._open(compressed_path(names))
            self.compressed = Decompressed(file) if file else None
            if self.compressed:  # its stream refers back to it, and would hold its window until a collection
                self._files.callback(self.compressed.forget_content)
            self.set_aside = self._open(names.aside)  # the plain file, until its grace period is over
        except BaseException:
            self.close()
            raise

    def _resolve(self, state: State) -> State:
        return state

    @property
    def original(self) -> File | None:
        return self.source or self.compressed or self.set_aside

    @property
    def exists(self) -> bool:
        return self.original is not None

    @property
    def alterable(self) -> list[File]:
        return [self.original] if self.original else []

    @property
    def has_pending_change(self) -> bool:
        return bool(self.set_aside or (self.source and self.compressed))


class _CheckedTail(Tail):
    """A reader for a Codex log that nobody writes to, which therefore needs no check for an overwrite."""

    def read(self, at: int, size: int) -> bytes:
        if isinstance(self.file, Decompressed):
            self.file.check()
        return self.file.read(at, size)


class _NativeHistory(History):
    def __init__(self, names: Names, open_view: Callable[[], View]) -> None:
        super().__init__(names, open_view)
        self._compressed = original if isinstance(original := self.view.original, Decompressed) else None
        if original and not self.view.source:
            try:
                self.size = original.size()
            except BaseException:
                self.close()
                raise
            self.tails = [_CheckedTail(original, 0, self.size, Edges(), True, self._later)]

    @property
    def is_stored(self) -> bool:
        return self.view.source is None

    @property
    def memory(self) -> int:
        return self._compressed.memory if self._compressed else 0

    def glimpse(self) -> Iterator[bytes]:
        return self._compressed.chunks(0, self.size) if self._compressed else self.chunks()


class NativeLog(Log):
    """A Codex log, which has no archive and is either plain or compressed as `.jsonl.zst`."""

    store = "native"
    refusal = "this is a compressed Codex rollout. Give it the codex profile."

    def main_files(self) -> tuple[Path, ...]:
        return self.source, compressed_path(self.names), self.names.aside

    def method_in_use(self) -> str | None:
        return "native" if any(map(os.path.lexists, self.main_files()[1:])) else None

    def _open(self, names: Names, write: bool) -> NativeView:
        return NativeView(names)

    def history(self) -> History:
        return _NativeHistory(self.names, self.view)

    def _stored_head(self) -> bytes:
        """Return the log's first bytes by decompressing one block, since a listing asks this of every log."""
        with (
            suppress(zstd.ZstdError, FileNotFoundError),
            open(f"{self.source}{SUFFIX}", "rb", buffering=0) as file,
        ):
            frame, head = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), b""
            while not (head or frame.eof) and (data := file.read(32 << 10)):
                head = frame.decompress(data, HEAD)
            return head
        return super()._stored_head()

    def full_file(self, history: History) -> FullFile:
        return FullFile(history.size, history.chunks, not history.is_stored, [])

    def is_shrunk(self, history: History) -> bool:
        """Return whether rolloutd may have compressed this Codex log.

        What Codex compressed by itself does not count.
        """
        original = history.view.original
        return original.may_be_ours if isinstance(original, Decompressed) else history.is_stored

    def facts_of(self, view: View) -> Facts:
        assert isinstance(view, NativeView)
        facts, original = super().facts_of(view), view.original
        files = filter(None, (view.source, view.compressed, view.set_aside))
        facts = facts._replace(source_bytes=sum(disk.allocated(each.stat()) for each in files), lag=0)
        if original and not view.source:
            return _compressed_facts(facts, original, view.compressed)
        if any(map(os.path.lexists, restored_marks(self.names))):
            return facts._replace(form=Condition.RESTORED, restored=True)
        return facts

    def listed_facts(self) -> Facts | None:
        """Return the log's sizes and state, by a shortcut if only its compressed file exists.

        Most Codex logs lie like that, compressed as one frame.
        """
        name, entries = self.source.name, self.listing.entries if self.listing else ()
        if name + SUFFIX not in entries or name in entries or name + ASIDE in entries:
            return self.facts()
        with (
            suppress(OSError, RolloutdError),
            disk.open_file(compressed_path(self.names)) or nullcontext() as file,
        ):
            if file and not disk.why_not_ours(status := file.stat()) and name + PIN not in entries:
                return _compressed_facts(
                    Facts(self.source, source_bytes=disk.allocated(status)),
                    found := Decompressed(file),
                    found,
                )
        return self.facts()

    def _source_status(self) -> os.stat_result | None:
        return disk.lstat(self.source) or disk.lstat(compressed_path(self.names))


def _compressed_facts(facts: Facts, original: File, compressed: Decompressed | None) -> Facts:
    """Fill in the size, date and state of a Codex log whose plain file is gone, or is about to go."""
    status, can_gain = original.stat(), compressed and not compressed.has_long_window
    return facts._replace(
        mtime=status.st_mtime,
        stamp=disk.Stamp.of(status),
        form=Condition.COMPRESSED,
        history_size=original.size(),
        unexamined=status.st_size if can_gain else 0,
    )
