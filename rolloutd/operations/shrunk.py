"""Finds the sessions whose full files are not in place."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rolloutd.changes.methods import terms_for
from rolloutd.errors import RolloutdError
from rolloutd.history.full_file import is_whole
from rolloutd.history.names import companions_of, transcript_of
from rolloutd.history.reader import History
from rolloutd.operations.offload import is_offloaded
from rolloutd.operations.targets import Target
from rolloutd.planning.facts import Condition
from rolloutd.planning.inventory import facts_of, take_inventory


def sources_to_restore(targets: Sequence[Target]) -> list[Path]:
    """A file that is named counts whatever its state."""
    found: list[Path] = []
    for target in targets:
        found += sorted(target.only) if target.only else _shrunk_in(target)
    return list(dict.fromkeys(found))


def passed_over(targets: Sequence[Target]) -> list[Path]:
    """Archives whose logs an app would show, and that are gone. Most likely the user deleted them there."""
    shown = (each for each in targets if not (each.only or terms_for(each.watch).source_may_go))
    sessions = (facts for target in shown for facts in take_inventory(target.members()))
    return [each.path for each in sessions if each.condition == Condition.ORPHAN]


def _shrunk_in(target: Target) -> Iterator[Path]:
    has_companions = target.watch.profile.has_companions
    for source, siblings in target.members():
        if has_companions and transcript_of(source.parent):
            continue
        is_shrunk = True  # one that cannot be read must be reported, not passed over
        with suppress(OSError, RolloutdError), History(source, siblings) as history:
            is_shrunk = _is_shrunk(history, target) or is_offloaded(source)
        if is_shrunk or (has_companions and not all(each.exists() for each in companions_of(source))):
            yield source


def _is_shrunk(history: History, target: Target) -> bool:
    view = history.view
    if view.packed:  # what Codex compressed by itself is its own affair
        return view.packed.may_be_ours
    if facts_of(view).condition == Condition.ORPHAN and not terms_for(target.watch).source_may_go:
        return False  # the user deleted it in the app
    return view.archive is not None and not is_whole(history)
