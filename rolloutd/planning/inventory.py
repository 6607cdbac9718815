"""Finds a watch's sessions and gathers the facts about them. It changes nothing."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rolloutd import clock
from rolloutd.archive.frames import LABEL_SIZE
from rolloutd.errors import DamagedError, RolloutdError, UnknownVersionError, explain
from rolloutd.fs import disk
from rolloutd.fs.disk import Stamp
from rolloutd.history.names import Listing, Names, companions_of, is_pinned, names_for, transcript_of, walk
from rolloutd.history.packed import Unpacked
from rolloutd.history.siblings import Siblings
from rolloutd.history.view import View
from rolloutd.planning.facts import Continuity, Facts, Packed, Unsealed
from rolloutd.profiles import owner_of
from rolloutd.profiles.elsewhere import needed_by
from rolloutd.watch import Watch

_RECORD_OVERHEAD = 64  # what a record's own frame costs, and its keys, which one alone cannot compress


def belongs_to(watch: Watch, folder: Path) -> bool:
    """A recursive watch leaves out the folders of other agents, which have rules of their own."""
    if folder == watch.path or watch.method is None:
        return True
    needed = needed_by(folder)
    return owner_of(folder) in (None, watch.profile) and (needed is None or needed is needed_by(watch.path))


def listings(watch: Watch) -> Iterator[Listing]:
    return (listing for listing in walk(watch.path, watch.recursive) if belongs_to(watch, listing.folder))


def holds_companions(watch: Watch, folder: Path) -> bool:
    return watch.profile.has_companions and transcript_of(folder) is not None


def names_in(watch: Watch, listing: Listing, *, companions: bool) -> list[str]:
    """Companions are the other files that go with a transcript. Each is archived like a session."""
    takes_all = companions and holds_companions(watch, listing.folder)
    return sorted(name for name in listing.sessions if takes_all or watch.matches(name))


def members(
    watch: Watch, only: frozenset[Path] | None = None, *, companions: bool = False
) -> Iterator[tuple[Path, Siblings]]:
    """The watch's sessions by source path, or just those named."""
    for listing in listings(watch):
        siblings = Siblings(listing.folder, listing)
        for name in (
            names_in(watch, listing, companions=companions) if only is None else sorted(listing.sessions)
        ):
            if only is None or listing.folder / name in only:
                yield listing.folder / name, siblings
    if companions and watch.profile.has_companions:
        for path in {each for transcript in only or () for each in companions_of(transcript)}:
            yield path, Siblings(path.parent)


def take_inventory(sessions: Iterable[tuple[Path, Siblings]]) -> list[Facts]:
    return without_renamed([facts for path, siblings in sessions if (facts := inspect(path, siblings))])


def without_renamed(sessions: list[Facts]) -> list[Facts]:
    """An archive whose source was renamed belongs to the session of the new name."""
    claimed = {each.predecessor for each in sessions if each.predecessor}
    return [each for each in sessions if each.stamp or each.path not in claimed]


def inspect(source: Path, siblings: Siblings | None = None) -> Facts | None:
    names = names_for(source)
    try:
        with View(names, siblings) as view:
            return facts_of(view) if view.exists else None
    except (OSError, RolloutdError) as error:
        unreadable = isinstance(error, OSError | UnknownVersionError)
        damaged = isinstance(error, DamagedError)
        return replace(outline(names), problem=explain(error), unreadable=unreadable, damaged=damaged)


def outline(names: Names) -> Facts:
    """What can be said without opening anything."""
    try:
        source = disk.lstat(names.source) or (disk.lstat(names.packed) if names.may_be_packed else None)
        archive = disk.lstat(names.archive)
    except OSError:
        source = archive = None
    newest = source or archive
    return Facts(
        names.source,
        mtime=newest.st_mtime if newest else 0,
        stamp=source and Stamp.of(source),
        source_bytes=disk.allocated(source),
        archive_bytes=disk.allocated(archive),
        history_size=source.st_size if source else 0,
    )


def _facts_of_packed(names: Names, packed: Unpacked) -> Facts:
    status = packed.stat()
    reason = disk.why_not_ours(status)
    return Facts(
        names.source,
        mtime=status.st_mtime,
        stamp=Stamp.of(status),
        source_bytes=disk.allocated(status),
        history_size=packed.size(),
        pinned=is_pinned(names),
        problem=f"{packed.path}: {reason}." if reason else "",
        packed=Packed.TIGHTLY if packed.has_long_window else Packed.LOOSELY,
    )


def facts_of(view: View) -> Facts:
    state, names, twin = view.state, view.names, view.packed_twin
    if view.packed:
        return _facts_of_packed(names, view.packed)
    source = view.source.stat() if view.source else None
    archive = view.archive.file.stat() if view.archive else None
    files = view.unarchived()
    lag = sum(each.file.size() - each.start for each in files)
    continues = bool(source) and files[-1].continues
    if source and not continues:
        continuity = Continuity.REPLACED
    else:
        continuity = Continuity.TOUCHED if view.may_be_edited() else Continuity.CONTINUES
    size = source.st_size if source else 0
    problem = ""
    if view.damage:
        problem = _damage_report(names, view.damage)
    for file in view.alterable:
        if reason := disk.why_not_ours(file.stat()):
            problem = f"{file.path}: {reason}."
    aside = view.displaced.stat() if view.displaced else None
    recorded_mtime = state.mtime_ns / 1e9 if state.mtime_ns or not archive else archive.st_mtime
    newest = max(state.newest_ns, state.mtime_ns) / 1e9
    if archive and newest > clock.now():  # or a clock that was once wrong would protect it for ever
        newest = archive.st_mtime
    diverted = bool(aside and state.swap and state.swap.diverted)
    mtimes = [
        source.st_mtime if source else recorded_mtime,
        *([aside.st_mtime] if aside and (diverted or not source) else []),
    ]
    parts = view.archive.part_files.values() if view.archive else ()
    part_bytes = sum(disk.allocated(file.stat()) for file in parts if file)
    oldest_end = state.live_parts[0].end.records if state.live_parts else state.first.records + 1
    return Facts(
        names.source,
        mtime=max(mtimes),
        newest_archived=newest if archive else None,
        stamp=source and Stamp.of(source),
        source_bytes=sum(map(disk.allocated, (source, aside, twin.stat() if twin else None))),
        archive_bytes=disk.allocated(archive) + part_bytes,
        history_size=state.end.size - state.first.size + lag,
        lean_size=state.source.lean_size if continues else 0,
        lag=lag,
        continuity=continuity,
        unexamined=max(0, size - state.examined_size) if continues else size,
        lacks_lines=state.lacks_lines and continues,
        pending_change=view.has_pending_change,
        diverted=diverted,
        unsealed=unsealed_of(view),
        part_bytes=part_bytes,
        trimmable=oldest_end <= view.oldest_needed,
        dropped=source is None and state.source.offset == 0 and not state.emptied,
        emptied=state.emptied and continues,
        mid_line=state.mid_line,
        pinned=is_pinned(names, view.predecessor),
        restored=state.restored or (names.may_be_packed and os.path.lexists(names.restored_mark)),
        problem=problem,
        damaged=bool(view.damage),
        profile=state.profile,
        generation=state.generation,
        predecessor=view.predecessor and view.predecessor.source,
        packed=Packed.AS_WELL if twin else Packed.NO,
        vaulted=names.is_vaulted,
    )


def unsealed_of(view: View) -> Unsealed | None:
    archive, loose = view.archive, view.state.loose
    if archive is None or view.state.sealed:
        return None
    state_size = archive.head.length - archive.head.state_at if archive.head and archive.head.state_at else 0
    return Unsealed(archive.length, loose.at, loose.commits, state_size + LABEL_SIZE + _RECORD_OVERHEAD)


def _damage_report(names: Names, cause: str) -> str:
    return f"{names.archive}: damaged ({cause}). Run `rolloutd verify` on it."


def with_checksums_checked(session: Facts) -> Facts:
    """Damage in the middle of an archive shows only when all of it is read."""
    names = names_for(session.predecessor or session.path)
    try:
        with View(names) as view:
            if view.archive:
                view.archive.check_frames()
    except DamagedError as error:
        return replace(session, problem=_damage_report(names, error.cause), damaged=True)
    except (OSError, RolloutdError) as error:
        return replace(session, problem=explain(error), unreadable=True)
    return session


def why_empty(watch: Watch, found: list[Listing]) -> str | None:
    """A hint that a watch without sessions is looking in the wrong place, or for the wrong names."""
    names = [name for listing in found for name in listing.sessions]
    hopeful = any(name.endswith(".jsonl") for name in names) or (
        not watch.recursive and any(each.subfolders for each in found)
    )
    if hopeful and watch.path not in watch.profile.default_folders() and not any(map(watch.matches, names)):
        return f"No file here matches {watch.pattern}. Check the watch's path, pattern and recursive."
    return None
