"""Carries out a plan's removals: a session's lean file, or the whole session.

The source is renamed aside and must pass the same last probe as a displaced file. Any change cancels
the removal and puts it back, as does a crash. The archive goes last. None of this needs free space.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from rolloutd.archive.state import Cursor
from rolloutd.changes import ledger
from rolloutd.changes.edit import Pulse, Session, refuse_observed
from rolloutd.changes.ingest import holds, ingest
from rolloutd.changes.quiet import pause
from rolloutd.config import Watch
from rolloutd.errors import BusyError, RolloutdError
from rolloutd.fs import disk, writers
from rolloutd.fs.lock import folder_lock
from rolloutd.planning.plan import Action, Step

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Removal(NamedTuple):
    action: Action
    error: Exception | None  # a BusyError where the session came back to life


def remove(watch: Watch, actions: Sequence[Action], pulse: Pulse, *, wait: bool = True) -> list[Removal]:
    errors: dict[Action, Exception] = {}
    for folder, group in groupby(
        sorted(actions, key=lambda each: each.session.path.parent), lambda each: each.session.path.parent
    ):
        refuse_observed(folder, folder)
        # Held throughout, since anyone else who found a source aside would put it back.
        with folder_lock(folder, wait=wait):
            _remove_together({action: Session(action.session.path, watch) for action in group}, pulse, errors)
    return [Removal(action, errors.get(action)) for action in actions]


def _remove_together(sessions: dict[Action, Session], pulse: Pulse, errors: dict[Action, Exception]) -> None:
    unrecorded: list[Action] = []
    try:
        grace = 0.0
        for action, session in sessions.items():
            try:
                grace = max(grace, _set_aside(session, action, pulse))
            except (OSError, RolloutdError) as error:
                errors[action] = error
        pause(grace, pulse)
        for action, session in sessions.items():
            try:
                if action not in errors:
                    _unlink(session, action, unrecorded)
            except (OSError, RolloutdError) as error:
                errors[action] = error
            pulse(0)
    except BaseException:
        _put_back(sessions.values())
        raise
    _put_back([session for action, session in sessions.items() if action in errors])
    for action in unrecorded:
        try:
            ledger.record(action)
        except OSError as error:
            errors[action] = RolloutdError(
                f"{action.session.path}: removed, but not recorded: {error.strerror}."
            )


def _put_back(sessions: Iterable[Session]) -> None:
    for session in sessions:
        if os.path.lexists(session.names.aside):
            with suppress(OSError, RolloutdError), session.edit():
                pass  # opening a session recovers it


def _resumed(session: Session) -> BusyError:
    return BusyError(
        f"{session.names.source}: it changed or was pinned after the plan was made, so it is kept."
    )


def _set_aside(session: Session, action: Action, pulse: Pulse) -> float:
    """Returns how long it must stay unchanged."""
    names = session.names
    with session.edit(pulse) as edit:
        source, state = edit.view.source, edit.state
        changed = (source and source.stamp()) != action.session.stamp or state.swap or state.restored
        if (
            changed
            or os.path.lexists(names.pin)
            or not edit.view.exists
            or (source and writers.is_open(source))
        ):
            raise _resumed(session)
        if source is None:
            return 0
        if action.step == Step.DROP:
            ingest(edit, to_end=True)
            if source.size() != edit.state.source.offset or not holds(edit, source, edit.state.source):
                raise _resumed(session)
        if names.is_shortened and edit.view.archive is None:
            edit.commit(state)  # after a crash, only an archive could tell the source's name
        disk.rename_new(names.source, names.aside)
        source.path = names.aside
        return session.quiet.remaining(source)


def _unlink(session: Session, action: Action, unrecorded: list[Action]) -> None:
    names = session.names
    aside = disk.open_file(names.aside)
    with aside or nullcontext():

        def is_untouched() -> bool:
            if aside and not session.quiet.may_unlink(aside):
                return False
            unchanged = (aside and aside.stamp()) == action.session.stamp
            return unchanged and not os.path.lexists(names.source) and not os.path.lexists(names.pin)

        if not is_untouched():
            raise _resumed(session)
        try:
            ledger.record(action)
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise
            unrecorded.append(action)
        if not is_untouched():
            raise _resumed(session)
        disk.unlink(names.aside)
    disk.sync_folder(names.folder)
    if action.step == Step.DELETE:
        if not os.path.lexists(names.source):
            disk.unlink(names.archive)
            disk.sync_folder(names.folder)
        return
    # So that a file which appears later counts as the same generation. Without this it only gets flagged.
    with suppress(OSError), session.edit() as edit:
        source = Cursor(covers=edit.state.end.records)
        edit.commit(replace(edit.state, source=source, tried=0, late=False, epoch=edit.state.epoch + 1))
