"""Finds and repairs damaged packs (multi-file archives).

Mending needs the lock that `packs_lock` takes.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from rolloutd.archive.names import Names
from rolloutd.archive.pack import (
    Builder,
    Health,
    Member,
    Pack,
)
from rolloutd.archive.parity import Parity
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.log import Log
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically
from rolloutd.stores.packing import is_latest, packs_folder, publish, renew_parity, unlink_pack
from rolloutd.stores.vault.mirrors import (
    mirror_of,
)
from rolloutd.stores.vault.packs import packs_in
from rolloutd.stores.vault.read import VaultLog

DAMAGED = ".damaged"  # `repair` adds this to the name of a pack that has lost a file for good.


class Mending(NamedTuple):
    """The result of repairing a pack, or in a dry run, the result that a repair would have."""

    pack: Path
    is_only_parity: bool = False
    # So many unreadable files were found elsewhere. It is None if the pack was sound or parity healed it.
    mended: int | None = None
    lost: Sequence[str] = ()  # These are the names of the unreadable files that were found nowhere.


def needs_mending(pack: Pack) -> bool:
    """Return whether a pack (a multi-file archive) or its error-correction file is damaged."""
    if pack.health() != Health.SOUND:
        return True
    with ExitStack() as files:
        file, stored = (
            each and files.enter_context(each) for each in map(disk.open_file, (pack.path, pack.parity))
        )
        parity = stored and Parity.read(stored)
        return bool(file and stored) and not (file and parity and parity.is_sound_for(file, no_heartbeat))


def mend(pack: Pack, heartbeat: Heartbeat, *, dry_run: bool) -> Mending:
    """Repair a pack from its error-correction data, or else rewrite it with the files still readable.

    An unreadable member is looked for in the agent's files. A pack that has lost a file for good is kept
    under another name.
    """
    pack.require_known_version()
    if (health := pack.health()) != Health.DAMAGED:
        if health == Health.HEALABLE and not dry_run:
            write_atomically(pack.path, [pack.healed_bytes()])
        if not dry_run and pack.parity.exists():
            renew_parity(pack)
        return Mending(pack.path, health == Health.SOUND)
    packs, unreadable, builder, lost = packs_in(pack.path.parent), set(pack.lost_members()), Builder(), []
    for member in (each for each in pack.members if is_latest(packs, pack, each)):
        if (data := _found_elsewhere(member) if member in unreadable else pack.read(member)) is None:
            lost.append(member.name)
        else:
            builder.add(member, data)
    if not dry_run:
        if builder.members:
            publish(builder, heartbeat, parity=True)
        if lost or not pack.has_its_list:
            for path in filter(os.path.lexists, (pack.path, pack.parity)):
                disk.rename(path, path.with_name(path.name.replace(".tar.zst", f".tar.zst{DAMAGED}")))
        unlink_pack(pack)
    return Mending(pack.path, False, len(unreadable) - len(lost), lost)


def _found_elsewhere(member: Member) -> bytes | None:
    """Return the bytes of a pack's unreadable file from another copy, or None if no checksum matches.

    They are read from the start of the agent's file, or of an archive that an import made.
    """
    top, _, rest = member.name.partition("/")
    source = Path.home() / rest if top == "home" else Path("/", rest)
    with (
        suppress(OSError, RolloutdError),
        Log(Names(source, mirror_of(source.parent) or source.parent)).history() as history,
    ):
        data = b"".join(history.chunks(0, member.size))
        return data if xxhash.xxh3_64_intdigest(data) == member.sum else None
    return None


def damaged_packs() -> list[Path]:
    """Return the packs (multi-file archives) that `repair` has set aside as damaged."""
    return sorted(packs_folder().glob(f"*{DAMAGED}"))


def damaged_packs_naming(logs: Iterable[Log]) -> list[Path]:
    """Return the packs (multi-file archives) that `repair` set aside and that list any of these logs."""
    names = {log.name_in_packs for log in logs if isinstance(log, VaultLog)}
    return [path for path in damaged_packs() if any(each.name in names for each in Pack(path).members)]


def problems_with_packs() -> Iterator[Exception]:
    """Read every pack from the disk, and yield an error for each that is damaged or of a later version."""
    for pack in packs_in(packs_folder()).packs:
        try:
            pack.require_sound()
        except (OSError, RolloutdError) as error:
            yield error
