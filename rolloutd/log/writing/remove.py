"""Removes agents' files, alone or with all that is kept of them. Logs that go together all go, or none.

Each file is renamed aside, and must pass the same last check for writers as one that a rotation swapped out.
Any change to any of them cancels the removal and puts them all back, as does a crash. The archives go last.
No free space is needed.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd.archive import transitions
from rolloutd.archive.names import is_pinned
from rolloutd.errors import BusyError, RefusedError, RolloutdError, is_disk_full
from rolloutd.heartbeat import Heartbeat
from rolloutd.log.writing import ledger
from rolloutd.log.writing.edit import Edit, Editor
from rolloutd.log.writing.exchange import settle
from rolloutd.log.writing.ingest import reproduces, start_generation
from rolloutd.platform import disk, writers
from rolloutd.platform.macos import is_finders
from rolloutd.policy.actions import Action, Rule, Step

_ROUNDING = 1e-6  # seconds, by which a file's mtime and the same time in its archive may differ


class Removal(NamedTuple):
    """One log to be removed: the `Editor` that changes it, and the action that was planned for it."""

    editor: Editor
    action: Action


def _resumed(editor: Editor) -> BusyError:
    return BusyError(
        f"{editor.names.source}: it changed or was pinned after the plan was made, so its session is kept."
    )


def _is_live(editor: Editor, action: Action) -> bool:
    return editor.watch.profile.is_running(action.facts.owner or editor.names.source)


def finish_rotation(removal: Removal, heartbeat: Heartbeat) -> float:
    """Advance an unfinished swap of the log's file before removing it. Return the seconds to wait, or 0.

    Only a removal that the user has requested can meet such a rotation. An archive tracks one swapped-out
    file, and the agent's file would be a second if the removal were called off. Neither damage nor a full
    disk may stop the removal, so in those cases the rotation is left as it is.
    """
    editor, action = removal
    if action.rule == Rule.REQUEST and action.facts.change:
        with suppress(OSError, RolloutdError), editor.edit(heartbeat) as edit:
            file = edit.view.displaced
            if file and not (writers.hold_on(file) or disk.is_nearly_full(editor.names.archive_folder)):
                return settle(edit)
    return 0


def set_aside(edit: Edit, action: Action) -> float:
    """Begin a removal by renaming the agent's file aside. Return the seconds that it must stay unchanged.

    Raise if the log has changed since the plan was made, or is pinned or in use. Unless the whole log is
    being deleted, the file is first archived to its end and compared with the archive.
    """
    editor, names, view, requested = edit.editor, edit.names, edit.view, action.rule == Rule.REQUEST
    source, now, planned = view.source, edit.log.facts_of(view), action.facts
    was_aside = requested and planned.change and not planned.stamp  # opening it has put it back
    files = list(filter(None, (source, view.displaced)))
    if (
        not view.exists
        or now.history_size != planned.history_size
        or (abs(now.last_written - planned.last_written) > _ROUNDING and not was_aside)
        or (now.stamp != planned.stamp and not was_aside)
        or ((edit.state.swap or now.restored) and not requested)
        or now.pinned
        or any(map(writers.hold_on, files))
        or _is_live(editor, action)
    ):
        raise _resumed(editor)
    if view.archive and not requested:
        edit.archive.check_frames()
    if source and action.step != Step.DELETE and (reason := disk.why_not_ours(source.stat())):
        raise RefusedError(f"{source.path}: {reason}.")
    if source and action.step != Step.DELETE and view.is_packed:
        if not view.is_reproduced_by_pack():  # It was edited, and has kept its size and date.
            edit.unpack()
            start_generation(edit, edit.view.source or source)
            raise _resumed(editor)
    elif source and action.step != Step.DELETE:
        editor.method.archive(edit, to_end=True)
        if not reproduces(edit, source, edit.state.source):
            start_generation(edit, source)  # it was edited between its edges, and is archived next time
            raise _resumed(editor)
        if source.size() != edit.state.source.offset:
            raise _resumed(editor)
        if action.step == Step.FREE:
            _require_restored_alike(edit)
    if source and names.is_shortened and view.archive is None:
        edit.unpack()
        source = edit.view.source
        edit.commit(edit.state)  # after a crash, only an archive could tell the source's name
    editor.checked = {names.archive: disk.stamp(names.archive), names.aside: now.stamp}
    if view.displaced:
        editor.checked[view.displaced.path] = view.displaced.stamp()
    if source:
        disk.rename_new(names.source, names.aside)
        source.path = names.aside
    return max(map(editor.quiet.remaining, files), default=0)


def _require_restored_alike(edit: Edit) -> None:
    """Raise if restoring from the archive would not give back the agent's file that is about to go.

    A file that was cut short would come back longer. Only the user knows which of the two is right.
    """
    if edit.state.generation > 1:
        with edit.log.history() as history:
            if not edit.log.full_file(history).is_in_place:
                raise RefusedError(
                    f"{edit.names.source}: more of it is kept than this file holds, so it is not freed. "
                    "`rolloutd restore` puts the rest back."
                )


def put_back(removals: Sequence[Removal], *, wait: bool = True) -> None:
    """Call off a removal, by giving each agent's file that was renamed aside its own name again."""
    for editor, _ in removals:
        if os.path.lexists(editor.names.aside):
            # Opening a log recovers it, unless its archive is damaged.
            with suppress(OSError, RolloutdError), editor.edit(wait=wait, damaged_too=True) as edit:
                if edit.view.damage:
                    disk.rename_new(editor.names.aside, editor.names.source)


def finish(removals: Sequence[Removal]) -> None:
    """Record the removals and unlink their files. Raise instead if any changed after it was set aside.

    The caller must hold the locks, but must not open any of the logs, since that would put the agent's file
    back. The first log goes last, so that the session can still be named if a crash leaves some of it.
    """
    _require_untouched(removals)
    unrecorded = [each for each in removals if not _record(each)]
    _require_untouched(removals)
    for editor, _ in reversed(removals):
        for path in _logs_set_aside(editor):
            disk.unlink(path)
    for folder in {disk.nearest_existing(each.editor.names.folder) for each in removals}:
        disk.sync_folder(folder)
    for each in reversed(removals):
        _finish_archive(*each)
    for each in unrecorded:
        if not _record(each):
            raise RolloutdError(
                f"{each.editor.names.source}: removed, but the disk is too full to record that."
            )


def _logs_set_aside(editor: Editor) -> list[Path]:
    return [path for path in editor.checked if path != editor.names.archive]


def _require_untouched(removals: Sequence[Removal]) -> None:
    for editor, _ in removals:
        for file in filter(None, map(disk.open_file, _logs_set_aside(editor))):
            with file:
                if not editor.quiet.may_unlink(file):
                    raise _resumed(editor)
        unchanged = all(disk.stamp(path) == stamp for path, stamp in editor.checked.items())
        if not unchanged or editor.names.has_source() or is_pinned(editor.names):
            raise _resumed(editor)
    if _is_live(*removals[0]):
        raise _resumed(removals[0].editor)


def _record(removal: Removal) -> bool:
    """Add the removal to the record of deletions. Return False if the disk is too full for that.

    Removing only the agent's file (freeing) loses no history, so that only leaves a marker file.
    """
    if removal.action.step == Step.FREE:
        names = removal.editor.names
        with suppress(OSError):
            disk.create(names.freed_mark).close()
        with suppress(OSError):
            shutil.copymode(names.aside, names.freed_mark)
        return True
    try:
        ledger.record(ledger.deletion_for(removal.action), removal.editor.names)
    except OSError as error:
        if not is_disk_full(error):
            raise
        return False
    return True


def _finish_archive(editor: Editor, action: Action) -> None:
    log, names = editor.log, editor.names
    if action.step == Step.DROP:
        # Without this, a file that appears later only gets flagged as a new generation.
        with suppress(OSError), editor.edit() as edit:
            edit.commit(transitions.dropped(edit.state))
    elif action.step == Step.FREE:
        _remove_empty_folders(editor, action.facts.owner or names.source)
    elif not names.has_source():
        with log.view(as_named=True) as view:
            parts = [names.part(part) for part in view.recorded.parts]
            parity = [names.parity, *map(names.part_parity, view.recorded.parts)]
        # A request may be about a secret, so it takes every file. The archive goes last, to name the rest
        # after a crash. A quota spares what a repair or a sync tool has kept, and must not leave an archive
        # without its parts: that is damage, which no quota touches.
        others = log.other_files() if action.rule == Rule.REQUEST else ()
        for path in dict.fromkeys((*parity, *others, names.archive, *parts)):
            disk.unlink(path)
        disk.sync_folder(names.archive_folder)


def _remove_empty_folders(editor: Editor, owner: Path) -> None:
    """Remove the folders that are left empty once an archived log has gone from the agent's folder.

    Only folders that are named after the session are removed, and the folders within those.
    """
    folder, session = editor.names.folder, editor.watch.profile.resume_id(owner)
    with suppress(OSError, ValueError):
        while session and session in str(folder.relative_to(editor.watch.path)):
            if all(map(is_finders, names := os.listdir(folder))):
                for name in names:
                    disk.unlink(folder / name)
            folder.rmdir()
            folder = folder.parent
