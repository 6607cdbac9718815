"""Writes packs (archives of many idle files), merges small ones, and takes files out of them.

A pack never changes. A new one is written, read back and compared before anything else is unlinked, so a kill
at any point leaves at worst a second copy. Every function here needs the lock that `packs_lock` takes, which
comes before the lock of any project.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive.pack import (
    FRAME_SIZE,
    VERSION,
    Builder,
    Health,
    InPack,
    Member,
    Pack,
    in_builders,
)
from rolloutd.archive.pack_files import write_pack, write_parity
from rolloutd.archive.parity import parity_size
from rolloutd.errors import RefusedError, RolloutdError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.log import Log
from rolloutd.platform import disk
from rolloutd.platform.lock import LOCK_NAME, folder_lock
from rolloutd.policy.facts import Facts
from rolloutd.policy.packing import is_packable
from rolloutd.stores.vault.mirrors import (
    lock_folder_of,
    remember_vault,
    require_vault,
    vault_folder,
)
from rolloutd.stores.vault.packs import PACKS, Packs, packs_in
from rolloutd.stores.vault.read import VaultLog
from rolloutd.units import MiB, format_size, in_blocks

_MERGED_AT_ONCE = 4  # So many packs of like size make one, and so each byte is rewritten only a few times.
_FRAMES_TRIED = 3
_SMALLEST_TIER = 1 << 20


class Candidate(NamedTuple):
    """A file that is due to go into a pack (a multi-file archive), with its state when it was chosen."""

    log: VaultLog
    facts: Facts
    session: str
    profile: str


def candidates_among(
    logs: Sequence[Log], facts: Sequence[Facts], session: str, profile: str
) -> list[Candidate]:
    """Return a candidate for packing for each of a session's logs that has an entry in `facts`.

    Only logs that belong in the vault (the backup folder) count.
    """
    due = {each.path: each for each in facts}
    return [
        Candidate(log, due[log.source], session, profile)
        for log in logs
        if isinstance(log, VaultLog) and log.source in due
    ]


def packs_folder() -> Path:
    return Path(vault_folder(), PACKS)


def packs_lock(*, wait: bool = True) -> AbstractContextManager[None]:
    """Return a context manager that locks the backup folder's packs, if that folder exists."""
    return folder_lock(Path(vault_folder()), wait=wait) if os.path.isdir(vault_folder()) else nullcontext()


def start_mirrors(candidates: Iterable[Candidate]) -> None:
    """Make the top-level folders of the vault (the backup folder) under which these files belong.

    Each folder is given a lock file, since a backup might leave out an empty folder.
    """
    require_vault()
    for folder in {each.log.names.archive_folder for each in candidates}:
        top = next(each for each in (folder, *folder.parents) if each.parent == Path(vault_folder()))
        if not os.path.lexists(top / LOCK_NAME):
            disk.make_folders(top)
            with folder_lock(top):
                disk.sync_folder(top)
    remember_vault()


def pack_files(candidates: Iterable[Candidate], heartbeat: Heartbeat, *, parity: bool) -> set[Path]:
    """Pack these files in their order, one pack at a time, and return the paths of those that were packed.

    A file that has changed since the plan, or that cannot be read, is left as it is.
    """
    builder, taken, done = Builder(), list[tuple[Candidate, disk.Stamp | None]](), set[Path]()

    def finish() -> None:
        publish(builder, heartbeat, parity=parity)
        _drop_archives(taken)
        done.update(each.log.source for each, _ in taken)

    for each in candidates:
        with suppress(OSError, RolloutdError):
            stamp = disk.stamp(each.log.names.archive) if each.facts.is_stored else None
            if found := _with_archive(each) if stamp else _without_archive(each):
                builder.add(*found)
                taken.append((each, stamp))
        heartbeat(each.facts.lag)
        if builder.is_full:
            finish()
            builder, taken = Builder(), []
    if taken:
        finish()
    return done


def pack_arrivals(arrivals: Iterable[tuple[Candidate, Log]], heartbeat: Heartbeat, *, parity: bool) -> None:
    """Pack other machines' copies of files that this machine does not have.

    Each pair has the candidate that names the file here, and the other machine's log that gives its bytes.
    """

    def pieces() -> Iterator[tuple[Member, InPack | bytes]]:
        for candidate, theirs in arrivals:
            mtime_ns, mode = round(candidate.facts.last_written * 1e9), 0o600
            if (content := theirs.whole_in_pack()) is None:
                with theirs.history() as history:
                    text = b"".join(history.chunks())
            else:
                mode = content.member.mode & 0o777
            yield _member(candidate)._replace(mtime_ns=mtime_ns, mode=mode, imported=True), content or text
            heartbeat(1)

    for builder in in_builders(pieces()):
        publish(builder, no_heartbeat, parity=parity)


def estimate_packs(candidates: Sequence[Candidate], *, parity: bool) -> int:
    """Estimate the disk space of packs with these files, by packing a few runs of neighbours in memory."""
    total, tried, size = sum(each.facts.history_size + 1 for each in candidates), 0, 0
    step, reached = (
        max(FRAME_SIZE, total // _FRAMES_TRIED + 1),
        accumulate(each.facts.history_size + 1 for each in candidates),
    )
    builder = Builder()
    for each, end in zip(candidates, reached, strict=True):
        if (end - each.facts.history_size - 1) % step < FRAME_SIZE:
            with suppress(OSError, RolloutdError):
                if found := _with_archive(each) if each.facts.is_stored else _without_archive(each):
                    builder.add(*found)
                    tried += len(found[1]) + 1
    if tried:
        size = sum(map(len, builder.finish())) * total // tried
    return in_blocks(size) + parity * in_blocks(parity_size(size))


def _member(candidate: Candidate) -> Member:
    return Member(candidate.log.name_in_packs, candidate.session, candidate.profile)


def _without_archive(candidate: Candidate) -> tuple[Member, bytes] | None:
    """Return the pack entry and the bytes for a file that has no archive, from the agent's folder.

    Return None if the file is gone, has changed since the plan, or is already stored.
    """
    if candidate.facts.is_stored or not (file := disk.open_file(candidate.log.source)):
        return None
    with file:
        data, status = file.read(0, candidate.facts.size + 1), file.stat()
    if (
        disk.Stamp.of(status) != candidate.facts.stamp
        or len(data) != status.st_size
        or candidate.log.packed()
    ):
        return None
    return _member(candidate)._replace(
        mtime_ns=disk.Stamp.of(status).mtime_ns, mode=status.st_mode & 0o777
    ), data


def _with_archive(candidate: Candidate) -> tuple[Member, bytes] | None:
    """Return the pack entry and the bytes for a file, from its archive.

    Return None unless the archive holds just one version, and the agent's file is the same or is gone.
    """
    with candidate.log.history() as history:
        state, source, archive = history.state, history.view.source, history.view.archive
        facts = candidate.log.facts_of(history.view)
        if archive is None or not is_packable(facts) or facts.stamp != candidate.facts.stamp:
            return None
        archive.check_frames()
        archive.require_unhealed()
        data = b"".join(history.chunks())
        if history.gaps().any or (source and source.read(0, len(data) + 1) != data):
            return None
    dates = state.mtime_ns, state.newest_ns, state.restored_ns
    return Member(*_member(candidate)[:3], *dates, state.mode or 0o600, state.imported), data


def _drop_archives(taken: list[tuple[Candidate, disk.Stamp | None]]) -> None:
    """Unlink the single-file archives whose contents are now verified to be in a pack.

    An archive that has gained lines meanwhile stays, and takes precedence over the pack.
    """
    archived = ((each.log.names, stamp) for each, stamp in taken if stamp)
    for project, group in groupby(archived, lambda each: lock_folder_of(each[0].archive_folder)):
        with folder_lock(project):
            for names, stamp in group:
                if disk.stamp(names.archive) == stamp and not os.path.lexists(names.aside):
                    disk.unlink(names.parity)
                    disk.unlink(names.archive)
                folder = names.archive_folder
                with suppress(OSError):
                    while folder != project:
                        folder.rmdir()
                        folder = folder.parent


def publish(builder: Builder, heartbeat: Heartbeat, *, parity: bool) -> None:
    disk.make_folders(packs_folder())
    write_pack(builder, packs_folder(), heartbeat, parity=parity)


def unlink_pack(pack: Pack) -> None:
    """Unlink a pack (a multi-file archive) and its parity (its error-correction file).

    The parity goes first, since that of a small pack can rebuild all of it.
    """
    disk.unlink(pack.parity)
    disk.unlink(pack.path)
    disk.sync_folder(pack.path.parent)


def _rewrite(pack: Pack, is_kept: Callable[[Member], bool], heartbeat: Heartbeat) -> None:
    """Rewrite an undamaged pack with only the files that `is_kept` accepts and no later pack has.

    A frame that loses no member is copied as it is.
    """
    pack.require_sound()
    builder, packs = Builder(), packs_in(pack.path.parent)
    for members in pack.by_frame.values():
        if kept := {each: each for each in members if is_kept(each) and is_latest(packs, pack, each)}:
            builder.add_from(pack, kept)
        heartbeat(0)
    if builder.members:
        publish(builder, heartbeat, parity=pack.parity.exists())
    unlink_pack(pack)


def is_latest(packs: Packs, pack: Pack, member: Member) -> bool:
    found = packs.find(member.name)
    return found is not None and found.pack.path == pack.path


def packs_holding(logs: Iterable[Log]) -> list[Pack]:
    """Return the packs (multi-file archives) that have a copy of any of these logs, the oldest first."""
    found = {each.pack for log in logs if isinstance(log, VaultLog) for each in log.packed_copies()}
    return sorted(found, key=lambda each: each.path)


def require_rewritable(logs: Iterable[Log]) -> None:
    """Raise unless these logs can be taken out of their packs.

    Each of those packs must be sound, and the disk must have room to write it again.
    """
    for pack in packs_holding(logs):
        pack.require_sound()
        if (free := disk.free_space(pack.path.parent)) < (
            needed := pack.length + parity_size(pack.length) + MiB
        ):
            raise RefusedError(
                f"{pack.path}: writing this pack anew needs {format_size(needed)}, and only "
                f"{format_size(free)} is free. Nothing was changed. Make room, and run this again."
            )


def take_out_of_packs(logs: Collection[Log], heartbeat: Heartbeat) -> None:
    """Remove these logs from the packs that have them, by writing those packs again without them."""
    names = {log.name_in_packs for log in logs if isinstance(log, VaultLog)}
    for pack in packs_holding(logs):
        _rewrite(pack, lambda each: each.name not in names, heartbeat)
    _sweep()


def _sweep() -> None:
    """Unlink what a killed process has left: half-written files, and parity whose pack never got its name."""
    with suppress(FileNotFoundError):
        names = set(os.listdir(packs_folder()))
        for name in names:
            if name.endswith(".new") or (
                name.endswith(".parity") and name.removesuffix(".parity") not in names
            ):
                disk.unlink(packs_folder() / name)


def tidy(heartbeat: Heartbeat, *, parity: bool) -> Iterator[Exception]:
    """Drop outdated copies of files from the packs, merge small packs, and add missing parity.

    Yield an error for each pack that is not sound enough to be rewritten.
    """
    _sweep()
    failed = set[Path]()
    while chosen := _due_for_rewriting(packs := packs_in(packs_folder()), failed):
        try:
            for pack in chosen:
                failed.add(pack.path)
                pack.require_sound()
                failed.remove(pack.path)
        except RolloutdError as error:
            yield error
            continue
        _merge(packs, chosen, heartbeat, parity=parity) if chosen[1:] else _rewrite(
            chosen[0], bool, heartbeat
        )
    for pack in packs.packs:
        if parity and pack.version == VERSION and not pack.parity.exists() and pack.health() == Health.SOUND:
            renew_parity(pack)


def _due_for_rewriting(packs: Packs, failed: set[Path]) -> list[Pack]:
    """Return the packs to rewrite next, leaving out those in `failed`.

    That is several small packs of like size, or else one pack with a file that a later pack has too. The list
    is empty if nothing is due.
    """
    usable, tiers = (
        [each for each in packs.packs if each.path not in failed],
        defaultdict[int, list[Pack]](list),
    )
    for pack in (each for each in usable if not each.is_full and each.version == VERSION):
        (alike := tiers[((pack.size // _SMALLEST_TIER).bit_length() + 1) // 2]).append(pack)
        if len(alike) == _MERGED_AT_ONCE:
            return alike
    return [each for each in usable if each.path in packs.with_second_copies][:1]


def _merge(packs: Packs, chosen: list[Pack], heartbeat: Heartbeat, *, parity: bool) -> None:
    """Replace the chosen packs (multi-file archives) by as few as will hold their files.

    The files keep their order, so that each frame is read only once.
    """
    builder = Builder()
    for pack in chosen:
        for _, session in groupby(pack.members, lambda each: each.session):
            for member in (each for each in session if is_latest(packs, pack, each)):
                builder.add(member, pack.read(member))
                heartbeat(0)
            if builder.is_full:
                publish(builder, heartbeat, parity=parity)
                builder = Builder()
    if builder.members:
        publish(builder, heartbeat, parity=parity)
    for pack in chosen:
        unlink_pack(pack)


def renew_parity(pack: Pack) -> None:
    with disk.File(pack.path, os.open(pack.path, os.O_RDONLY)) as file:
        write_parity(file, pack.path)
