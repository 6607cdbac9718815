"""Works out which of this machine's copies must go because another machine has deleted the session.

A removal takes a copy that sync made, if that has no line which the removed one lacked. It never takes a file
that an agent wrote here, or turns that were added since.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rolloutd import clock
from rolloutd.actions.recorded import Handled, is_covered, marks_in
from rolloutd.actions.rm import PlannedDeletion, plan_deletion
from rolloutd.actions.sync.state import Delivery, SyncState
from rolloutd.catalog.keys import agent_of, key_of_member
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RefusedError, RolloutdError
from rolloutd.log.reading.log import Log
from rolloutd.stores.record import Record, Removal
from rolloutd.units import DAY

_NAMED_FOR, _ROUNDING = 30 * DAY, 0.001


@dataclass
class Following:
    deletions: list[PlannedDeletion] = field(default_factory=list)
    withheld: set[Path] = field(
        default_factory=set
    )  # These have only removed lines, so they leave the share.
    notes: list[str] = field(default_factory=list)  # These name what stays here.


def plan_following(record: Record, sessions: Iterable[Session], state: SyncState) -> Following:
    plan, removals, handled = Following(), record.removals(), Handled()
    for session in sessions if removals else ():
        entries = removals.get(key_of_member(session.members[0])[:2], [])
        for part in _parts_named(session, entries):
            why = _follow(part, entries, state, plan)
            if why and any(each not in handled and clock.now() - each.time < _NAMED_FOR for each in entries):
                plan.notes.append(
                    f'Another machine has removed its copy of "{part.title() or part.id}". This one stays, '
                    f"since {why}. If you do not want it, run `rolloutd rm {part.id}`."
                )
    return plan


def _parts_named(session: Session, entries: list[Removal]) -> list[Session]:
    """Return the session if these entries delete all of it, or else each deleted file as a session alone."""
    if any(each.is_whole for each in entries):
        return [session]
    names = {each.file for each in entries}
    return [session.named_by(each) for each in session.members if names and key_of_member(each).file in names]


def _follow(part: Session, entries: list[Removal], state: SyncState, plan: Following) -> str:
    """Plan whether a session or file that another machine deleted goes here too, and return why it stays.

    The reason is "" if the copy goes, or if the user need not be told.
    """
    own = [each for each in part.members if not each.is_side_file] or part.members[:1]
    is_transcript = agent_of(own[0]).appends_to(own[0].log.source)
    if not all(is_covered(key_of_member(each), marks_in(each.log), entries) for each in own):
        return "it has turns of its own" if is_transcript and not part.whole else ""
    was_delivered = all(_is_as_delivered(each.log, state.delivery_of(each.log.source)) for each in own)
    if was_delivered or is_transcript:  # A note's marks do not show every edit.
        plan.withheld.update(each.source for each in part.logs)
    if not was_delivered:
        return "its agent wrote it here" + ". It is no longer backed up" * is_transcript
    try:
        plan.deletions.append(plan_deletion(part, is_watched=True))
    except RefusedError as error:
        return str(error).removeprefix(f"{part.log.source}: ").removesuffix(".")
    return ""


def _is_as_delivered(log: Log, delivery: Delivery) -> bool:
    with suppress(OSError, RolloutdError), log.history() as history:
        is_newer = log.facts_of(history.view).last_written > delivery.written + _ROUNDING
        may_be_edited = history.has_older_version or not history.is_transcript
        return sum(map(len, history.lines_to_merge())) in delivery.sizes and not (is_newer and may_be_edited)
    return False
