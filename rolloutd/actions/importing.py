"""Merges other machines' sessions into this one's. It never writes to the folders that it imports from.

The two machines' records of deletions and redactions are merged first. A secret that either has redacted is
read from whichever copy still has it, and is overwritten both here and in all that arrives.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

from rolloutd import clock, stores
from rolloutd.actions.batch import Task, after_changing, carry_out, see_through, time_to_settle
from rolloutd.actions.merging import Merge, Merger, Takes
from rolloutd.actions.recorded import Handled, Secrets, learn_secrets, overwrites_in
from rolloutd.actions.redact import StructureError, carry_out_redaction, plan_redaction, targets_to_search
from rolloutd.actions.restore import deleted_on_purpose, keep_order_of_dates, plan_restoration
from rolloutd.actions.secrets import redactor_for
from rolloutd.actions.verdicts import Outcome
from rolloutd.archive.pack import FRAME_SIZE
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.foreign import (
    Foreign,
    ForeignDeletion,
    ForeignRecord,
    ForeignTitles,
    Found,
    PassedOver,
    logs_under,
)
from rolloutd.catalog.keys import Key
from rolloutd.catalog.sessions import Session
from rolloutd.catalog.targets import merged, target_for
from rolloutd.errors import BusyError, NotFoundError, RefusedError, RolloutdError, UsageError, about
from rolloutd.heartbeat import Heartbeat, Progress, no_heartbeat
from rolloutd.log.reading.log import Log
from rolloutd.log.redactor import Redactor, masking
from rolloutd.log.writing.edit import Editor
from rolloutd.log.writing.repair import heal
from rolloutd.log.writing.seal import seal
from rolloutd.log.writing.take_in import Incoming
from rolloutd.platform import disk
from rolloutd.policy.actions import Rule
from rolloutd.search.index import look_again
from rolloutd.stores.methods import editor_of, method_of, terms_for
from rolloutd.stores.packing import candidates_among, pack_arrivals, packs_lock, start_mirrors
from rolloutd.stores.record import Overwrite, Record, Return
from rolloutd.units import BLOCK, MiB, format_size

WRITTEN = (Outcome.ADDED, Outcome.EXTENDED, Outcome.UPDATED, Outcome.DIVERGED, Outcome.HEALED)
_FEWEST_PACKED = 20  # So many new files go straight into a pack, and do not each get an archive first.
_HEADROOM = 4 * MiB
_LEFT = "a secret that was redacted on another machine is left here"


@dataclass
class Import:
    """The plan of an import, in which failures are noted when it is carried out."""

    record: Record  # This has the entries of both machines.
    secrets: Secrets
    merges: list[Merge]
    passed_over: list[PassedOver]
    titles: list[ForeignTitles]
    redacted_here: int = 0  # So many of this machine's sessions had a secret that was redacted elsewhere.

    @property
    def to_write(self) -> list[Merge]:
        return [each for each in self.merges if each.outcome in WRITTEN]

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
        return {
            "files": files,
            "passed_over": passed_over,
            "totals": totals,
            "redacted": bool(self.secrets.known),
        }


def plan_import(
    catalog: Catalog, paths: Sequence[Path], progress: Progress, *, takes_removed: bool
) -> Import:
    """Work out what to do with each log under these paths, without changing anything.

    Raise if there is too little space. With `takes_removed`, sessions that were deleted are taken too.
    """
    stores.require_vault()  # Even what goes to no vault is kept on the same disk.
    tops = dict.fromkeys(map(_folder_at, paths))
    found, record = [each for top in tops for each in logs_under(top, catalog.watches)], Record()
    for each in (each for each in found if isinstance(each, ForeignRecord)):
        record.merge(text_of(each.log))
    ours = (
        catalog.sessions(targets_to_search(catalog, (), recursive=False)) if record.of_kind(Overwrite) else []
    )
    return plan_merging(
        catalog, found, record, ours, progress, Takes.REMOVED if takes_removed else Takes.NOTHING_REMOVED
    )


def text_of(log: Log) -> bytes:
    with log.history() as history:
        return b"".join(history.chunks())


def plan_merging(
    catalog: Catalog,
    found: Sequence[Found],
    record: Record,
    ours: Sequence[Session],
    progress: Progress,
    takes: Takes,
    other_copies: Iterable[tuple[Key, Log]] = (),
) -> Import:
    """Return the plan of an import, with a decision on each log that was found on another machine.

    Redacted secrets are read from those logs, from this machine's sessions (`ours`) and from `other_copies`.
    """
    foreign = [each for each in found if isinstance(each, Foreign)]
    merger, merges = Merger(catalog, foreign, record, takes), []
    for deletion in (each for each in found if isinstance(each, ForeignDeletion)):
        if deletion.deletion.rule == Rule.REQUEST:
            merger.note_deletion(*deletion)
    theirs = ((merger.key_of(each), each.log) for each in foreign)
    secrets = learn_secrets(record, ours, chain(theirs, other_copies))
    merger.redactor = secrets.redactor()
    with progress("Comparing", len(foreign)) as heartbeat:
        for each in merger.in_order(foreign):
            merges.append(merger.merge(each))
            heartbeat(1)
    passed_over = [each for each in found if isinstance(each, PassedOver)]
    plan = Import(
        record, secrets, merges, passed_over, [each for each in found if isinstance(each, ForeignTitles)]
    )
    if takes == Takes.REMOVED:
        taken = {each.key[:2] for each in merges if not each.error} & record.removals().keys()
        record.add(Return(*each, float(clock.now())) for each in sorted(taken))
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


def _require_space_for(merges: list[Merge]) -> None:
    needed, places, existing = Counter[int](), {}, cache(disk.nearest_existing)
    device_of = cache(lambda folder: folder.stat().st_dev)
    for each in merges:
        folder = existing(each.ours.names.archive_folder)
        places[device_of(folder)] = folder
        is_plain = not terms_for(each.watch).archives
        needed[device_of(folder)] += each.size * (3 if is_plain else 1) + 3 * BLOCK  # with its parity
    for device, size in needed.items():
        if (free := disk.free_space(places[device])) < size + _HEADROOM:
            raise RefusedError(
                f"{places[device]}: the import needs about {format_size(size)}, and only {format_size(free)} "
                "is free. Nothing was changed. Make room, or import one folder at a time."
            )


def _repair_from_parity(merges: list[Merge]) -> None:
    """Heal this machine's damaged archives from their own parity, and mark the merges for which that fails.

    Parity gives back the very same bytes, whereas another machine's copy may lack some.
    """
    for each in merges:
        try:
            heal(Editor(each.ours, each.watch, method_of(each.watch)), no_heartbeat)
        except (OSError, RolloutdError) as error:
            each.fail(error)


def carry_out_import(catalog: Catalog, plan: Import, progress: Progress) -> None:
    """Take in every log that the plan has something to write for, and note in the plan those that fail."""
    plan.record.save()
    _redact_here(catalog, plan, progress)
    _repair_from_parity([each for each in plan.merges if each.needs_repair])
    merges = [each for each in plan.to_write if not (each.needs_repair and each.outcome == Outcome.HEALED)]
    masked = set[Merge]()
    if redactor := plan.secrets.redactor():
        entries = {each: overwrites_in(each.key, each.theirs, redactor) for each in merges}
        masked = {each for each in merges if entries[each]}
        plan.record.add(chain(*entries.values()))
        plan.record.save()
    with progress("Importing", len(merges)) as heartbeat:
        packed = _pack_new_files([each for each in merges if each not in masked], heartbeat)
        # A session's own log comes last, so that it is never there without its side files.
        for is_own_log in (False, True):
            some = [
                each
                for each in merges
                if (each.ours.source == each.owner) == is_own_log and each not in packed
            ]
            tasks = [_taking_in(each, redactor, heartbeat) for each in some]
            for each, error in zip(some, see_through(tasks), strict=True):
                if error:
                    each.fail(error)
    after_changing(editor_of(each.ours, each.watch) for each in merges)
    has_new_titles = [_add_titles(each, redactor) for each in plan.titles]
    _update_agents_files(catalog, [each for each in plan.merges if each.lags or each.outcome in WRITTEN])
    if merges or any(has_new_titles):
        look_again()


def _redact_here(catalog: Catalog, plan: Import, progress: Progress) -> None:
    """Overwrite, in all of this machine's files, the redacted secrets that it has yet to be searched for."""
    targets, groups = (
        targets_to_search(catalog, (), recursive=False) if plan.secrets.due else [],
        [sorted(plan.secrets.due)],
    )
    for group in filter(None, groups):
        try:
            redaction = plan_redaction(catalog, targets, redactor_for(group), progress)
            carry_out_redaction(redaction, progress)
            plan.redacted_here += len(redaction.done)
            left = (PassedOver(path, f"{_LEFT}: {why}", True) for path, why in redaction.left.items())
            plan.passed_over += left
        except StructureError as error:
            if group[1:]:  # One secret that cannot be overwritten must not keep the others in.
                groups += ([each] for each in group)
            else:
                plan.passed_over.append(PassedOver(error.path, f"{_LEFT}: {error.why}", True))
        catalog.refresh()
    Handled().add(plan.secrets.entries)


def _pack_new_files(merges: list[Merge], heartbeat: Heartbeat) -> set[Merge]:
    """Compress newly imported files together into packs if there are many, and return the packed ones."""
    new = {
        each: facts
        for each in sorted(merges, key=lambda each: each.theirs.reading_order())
        if each.outcome == Outcome.ADDED and each.watch.packs and (facts := each.theirs.listed_facts())
        if facts.history_size <= FRAME_SIZE
        and not facts.problem
        and (facts.archive.is_packed or not facts.is_stored)
    }
    if len(new) < _FEWEST_PACKED:
        return set()
    arrivals = [
        (candidate, each.theirs)
        for each, facts in new.items()
        for candidate in candidates_among(
            [each.ours],
            [facts._replace(path=each.ours.source)],
            each.watch.profile.resume_id(each.owner),
            each.watch.profile.name,
        )
    ]
    with suppress(OSError, RolloutdError):  # Each file is then tried alone, and named if it fails again.
        start_mirrors(candidate for candidate, _ in arrivals)
        with packs_lock():
            pack_arrivals(arrivals, heartbeat, parity=any(each.watch.parity for each in new))
            return set(new)
    return set()


def _add_titles(titles: ForeignTitles, redactor: Redactor | None) -> bool:
    """Append another machine's new session titles to the agent's list here, and return whether it had any."""
    ours = titles.place.read_bytes() if titles.place.is_file() else b""
    theirs = b"".join(masking(redactor, lambda: iter([text_of(titles.log)]))())
    if lines := titles.agent.titles_to_add(ours, theirs):
        disk.make_folders(titles.place.parent)
        with open(titles.place, "ab", opener=partial(os.open, mode=0o600)) as file:  # as the agent does
            file.write(b"".join([b"" if ours[-1:] in b"\n" else b"\n", *lines]))
    return bool(lines)


def _update_agents_files(catalog: Catalog, merges: list[Merge]) -> None:
    """Write imported lines from the archive to the agent's own files, for sessions that are in its folder.

    Otherwise a session's next turn here would go on from before the other machine's turns.
    """
    in_place, exists = defaultdict[Path, list[Merge]](list), cache(os.path.lexists)
    for each in (each for each in merges if each.watch.profile.uses_vault and each.ours.store == "vault"):
        if path := next(filter(exists, (each.owner, each.ours.source)), None):
            in_place[path].append(each)
        elif not each.watch.profile.resume_id(each.owner) and exists(each.ours.names.folder):
            in_place[each.ours.source].append(each)  # It is a new note, among others that the agent has.
    if not in_place:
        return
    catalog.refresh()
    sessions = catalog.sessions(merged([target_for(each, catalog.watches) for each in in_place]))
    keep_order_of_dates(plans := [plan_restoration(each, deleted_on_purpose(each)) for each in sessions])
    carry_out([job for each in plans for job in each.other_jobs])
    carry_out([each.job for each in plans if each.job and not each.was_whole])
    for plan in (each for each in plans if isinstance(each.error, BusyError)):
        for each in in_place[plan.source]:
            each.fail(BusyError(f"its new lines are only in the vault for now: {plan.error}"))


def _taking_in(merge: Merge, redactor: Redactor | None, heartbeat: Heartbeat) -> Task:
    """Import one log and recompress its archive, yielding the seconds to wait for any change to settle."""
    editor, method, is_taken = editor_of(merge.ours, merge.watch), method_of(merge.watch), False
    incoming = Incoming(
        merge.theirs, redactor, merge.outcome == Outcome.HEALED, merge.outcome == Outcome.UPDATED
    )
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
