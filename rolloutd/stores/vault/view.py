"""Opens the files of a backed-up log, whether its own archive or a multi-file pack holds it."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from rolloutd.archive import transitions
from rolloutd.archive.diff import split_lines
from rolloutd.archive.frames import Frame
from rolloutd.archive.names import Names
from rolloutd.archive.pack import Health, Member
from rolloutd.archive.record import MAX_SIZE
from rolloutd.archive.state import Position, State
from rolloutd.log.reading.identity import Edges
from rolloutd.log.reading.view import View
from rolloutd.platform.disk import File
from rolloutd.platform.scratch import MemoryFile
from rolloutd.stores.vault.packs import Packed, packs_in


class VaultView(View):
    """The open files of a log that is kept in the vault (the backup folder).

    Where a pack holds the log and the agent's file has changed since, a reader is given an archive of the
    packed bytes in memory. The code that reads it is then the same as for a log that was never packed.
    """

    def __init__(self, names: Names, find_packed: Callable[[], Packed | None], *, write: bool) -> None:
        self._find_packed = find_packed
        self.packed: Packed | None = None
        super().__init__(names, write=write)

    def _open_source(self) -> File | None:
        """Open the agent's file, if it exists. One whose name a folder has taken counts as deleted."""
        return super()._open_source() if self.names.has_source() else None

    def _interpret(self, file: File | None) -> None:
        self.packed = None if file else self._find_packed()
        if self.packed:
            status = self.source.stat() if self.source else None
            self.is_packed = is_as_packed(status, self.packed.member) and not os.path.lexists(
                self.names.aside
            )
        if self.packed and not (self.is_packed or self._write):
            file = MemoryFile(
                self.packed.pack.path, status_of(self.packed), partial(_archive_of, self.packed)
            )
        super()._interpret(file)

    @property
    def recorded(self) -> State:
        return transitions.packed(self.packed.member) if self.packed and self.is_packed else super().recorded

    @property
    def exists(self) -> bool:
        return super().exists or self.packed is not None

    @property
    def alterable(self) -> list[File]:
        return [self.archive.file] if self.archive and not self.packed else []

    def check_pack(self) -> None:
        if self.packed:
            pack = self.packed.pack
            self.packed.read()
            with suppress(FileNotFoundError):  # It has been merged into a pack that was checked then.
                health = packs_in(pack.path.parent).health_of(pack)
                if health != Health.DAMAGED or not pack.lost_members():
                    pack.require_sound(health)

    def is_reproduced_by_pack(self) -> bool:
        """Return whether an undamaged pack (a multi-file archive) holds the agent's file, to the byte."""
        if not (self.packed and self.is_packed and self.source):
            return False
        pack, data = self.packed.pack, self.packed.read()
        pack.require_sound(packs_in(pack.path.parent).health_of(pack))
        return self.source.read(0, len(data) + 1) == data

    def unpacked(self) -> bytes | None:
        return self.packed and _archive_of(self.packed)


def is_as_packed(source: os.stat_result | None, member: Member) -> bool:
    """Return whether the agent's file is gone, or has the size and the date that it was packed with."""
    return source is None or (
        source.st_size == member.size and source.st_mtime_ns in (member.mtime_ns, member.restored_ns)
    )


def status_of(packed: Packed) -> os.stat_result:
    return os.stat(packed.pack.path.parent)


def _archive_of(packed: Packed) -> bytes:
    """Build an archive in memory that holds a packed file, and return its bytes."""
    from rolloutd.archive.encoder import Encoder  # Only a session that is resumed or changed needs these.
    from rolloutd.archive.writer import archive_in_memory

    data, frame, blocks, end = packed.read(), Frame(), [], Position()
    for encoded, piece, lines in Encoder(end).encode(split_lines([data], MAX_SIZE)):
        frame.add(encoded, len(piece), lines)
        end = end.plus(1, lines, len(piece))
        if frame.full or end.size == len(data):
            blocks.append(frame.finish())
            frame = Frame()
    state = transitions.unpacked(
        packed.member, end, Edges().then(data).digest, mid_line=data[-1:] not in (b"", b"\n")
    )
    return archive_in_memory(blocks, state)
