"""Gathers the facts about a log from its open files."""

import os

from rolloutd import clock
from rolloutd.archive.frames import LABEL_SIZE
from rolloutd.archive.parity import parity_size
from rolloutd.fs import disk
from rolloutd.fs.disk import Stamp
from rolloutd.history.facts import (
    ArchiveFacts,
    Change,
    Condition,
    Continuity,
    Coverage,
    Facts,
    Problem,
    Unsealed,
)
from rolloutd.history.names import Names, is_pinned
from rolloutd.history.view import View

_RECORD_OVERHEAD = 64  # what a record's own frame costs, and its keys, which one alone cannot compress


def facts_of(view: View) -> Facts:
    state, archive, files = view.state, archive_facts(view), view.unarchived()
    source = view.source.stat() if view.source else None
    aside = view.displaced.stat() if view.displaced else None
    lag = sum(each.file.size() - each.start for each in files)
    size, continues = source.st_size if source else 0, bool(source) and files[-1].continues
    if source and not continues:
        continuity = Continuity.REPLACED
    else:
        continuity = Continuity.TOUCHED if view.may_be_edited() else Continuity.CONTINUES
    diverted = bool(aside and state.swap and state.swap.diverted)
    if source and not 0 != source.st_mtime_ns == state.restored_ns:
        mtime = source.st_mtime
    else:
        mtime = (
            state.mtime_ns / 1e9 if state.mtime_ns or not view.archive else view.archive.file.stat().st_mtime
        )
    return Facts(
        view.names.source,
        mtime=max(mtime, aside.st_mtime) if aside and (diverted or not source) else mtime,
        stamp=source and Stamp.of(source),
        form=_form_of(view, continues),
        source_bytes=disk.allocated(source) + disk.allocated(aside),
        archive=archive,
        history_size=state.end.size - state.first.size + lag,
        lean_size=state.source.lean_size if continues else 0,
        lag=lag,
        continuity=continuity,
        unexamined=max(0, size - state.examined_size) if continues else size,
        lacks_lines=state.lacks_lines and continues,
        change=Change.DIVERTED if diverted else Change.UNFINISHED if view.has_pending_change else None,
        pinned=is_pinned(view.names, view.predecessor),
        restored=state.restored,
        problem=_problem_of(view),
    )


def _form_of(view: View, continues: bool) -> Condition:
    state = view.state
    if view.source is None:
        was_dropped = state.source.offset == 0 and not state.emptied
        return Condition.ARCHIVE_ONLY if was_dropped else Condition.ORPHAN
    if state.restored:
        return Condition.RESTORED
    if continues and (state.emptied or state.source.lean_size):
        return Condition.EMPTIED if state.emptied else Condition.LEAN
    return Condition.ARCHIVED if view.archive else Condition.RAW


def _problem_of(view: View) -> Problem | None:
    for file in view.alterable:
        if reason := disk.why_not_ours(file.stat()):
            return Problem(f"{file.path}: {reason}.", damaged=bool(view.damage))
    if view.damage:
        return damage_report(view.names, view.damage)
    healed = view.archive.healed if view.archive else []
    return damage_report(view.names, "some of it is read from its parity") if healed else None


def damage_report(names: Names, cause: str) -> Problem:
    return Problem(f"{names.archive}: damaged ({cause}). Run `rolloutd verify` on it.", damaged=True)


def archive_facts(view: View) -> ArchiveFacts:
    archive, state = view.archive, view.state
    if archive is None:
        return ArchiveFacts()
    status, head = archive.file.stat(), archive.head
    (_, own_parity), *parts = view.files_with_parity()
    pairs = [(disk.lstat(own_parity), status), *((disk.lstat(path), file.stat()) for file, path in parts)]
    own, *in_parts = (disk.allocated(parity) + disk.allocated(file) for parity, file in pairs)
    newest = max(state.newest_ns, state.mtime_ns) / 1e9
    oldest_end = state.live_parts[0].end.records if state.live_parts else state.first.records + 1
    overhead = (head.length - head.state_at if head and head.state_at else 0) + LABEL_SIZE + _RECORD_OVERHEAD
    return ArchiveFacts(
        own + sum(in_parts),
        sum(in_parts),
        newest if newest <= clock.now() else status.st_mtime,  # or a wrong clock would protect it for ever
        None if state.sealed else Unsealed(archive.length, state.loose.at, state.loose.commits, overhead),
        trimmable=oldest_end <= view.oldest_needed,
        profile=state.profile,
        generation=state.generation,
        imported=state.imported,
        renamed_from=view.predecessor.source if view.predecessor else None,
        names=view.names,
        parity=_coverage(pairs),
    )


def _coverage(pairs: list[tuple[os.stat_result | None, os.stat_result]]) -> Coverage:
    if all(is_parity_for(*each) for each in pairs):
        return Coverage.ALL
    return Coverage.SOME if any(parity for parity, _ in pairs) else Coverage.NONE


def is_parity_for(parity: os.stat_result | None, file: os.stat_result) -> bool:
    """Going by its length, and by the file's mtime, which it is given last."""
    if parity is None or parity.st_mtime_ns != file.st_mtime_ns:
        return False
    return parity.st_size == parity_size(file.st_size)
