"""Deletes the sessions that the user names, whole."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rolloutd import stores
from rolloutd.changes.batch import carry_out
from rolloutd.errors import RolloutdError
from rolloutd.index.cache import forget
from rolloutd.operations.targets import merged, target_for
from rolloutd.sessions.deletion import Deletion, plan_deletion
from rolloutd.sessions.inventory import covers
from rolloutd.watch import Watch


def plan_removal(sources: Iterable[Path], watches: Sequence[Watch]) -> list[Deletion]:
    """It changes nothing, and raises if one of them may not go."""
    targets = merged([target_for(each, watches) for each in sources])
    named = [(session, target.known) for target in targets for session in target.sessions()]
    deletions, taken = [], set[Path]()
    for session, is_known in sorted(named, key=lambda each: each[0].whole is not None):
        if session.log.source not in taken:
            taken.update(log.source for log in session.logs)
            is_watched = is_known and covers(session.watch, session.log.source)
            deletions.append(plan_deletion(session, is_watched=is_watched))
    return deletions


def remove(deletions: Sequence[Deletion]) -> None:
    try:
        carry_out([each.job for each in deletions])
    finally:
        forget(log.source for each in deletions for log in each.session.logs)
    for each in (each for each in deletions if not each.job.error):
        for source in (log.source for log in each.session.logs):
            # One store hides another's archive, for as long as it has one itself.
            if not os.path.lexists(source) and stores.log_for(source).exists():
                each.job.error = RolloutdError(
                    f"{source}: it had a second archive, which is left. Run this again."
                )
