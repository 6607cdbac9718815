"""Puts a new pack on the disk."""

import os
from pathlib import Path

from rolloutd.archive.pack import NAME, Builder, Pack, forget_frames
from rolloutd.archive.parity import encode_parity
from rolloutd.errors import RefusedError, about
from rolloutd.heartbeat import Heartbeat
from rolloutd.platform import disk
from rolloutd.platform.scratch import Scratch, write_atomically

_SCRATCH = ".rolloutd-pack.new"


def write_pack(builder: Builder, folder: Path, heartbeat: Heartbeat, *, parity: bool) -> Path:
    """Write a pack, and give it its name only once every file in it has been read back from the disk."""
    with about(folder), Scratch(folder / _SCRATCH) as scratch:
        scratch.extend(builder.finish())
        scratch.read_back()
        forget_frames()
        written = Pack(scratch.path)
        if written.members != builder.members:
            raise RefusedError(f"{folder}: a new pack read back wrongly, so it was not used. Check the disk.")
        for member in (each for each in written.members if each.frame not in builder.copied):
            written.read(member)
            heartbeat(0)
        forget_frames()
        last = max((int(found[1]) for found in map(NAME.match, os.listdir(folder)) if found), default=0)
        path = folder / f"{last + 1:08}-{scratch.sum:016x}.tar.zst"
        if parity:
            write_parity(scratch, path)
        scratch.publish(path, replace=True)  # The name is new, and FAT has no other way to rename.
    return path


def write_parity(file: disk.File, pack: Path) -> None:
    write_atomically(pack.with_name(f"{pack.name}.parity"), encode_parity(file, file.size()))
