"""Carries out one lossless step of a plan. The daemon and `compact` both come through here."""

from pathlib import Path

from rolloutd.changes.edit import Edit, Pulse, Session
from rolloutd.changes.ingest import ingest
from rolloutd.changes.methods.lean import rotate
from rolloutd.changes.quiet import pause
from rolloutd.changes.seal import seal
from rolloutd.changes.swap import settle
from rolloutd.errors import BusyError
from rolloutd.fs import writers
from rolloutd.planning.plan import Action, Step

SETTLE_ATTEMPTS = 5


def perform(edit: Edit, action: Action, *, insist: bool = False) -> bool:
    """Returns whether the source was exchanged, after which `settle` has to finish the rotation."""
    source = edit.view.source
    must_be_idle = edit.session.watch.profile.idle_only and action.step in (Step.ARCHIVE, Step.ROTATE)
    if must_be_idle and source and (source.stamp() != action.session.stamp or writers.is_open(source)):
        raise BusyError(f"{source.path}: the agent is using it again. Try again when it is idle.")
    if action.step == Step.ROTATE:
        return rotate(edit, insist=insist)
    if action.step == Step.ARCHIVE:
        ingest(edit, to_end=action.idle)
    if action.step in (Step.ARCHIVE, Step.SEAL) and action.idle:
        seal(edit)
    return False


def still_open(source: Path) -> BusyError:
    return BusyError(
        f"{source}: a process still writes to the file that was there before. Nothing is "
        "lost; run `rolloutd compact` when the agent is done."
    )


def wait_until_settled(session: Session, pulse: Pulse) -> None:
    for _ in range(SETTLE_ATTEMPTS):
        with session.edit(pulse) as edit:
            wait = settle(edit)
        if not wait:
            return
        pause(wait, pulse)
    raise still_open(session.names.source)
