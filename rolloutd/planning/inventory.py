"""Finds a watch's sessions and gathers the facts about them. It changes nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rolloutd.errors import RolloutdError, UnknownVersionError, explain
from rolloutd.fs import disk
from rolloutd.fs.disk import Stamp
from rolloutd.history.names import Listing, Names, is_pinned, names_for, walk
from rolloutd.history.view import Orphans, View
from rolloutd.planning.facts import Continuity, Facts
from rolloutd.profiles import owner_of
from rolloutd.watch import Watch


def belongs_to(watch: Watch, folder: Path) -> bool:
    """A recursive watch leaves out the folders of other agents, which have rules of their own."""
    return folder == watch.path or watch.method is None or owner_of(folder) in (None, watch.profile)


def listings(watch: Watch) -> Iterator[Listing]:
    return (listing for listing in walk(watch.path, watch.recursive) if belongs_to(watch, listing.folder))


def members(watch: Watch, only: frozenset[Path] | None = None) -> Iterator[tuple[Path, Orphans]]:
    """The watch's sessions by source path, or just those named."""
    for listing in listings(watch):
        orphans = Orphans(listing.folder, listing)
        for name in sorted(listing.sessions):
            if watch.matches(name) if only is None else listing.folder / name in only:
                yield listing.folder / name, orphans


def take_inventory(sessions: Iterable[tuple[Path, Orphans]]) -> list[Facts]:
    return without_renamed([facts for path, orphans in sessions if (facts := inspect(path, orphans))])


def without_renamed(sessions: list[Facts]) -> list[Facts]:
    """An archive whose source was renamed belongs to the session of the new name."""
    claimed = {each.former for each in sessions if each.former}
    return [each for each in sessions if each.path not in claimed]


def inspect(source: Path, orphans: Orphans | None = None) -> Facts | None:
    names = names_for(source)
    try:
        with View(names, orphans) as view:
            return facts_of(view) if view.exists else None
    except (OSError, RolloutdError) as error:
        unreadable = isinstance(error, OSError | UnknownVersionError)
        return replace(outline(names), problem=explain(error), unreadable=unreadable)


def outline(names: Names) -> Facts:
    """What can be said without opening anything."""
    try:
        source, archive = disk.lstat(names.source), disk.lstat(names.archive)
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


def facts_of(view: View) -> Facts:
    state, names = view.state, view.names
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
        problem = f"{names.archive}: damaged ({view.damage}). Run `rolloutd verify` on it."
    for path, status in ((names.source, source), (names.archive, archive)):
        if status and (reason := disk.why_not_ours(status)):
            problem = f"{path}: {reason}."
    aside = view.displaced.stat() if view.displaced else None
    recorded_mtime = state.mtime_ns / 1e9 if state.mtime_ns or not archive else archive.st_mtime
    return Facts(
        names.source,
        mtime=source.st_mtime if source else max(recorded_mtime, aside.st_mtime if aside else 0),
        stamp=source and Stamp.of(source),
        source_bytes=disk.allocated(source) + disk.allocated(aside),
        archive_bytes=disk.allocated(archive),
        history_size=state.end.size + lag,
        lean_size=state.source.lean_size if continues else 0,
        lag=lag,
        continuity=continuity,
        unexamined=max(0, size - state.examined_size) if continues else size,
        lacks_lines=state.lacks_lines and continues,
        pending_change=view.has_pending_change,
        sealed=state.sealed or archive is None,
        dropped=source is None and state.source.offset == 0,
        pinned=is_pinned(names, view.former),
        restored=state.restored,
        problem=problem,
        damaged=bool(view.damage),
        profile=state.profile,
        generation=state.generation,
        former=view.former and view.former.source,
    )


def why_empty(watch: Watch, found: list[Listing]) -> str | None:
    """A hint that a watch without sessions is looking in the wrong place, or for the wrong names."""
    names = [name for listing in found for name in listing.sessions]
    hopeful = any(name.endswith(".jsonl") for name in names) or (
        not watch.recursive and any(each.subfolders for each in found)
    )
    if hopeful and watch.path != watch.profile.default_folder() and not any(map(watch.matches, names)):
        return f"No file here matches {watch.pattern}. Check the watch's path, pattern and recursive."
    return None
