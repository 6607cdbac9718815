"""Protects a session from deletion, or stops doing so."""

from collections.abc import Sequence
from pathlib import Path

from rolloutd.operations.request import request
from rolloutd.operations.targets import session_at
from rolloutd.planning.actions import Step
from rolloutd.stores.methods import editor_on_request
from rolloutd.watch import Watch


def set_pinned(source: Path, pinned: bool, watches: Sequence[Watch], *, dry_run: bool) -> bool:
    """Returns whether that is a change."""
    session = session_at(source, watches)
    editor_on_request(session.log, session.watch)  # a dry run is refused too
    with_pins = [log for log in session.logs if (facts := log.facts()) and facts.pinned]
    to_change = with_pins if not pinned else [] if with_pins else [session.log]
    for log in () if dry_run else to_change:
        request(Step.PIN if pinned else Step.UNPIN, log, session.watch)
    return bool(to_change)
