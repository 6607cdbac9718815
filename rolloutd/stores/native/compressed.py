"""A rollout that Codex, rolloutd or the user has compressed as `.jsonl.zst`, read as if it were plain."""

import mmap
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from rolloutd.errors import DamagedCompressedError
from rolloutd.fs.disk import CHUNK, File, Stamp
from rolloutd.zstd import reraise_if_out_of_memory, zstd

WINDOW_LOG = 27  # Codex refuses more
_LEVEL = 3
_KEPT_BEHIND = 64  # chunks, so that reading backwards seldom has to start again
_MAGIC = b"\x28\xb5\x2f\xfd"
_ONE_SEGMENT, _HAS_CHECKSUM = 0x20, 0x04
_REMEMBERED = 4096

_sound: dict[tuple[Stamp, int], int] = {}  # the sizes of files that have passed their checksums


def compress(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """One frame, with its size and checksum. Raises ZstdError unless the chunks add up to `size`."""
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
    """`read`, `chunks` and `size` are of the content. All else is of the file, which it does not own."""

    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.fd)
        self._file = file
        self._stream: Iterator[bytes] | None = None
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_KEPT_BEHIND)
        self._reached = 0

    @property
    def has_long_window(self) -> bool:
        head = self._file.read(0, 6).ljust(6, b"\0")
        return head.startswith(_MAGIC) and bool(head[4] & _ONE_SEGMENT or (head[5] >> 3) + 10 >= WINDOW_LOG)

    @property
    def may_be_ours(self) -> bool:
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
        """Returns the content's size. `read` alone may give bytes that the checksum then rejects."""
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
        self._stream, self._reached = None, 0
        self._recent.clear()

    def decompress(self) -> Iterator[bytes]:
        """All of it. What it gives is to be trusted only if it runs to its end."""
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
