"""A history's text without what its deltas merely copy, for a search that is too slow to read it all."""

from collections.abc import Iterator

from rolloutd.archive.reader import Piece
from rolloutd.history.reader import History

_MARGIN = 8192  # of what is copied, on each side of what is new: more than a private key takes
_BATCH = 1 << 20


def novel_text(history: History) -> Iterator[bytes]:
    """In batches that overlap by the margin, unless they end with a line."""
    held, size = list[bytes](), 0
    for chunk in _chunks(history):
        held.append(chunk)
        if (size := size + len(chunk)) >= _BATCH:
            data = b"".join(held)
            end = data.rfind(b"\n") + 1
            yield data[: end or None]
            held = [data[end:] if end else data[-_MARGIN:]]
            size = len(held[0])
    yield b"".join(held)


def _chunks(history: History) -> Iterator[bytes]:
    for piece in history.pieces():
        yield from _new_parts(piece)
    for tail in history.tails:
        yield from tail.chunks()


def _new_parts(piece: Piece) -> Iterator[bytes]:
    at = 0
    for copy in piece.record.copies:
        if copy.length > 3 * _MARGIN:
            yield piece.data[at : copy.at + _MARGIN] + b"\n"
            at = copy.at + copy.length - _MARGIN
    yield piece.data[at:]
