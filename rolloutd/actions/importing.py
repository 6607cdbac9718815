"""Merges other machines' sessions into this one's. It never writes to the folders that it imports from."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rolloutd import stores
from rolloutd.actions.batch import Task, after_changing, see_through, time_to_settle
from rolloutd.actions.merging import Merge, Merger, Outcome
from rolloutd.actions.secrets import redactor_for, why_unfit
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.foreign import Foreign, PassedOver, logs_under
from rolloutd.errors import BusyError, NotFoundError, RefusedError, RolloutdError, UsageError, about, explain
from rolloutd.heartbeat import Heartbeat, Progress, no_heartbeat
from rolloutd.log.writing.edit import Editor
from rolloutd.log.writing.repair import heal
from rolloutd.log.writing.seal import seal
from rolloutd.log.writing.take_in import Incoming
from rolloutd.platform import disk
from rolloutd.stores.methods import editor_of, method_of, terms_for
from rolloutd.units import BLOCK, MiB, format_size

_WRITTEN = (Outcome.ADDED, Outcome.EXTENDED, Outcome.DIVERGED, Outcome.HEALED)
_HEADROOM = 4 * MiB


@dataclass
class Import:
    """The plan of an import, in which failures are noted when it is carried out.

    `secrets` are those that were redacted here, and must be redacted in the new lines too.
    """

    merges: list[Merge]
    passed_over: list[PassedOver]
    secrets: list[str]

    @property
    def to_write(self) -> list[Merge]:
        return [each for each in self.merges if each.outcome in _WRITTEN]

    @property
    def failures(self) -> list[PassedOver]:
        failed = (PassedOver(each.theirs.source, each.error) for each in self.merges if each.error)
        return [*failed, *(each for each in self.passed_over if each.is_failure)]

    def sessions(self) -> Counter[Outcome]:
        """Count the sessions by outcome.

        Each counts once, with the outcome of its own log. One that has only gained other files counts as
        extended.
        """
        outcomes = {each.owner: each.outcome for each in self.merges if each.ours.source == each.owner}
        for each in self.to_write:
            if outcomes.get(each.owner) == Outcome.PRESENT:
                outcomes[each.owner] = each.outcome if each.ours.source == each.owner else Outcome.EXTENDED
        return Counter(outcomes.values())

    def to_json(self) -> dict[str, object]:
        files = [
            {
                "from": each.theirs.source,
                "path": each.ours.source,
                "session": each.owner,
                "outcome": each.outcome,
                "diverged_from": each.beside,
                "error": each.error or None,
            }
            for each in self.merges
        ]
        passed_over = [{"path": each.path, "reason": each.why} for each in self.passed_over]
        totals = {each: self.sessions()[each] for each in Outcome}
        return {"files": files, "passed_over": passed_over, "totals": totals, "redacted": bool(self.secrets)}


def plan_import(
    catalog: Catalog, paths: Sequence[Path], progress: Progress, *, takes_removed: bool
) -> Import:
    """Work out what to do with each log under these paths, without changing anything.

    Raise if there is too little space. With `takes_removed`, sessions that were deleted here are taken too.
    """
    stores.require_vault()  # Even what goes to no vault is kept on the same disk.
    tops = dict.fromkeys(map(_folder_at, paths))
    found = [each for top in tops for each in logs_under(top, catalog.watches)]
    foreign = [each for each in found if isinstance(each, Foreign)]
    merger, merges = Merger(catalog, foreign, takes_removed=takes_removed), []
    with progress("Comparing", len(foreign)) as heartbeat:
        for each in sorted(_longest_first(foreign), key=merger.is_own_log, reverse=True):
            merges.append(merger.merge(each))
            heartbeat(1)
    secrets = sorted(each for each in merger.secrets if not why_unfit(each))
    plan = Import(merges, [each for each in found if isinstance(each, PassedOver)], secrets)
    _require_space_for(plan.to_write)
    return plan


def _folder_at(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError(
            f"{path}: no such folder. Copy the other machine's vault here first, as with rsync."
        )
    if not path.is_dir():
        raise UsageError(f"{path}: this is no folder. Name a vault, an agent's home or a folder of archives.")
    return Path(os.path.realpath(path))


def _longest_first(foreign: list[Foreign]) -> list[Foreign]:
    """Sort the logs so that longer copies of a file come before shorter ones.

    Only logs that share a name need an order, so the others are not opened.
    """
    names = Counter(each.watch.profile.trunk_of(each.place).name for each in foreign)

    def size(each: Foreign) -> int:
        has_namesake = names[each.watch.profile.trunk_of(each.place).name] > 1
        return facts.history_size if has_namesake and (facts := each.log.facts()) else 0

    return sorted(foreign, key=size, reverse=True)


def _require_space_for(merges: list[Merge]) -> None:
    needed, places = Counter[int](), {}
    for each in merges:
        folder = disk.nearest_existing(each.ours.names.archive_folder)
        places[device := folder.stat().st_dev] = folder
        is_plain = not terms_for(each.watch).archives
        needed[device] += each.size * (3 if is_plain else 1) + 3 * BLOCK  # with its parity
    for device, size in needed.items():
        if (free := disk.free_space(places[device])) < size + _HEADROOM:
            raise RefusedError(
                f"{places[device]}: the import needs about {format_size(size)}, and only {format_size(free)} "
                "is free. Nothing was changed. Make room, or import one folder at a time."
            )


def _repair_from_parity(merges: list[Merge]) -> None:
    """Heal our damaged archives from their own parity, and mark the merges for which that fails.

    Parity gives back the very same bytes, whereas another machine's copy may lack some.
    """
    for each in merges:
        try:
            heal(Editor(each.ours, each.watch, method_of(each.watch)), no_heartbeat)
        except (OSError, RolloutdError) as error:
            each.outcome, each.error = Outcome.FAILED, explain(error)


def carry_out_import(plan: Import, progress: Progress) -> None:
    """Take in every log that the plan has something to write for, and note in the plan those that fail."""
    redactor = redactor_for(plan.secrets) if plan.secrets else None
    _repair_from_parity([each for each in plan.merges if each.needs_repair])
    merges = [each for each in plan.to_write if not (each.needs_repair and each.outcome == Outcome.HEALED)]
    editors = {each: editor_of(each.ours, each.watch) for each in merges}
    with progress("Importing", len(merges)) as heartbeat:
        # A session's own log comes last, so that it is never there without its side files.
        for is_own_log in (False, True):
            some = [each for each in merges if (each.ours.source == each.owner) == is_own_log]
            incoming = (Incoming(each.theirs, redactor, each.outcome == Outcome.HEALED) for each in some)
            tasks = [
                _taking_in(editors[each], one, heartbeat) for each, one in zip(some, incoming, strict=True)
            ]
            for each, error in zip(some, see_through(tasks), strict=True):
                if error:
                    each.outcome, each.error = Outcome.FAILED, explain(error)
    after_changing(editors.values())


def _taking_in(editor: Editor, incoming: Incoming, heartbeat: Heartbeat) -> Task:
    """Take in one log and seal its archive, yielding the seconds to wait whenever a change must settle."""
    method, is_taken = method_of(editor.watch), False
    disk.make_folders(editor.names.archive_folder)
    while True:
        with about(editor.names.source), editor.edit(damaged_too=incoming.heals) as edit:
            # A damaged log cannot be settled, and what heals it must not pass over a displaced file.
            is_damaged = incoming.heals and not is_taken
            if is_damaged and edit.view.displaced:
                raise BusyError(
                    f"{editor.names.source}: a change to it is unfinished. Run `rolloutd repair`."
                )
            if not (wait := 0 if is_damaged else time_to_settle(edit, method)) and not is_taken:
                method.take_in(edit, incoming)
                is_taken, wait = True, time_to_settle(edit, method)
            if not wait:
                seal(edit)
                heartbeat(1)
                return
        yield wait
