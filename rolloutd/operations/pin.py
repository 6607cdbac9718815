"""Protects a session from deletion, or stops doing so."""

from collections.abc import Sequence
from pathlib import Path

from rolloutd.operations.request import facts_for, request, session_to_change
from rolloutd.planning.actions import Step
from rolloutd.watch import Watch


def set_pinned(source: Path, pinned: bool, watches: Sequence[Watch], *, dry_run: bool) -> bool:
    """Returns whether that is a change."""
    session_to_change(source, watches)  # a dry run is refused too
    changes = facts_for(source).pinned != pinned
    if changes and not dry_run:
        request(Step.PIN if pinned else Step.UNPIN, source, watches)
    return changes
