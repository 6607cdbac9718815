"""Finds and reads a log whose archive lies beside it, or in a separate folder of archives.

A folder's archives are usually in the folder itself. But ZCode zips its `cli/rollout` for bug reports and
empties it to free space, so those archives go to the sibling `cli/rollout.delta`. A watch's `archive_dir` can
choose any other place. A reader may have no configuration, so such a choice is also noted on the disk: in the
state folder, and by a file among the archives that leads back to the logs.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd.archive.names import Names, stem_for
from rolloutd.errors import VaultMissingError
from rolloutd.jsonline import BOM
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.view import View
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.platform.folders import state_folder
from rolloutd.platform.scratch import write_atomically
from rolloutd.policy.facts import Facts, Problem

if TYPE_CHECKING:
    from rolloutd.watch import Watch


WAY_BACK = ".rolloutd.logs"  # This file in a folder of archives holds the path of their logs' folder.
_ZCODE_LOGS, _ZCODE_ARCHIVES = "rollout", "rollout.delta"
_CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])  # all but white space, bell and escape


class ArchiveFolders(NamedTuple):
    """Where a folder's archives belong, and where some may still lie until the next change moves them."""

    wanted: Path
    earlier: tuple[Path, ...] = ()

    def names_for(self, source: Path) -> Names:
        """Return the paths of a log's files, in the folder where its archive is now or else belongs."""
        archive = f"{stem_for(source.name)}.delta.zst"
        every = (self.wanted, *self.earlier)
        found = next(
            (each for each in every if self.earlier and os.path.lexists(each / archive)), self.wanted
        )
        return Names(source, found, tuple(each for each in every if each != found))


def _note_for(folder: Path) -> Path:
    return state_folder() / f"archives-{xxh3_64_hexdigest(os.fsencode(os.path.realpath(folder)))}"


def _noted_for(folder: Path) -> list[Path]:
    """Return the folders that have been chosen for this one's archives, first the one where they belong."""
    try:
        return [Path(os.fsdecode(each)) for each in _note_for(folder).read_bytes().split(b"\0")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def note_archive_folders(folder: Path, in_use: list[Path]) -> None:
    """Record on the disk which folders hold this folder's archives, unless they are the usual ones."""
    implied = (folder.resolve(), usual_archive_folder(folder.resolve()))
    chosen = in_use if any(each.resolve() not in implied for each in in_use) else []
    if chosen == _noted_for(folder):
        return
    for each in (each for each in chosen if each != folder):
        write_atomically(each / WAY_BACK, [os.fsencode(folder)])
    if chosen:
        disk.make_folders(state_folder())
        write_atomically(_note_for(folder), [b"\0".join(map(os.fsencode, chosen))])
    else:
        disk.unlink(_note_for(folder))


def usual_archive_folder(folder: Path) -> Path:
    """Return the default folder for a folder's archives: itself, or a sibling for ZCode's log folder.

    The path implies it, so this also works in a copy of ZCode's folders.
    """
    if folder.name != _ZCODE_LOGS:
        return folder
    sibling = folder.with_name(_ZCODE_ARCHIVES)
    return sibling if folder.parent.name == "cli" or os.path.isdir(sibling) else folder


def usual_folders_of(folder: Path) -> ArchiveFolders:
    """Return where a folder's archives belong and may still lie, going by its path alone."""
    usual = usual_archive_folder(folder)
    is_apart = usual != folder and usual.resolve() != folder.resolve()
    return ArchiveFolders(usual, (folder,)) if is_apart else ArchiveFolders(folder)


def archive_folders_of(folder: Path, watch: "Watch | None" = None) -> ArchiveFolders:
    """Return where a folder's archives are: as configured, or as was last chosen, or by default."""
    noted, usual = _noted_for(folder), usual_archive_folder(folder)
    for each in noted:
        if not os.path.lexists(each / WAY_BACK) and each.resolve() != folder.resolve():
            raise VaultMissingError(
                f"{each}: the archives of {folder} are not there. Mount their disk. "
                f"If you have moved or deleted them on purpose, delete {_note_for(folder)}."
            )
    chosen = watch.archive_dir if watch else None
    first = [chosen.path] if chosen and chosen.of_logs_in.resolve() == folder.resolve() else []
    if not (first or noted):
        return usual_folders_of(folder)
    # One folder can have several paths, and must never be moved into itself.
    distinct = {each.resolve(): each for each in (*first, *noted, usual, folder)}
    wanted, *earlier = distinct.values()
    return ArchiveFolders(wanted, tuple(earlier))


def logs_folder_of(folder: Path) -> Path:
    """Return the folder of logs whose archives this folder holds. Any other folder is returned as it is."""
    with suppress(OSError):
        logs = Path(os.fsdecode((folder / WAY_BACK).read_bytes()))
        if any(os.path.samefile(each, folder) for each in _noted_for(logs)):
            return logs
    return usual_logs_folder(folder)


def usual_logs_folder(folder: Path) -> Path:
    """Return the folder of logs that an archive folder's name implies.

    This reverses `usual_archive_folder`.
    """
    return folder.with_name(_ZCODE_LOGS) if folder.name == _ZCODE_ARCHIVES else folder


def _is_text(file: File) -> bool:
    """Return whether the file looks like text, going by its start.

    Leading zeros are ignored, since a power cut may have left them.
    """
    head = file.read(0, 4096).lstrip(b"\0").removeprefix(BOM)
    if head.lstrip().startswith((b'{"', b"{}", b"[")) and b"\0" not in head[:8]:
        return True
    return b"\0" not in head and 50 * (len(head) - len(head.translate(None, _CONTROLS))) <= len(head)


class BesideLog(Log):
    """A log whose archive lies beside it, or in a separate folder of archives."""

    def __init__(self, names: Names, folders: ArchiveFolders, method: str | None) -> None:
        super().__init__(names, method)
        self._folders = folders

    def where_it_belongs(self) -> Log:
        is_there = self.names.archive_folder == self._folders.wanted
        return self if is_there else self.under(Names(self.source, *self._folders))

    def facts_of(self, view: View) -> Facts:
        facts = super().facts_of(view)
        if (
            self.method
            and facts.unexamined
            and not facts.lean_size
            and view.source
            and not _is_text(view.source)
        ):
            message = f"{self.source}: it is not lines of text, so shrinking would ruin it. It is left alone."
            return facts._replace(
                unexamined=0, problem=facts.problem or (None if view.archive else Problem(message))
            )
        # What another method left is still to be emptied. An unfinished line stays under any method.
        if self.method == "empty" and facts.lean_size and not view.state.mid_line:
            return facts._replace(unexamined=facts.size)
        return facts
