"""Removes a session's lean file, or the whole session.

The source is renamed aside and must pass the same last probe as a displaced file. Any change cancels
the removal and puts it back, as does a crash. The archive goes last. None of this needs free space.
"""

import os
import re
from contextlib import nullcontext, suppress
from pathlib import Path

from rolloutd.archive import transitions
from rolloutd.archive.state_record import PART_TAG
from rolloutd.changes import ledger
from rolloutd.changes.edit import Edit, Session
from rolloutd.changes.ingest import ingest, reproduces
from rolloutd.errors import BusyError, RolloutdError, is_disk_full
from rolloutd.fs import disk, writers
from rolloutd.history.names import Names, is_pinned
from rolloutd.history.view import View
from rolloutd.planning.actions import Action, Rule, Step
from rolloutd.planning.inventory import facts_of

_ENDS_AS_OURS = re.compile(rf"\.damaged-\d+$|\.part-{PART_TAG}\.delta\.zst$|^\.rolloutd-")


def _resumed(session: Session) -> BusyError:
    return BusyError(
        f"{session.names.source}: it changed or was pinned after the plan was made, so it is kept."
    )


def set_aside(edit: Edit, action: Action) -> float:
    """Returns how long it must stay unchanged."""
    session, names, source, state = edit.session, edit.names, edit.view.source, edit.state
    now, planned = facts_of(edit.view), action.facts
    same = (now.stamp, now.history_size, now.last_written) == (
        planned.stamp,
        planned.history_size,
        planned.last_written,
    )
    if (
        not (same and edit.view.exists)
        or (state.swap and not edit.view.damage)
        or (now.restored and action.rule != Rule.REQUEST)
        or now.pinned
        or (source and writers.hold_on(source))
    ):
        raise _resumed(session)
    if edit.view.archive and action.rule != Rule.REQUEST:
        edit.archive.check_frames()
    session.doomed = disk.stamp(names.archive)
    if source is None:
        return 0
    if action.step == Step.DROP:
        ingest(edit, to_end=True)
        if source.size() != edit.state.source.offset or not reproduces(edit, source, edit.state.source):
            raise _resumed(session)
    if names.is_shortened and edit.view.archive is None:
        edit.commit(state)  # after a crash, only an archive could tell the source's name
    session.doomed = disk.stamp(names.archive)
    disk.rename_new(names.source, names.aside)
    source.path = names.aside
    return session.quiet.remaining(source)


def put_back(session: Session, *, wait: bool = True) -> None:
    if os.path.lexists(session.names.aside):
        with suppress(OSError, RolloutdError), session.edit(wait=wait):
            pass  # opening a session recovers it


def finish_removal(session: Session, action: Action) -> None:
    """The caller holds the folder lock, but does not open the session: that would put the source back."""
    names = session.names
    recorded = _unlink_aside(session, action)
    disk.sync_folder(disk.nearest_existing(names.folder))
    if action.step == Step.DROP:
        # Without this, a file that appears later only gets flagged as a new generation.
        with suppress(OSError), session.edit() as edit:
            edit.commit(transitions.dropped(edit.state))
    elif not os.path.lexists(names.source):
        with View(names) as view:
            parts = [names.part(part) for part in view.recorded.parts]
        copies = _other_copies(names) if action.rule == Rule.REQUEST else []
        for path in (names.archive, *parts, *copies):
            disk.unlink(path)
        disk.sync_folder(names.store)
    if not recorded:
        try:
            ledger.record(ledger.deletion_for(action))
        except OSError as error:
            raise RolloutdError(f"{names.source}: removed, but not recorded: {error.strerror}.") from None


def _other_copies(names: Names) -> list[Path]:
    """What a repair or a crash has left of its text. A session may be removed for a secret in it."""
    starts = (f"{names.damaged_stem}.damaged-", f"{names.part_stem}.part-", f"{names.scratch.stem}.")
    candidates = (each for each in names.store.iterdir() if each.name.startswith(starts))
    return [each for each in candidates if _ENDS_AS_OURS.search(each.name)]


def _unlink_aside(session: Session, action: Action) -> bool:
    """Returns whether there was room to record it first."""
    names, recorded = session.names, True
    aside = disk.open_file(names.aside)

    def require_untouched() -> None:
        quiet = aside is None or session.quiet.may_unlink(aside)
        unchanged = quiet and (aside and aside.stamp()) == action.facts.stamp
        unchanged &= disk.stamp(names.archive) == session.doomed
        if not unchanged or os.path.lexists(names.source) or is_pinned(names):
            raise _resumed(session)

    with aside or nullcontext():
        require_untouched()
        try:
            ledger.record(ledger.deletion_for(action))
        except OSError as error:
            if not is_disk_full(error):
                raise
            recorded = False
        require_untouched()
        disk.unlink(names.aside)
    return recorded
