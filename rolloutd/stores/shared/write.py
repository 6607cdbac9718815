"""Changes this machine's *share*: its own subfolder of the sync folder.

New packs come first, then the head file that lists them, and only then are the old ones unlinked. So a kill
leaves the share as it was, and another machine can always tell whether all of it has arrived.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from rolloutd.archive.pack import FRAME_SIZE, NAME, Health, InPack, Member, Pack, in_builders
from rolloutd.archive.pack_files import write_pack
from rolloutd.errors import RefusedError
from rolloutd.heartbeat import no_heartbeat
from rolloutd.jsonline import dump
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically
from rolloutd.stores.shared.read import HEAD, VERSION, Head, Share, SharedPack, file_of_piece, name_of_piece

_PIECE_SIZE = FRAME_SIZE // 4
_MOST_SMALL_PACKS = 16

Piece = tuple[Member, InPack | bytes]


def pieces_of(about: Member, text: Iterable[bytes], offset: int = 0) -> Iterator[Piece]:
    """Cut a file's text, from an offset on, into pieces for syncing. Even an empty file gets one."""
    held = bytearray()
    for chunk in text:
        held += chunk
        while len(held) > _PIECE_SIZE:
            yield about._replace(name=name_of_piece(about.name, offset)), bytes(held[:_PIECE_SIZE])
            del held[:_PIECE_SIZE]
            offset += _PIECE_SIZE
    if held or not offset:
        yield about._replace(name=name_of_piece(about.name, offset)), bytes(held)


def write_pieces(folder: Path, pieces: Iterable[Piece]) -> list[Path]:
    """Write pieces of files to new packs in the sync folder, which count only once its list names them."""
    return [write_pack(each, folder, no_heartbeat, parity=False) for each in in_builders(pieces)]


def drop_damaged(share: Share) -> bool:
    """Read every pack in this machine's subfolder of the sync folder, and return whether any was damaged.

    Those are unlinked, to be written anew.
    """
    damaged = [each.path for each in share.packs if each.health() != Health.SOUND]
    for path in damaged:
        disk.unlink(path)
    return bool(damaged)


def _require_sound(pack: Pack) -> None:
    if pack.health() != Health.SOUND:
        disk.unlink(pack.path)
        raise RefusedError(
            f"{pack.path}: it was damaged. Sync again, which writes it anew, and check the disk."
        )


def packs_without(share: Share, dropped: Collection[str]) -> list[Path]:
    """Return this machine's packs in the sync folder, rewriting any that hold a dropped file without it.

    Once there are many, the latest small ones are merged too.
    """
    live = {piece for name, log in share.files.items() if name not in dropped for piece in log.pieces}
    merged, paths = _due_for_merging(share.packs), []
    for pack in share.packs[: len(share.packs) - len(merged)]:
        kept = [(each, piece) for each in pack.members if (piece := InPack(pack, each)) in live]
        if len(kept) == len(pack.members):
            paths.append(pack.path)
        else:
            _require_sound(pack)
            paths += write_pieces(share.folder, kept)
    joined = defaultdict[str, list[tuple[Member, bytes]]](list)
    for pack in merged:
        _require_sound(pack)
        for each in (each for each in pack.members if InPack(pack, each) in live):
            joined[file_of_piece(each.name)[0]].append((each, pack.read(each)))
    pieces = (
        piece
        for name, own in joined.items()
        for piece in pieces_of(
            own[-1][0]._replace(name=name), (text for _, text in own), file_of_piece(own[0][0].name)[1]
        )
    )
    return paths + write_pieces(share.folder, pieces)


def _due_for_merging(packs: list[SharedPack]) -> list[SharedPack]:
    """Return the latest packs to merge, back to one that is much larger than all after it together."""
    count, size = 0, 0
    for pack in reversed(packs):
        if size + pack.size > 2 * FRAME_SIZE or (count >= _MOST_SMALL_PACKS // 2 and pack.size > 2 * size):
            break
        count, size = count + 1, size + pack.size
    is_many = sum(each.size < FRAME_SIZE for each in packs) >= _MOST_SMALL_PACKS
    return packs[-count:] if is_many and count >= _MOST_SMALL_PACKS // 2 else []


def write_head(folder: Path, token: str, packs: Iterable[Path]) -> Head:
    head = Head(token, {each.name: each.stat().st_size for each in packs})
    write_atomically(folder / HEAD, [dump({"version": VERSION, **head._asdict()}), b"\n"])
    return head


def sweep(folder: Path, head: Head) -> None:
    """Unlink this machine's packs in the sync folder that `head` no longer lists, and half-written files."""
    for name in set(os.listdir(folder)).difference(head.packs):
        if NAME.fullmatch(name) or (name.startswith(".rolloutd-") and name.endswith(".new")):
            disk.unlink(folder / name)
