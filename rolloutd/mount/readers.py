"""Serves reads for any number of open files in bounded memory: those used longest ago give theirs up."""

from typing import NamedTuple

from rolloutd.errors import BusyError, RolloutdError
from rolloutd.history.random_access import RandomAccess
from rolloutd.mount.growing import FromHistory, GrowingFile

_MEMORY = 256 << 20
_MOST_AT_HAND = 48  # each has a few files open
_ATTEMPTS = 3


class _AtHand(NamedTuple):
    access: RandomAccess
    life: int
    version: int

    def serves(self, file: GrowingFile, wanted: FromHistory) -> bool:
        """What was archived stays true. Anything else is only as good as the look that it came from."""
        archived = wanted.offset + wanted.size <= self.access.history.state.end.size
        return self.life == file.life and (archived or self.version == file.version)


class Readers:
    def __init__(self) -> None:
        self._at_hand: dict[int, _AtHand] = {}

    def read(self, handle: int, file: GrowingFile, offset: int, size: int) -> bytes:
        """All that was asked for, unless the file ends or is damaged first: few readers expect less."""
        pieces: list[bytes | memoryview] = []
        try:
            file.refresh()
            while size and (piece := self._piece(handle, file, offset, size)):
                pieces.append(piece)
                offset, size = offset + len(piece), size - len(piece)
            if size and file.unreadable_beyond:
                raise RolloutdError(f"{file.log.source}: it cannot be read to its end.")
        except (OSError, RolloutdError):
            if not pieces:
                raise
        self._make_room(handle)
        return b"".join(pieces)

    def close(self, handle: int) -> None:
        if at_hand := self._at_hand.pop(handle, None):
            at_hand.access.history.close()

    def _piece(self, handle: int, file: GrowingFile, offset: int, size: int) -> bytes | memoryview:
        for _ in range(_ATTEMPTS):
            wanted = file.locate(offset, size)
            if isinstance(wanted, bytes):
                return wanted
            try:
                life, access = file.life, self._access(handle, file, wanted)
                piece = access.read(*wanted)
                file.refresh()  # the agent may have started anew between the look and the read
                now = file.locate(offset, size)
                same = isinstance(now, FromHistory) and now.offset == wanted.offset and now.size >= len(piece)
                if piece and same and file.life == life:
                    return piece
            except BusyError:
                file.refresh()
            self.close(handle)
        raise BusyError(f"{file.log.source}: it is changing too quickly to be read.")

    def _access(self, handle: int, file: GrowingFile, wanted: FromHistory) -> RandomAccess:
        if (at_hand := self._at_hand.get(handle)) and at_hand.serves(file, wanted):
            return at_hand.access
        self.close(handle)
        access = RandomAccess(file.log.history())
        self._at_hand[handle] = _AtHand(access, file.life, file.version)
        return access

    def _make_room(self, handle: int) -> None:
        if handle in self._at_hand:
            self._at_hand[handle] = self._at_hand.pop(handle)
        if self._is_over():
            for each in self._at_hand.values():
                each.access.keep_only_the_last()
        while len(self._at_hand) > 1 and (len(self._at_hand) > _MOST_AT_HAND or self._is_over()):
            self.close(next(iter(self._at_hand)))

    def _is_over(self) -> bool:
        return sum(each.access.memory for each in self._at_hand.values()) > _MEMORY
