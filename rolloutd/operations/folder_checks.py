"""Checks a watched folder for whatever would keep rolloutd from working there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rolloutd.changes.leftovers import half_written
from rolloutd.errors import RolloutdError, VaultMissingError, explain
from rolloutd.fs import disk, writers
from rolloutd.fs.lock import folder_lock
from rolloutd.fs.scratch import Scratch, scratch_beside
from rolloutd.history.facts import Condition, Facts
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.history.names import DAMAGED_COPY, OFFLOAD, PART, PARTIAL, SWAP, Names
from rolloutd.planning.checks import ERROR, OK, WARNING, Check
from rolloutd.sessions.inventory import listings, logs_in, take_inventory, why_empty
from rolloutd.stores import archive_folder_of
from rolloutd.stores.methods import method_of, terms_for
from rolloutd.text import plural
from rolloutd.units import format_size
from rolloutd.watch import Mode, Watch


def check_folder(watch: Watch) -> Iterator[Check]:
    where = str(watch.path)
    if watch.path.exists() and not watch.path.is_dir():
        yield Check(ERROR, where, "this is a file", "Set `path` to its folder, and `pattern` to its name.")
        return
    if not watch.path.exists():
        if watch.path not in watch.profile.default_folders():
            yield Check(WARNING, where, "does not exist yet", "Check its `path`.")
        return
    try:
        found = list(listings(watch))
        logs = {log.source: log for each in found if watch.method for log in logs_in(watch, each)}
        sessions, terms = take_inventory(logs.values()), terms_for(watch)
        if watch.mode == Mode.OBSERVE:
            yield Check(OK, where, "only observed")
        else:
            yield from _check_space(watch.path)
            yield from _check_sessions(watch, sessions, logs)
        if hint := why_empty(watch, found):
            yield Check(WARNING, where, "no sessions", hint)
        yield from _check_leftovers(found, sessions, logs)
        yield from (check for each in found for check in _check_ownerless_copies(each))
        if watch.method and (obstacle := method_of(watch).obstacle(watch)):
            yield Check(WARNING, where, "nothing can be shrunk", obstacle)
        yield from method_of(watch).examine(watch, sessions)
        if watch.mode == Mode.MANAGE and terms.archives and terms.rotates:
            yield from _check_filesystem(watch.path)
    except VaultMissingError:
        return  # That is reported once, for all folders.
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, where, "cannot be worked in", explain(error))


def _check_space(folder: Path) -> Iterator[Check]:
    free = f"{format_size(disk.free_space(folder))} free"
    if disk.is_nearly_full(folder):
        yield Check(
            WARNING,
            str(folder),
            f"only {free}",
            "Run `rolloutd compact`. If there is too little room, it says how much it needs.",
        )
    else:
        yield Check(OK, str(folder), free)


def _check_filesystem(folder: Path) -> Iterator[Check]:
    if folder.stat().st_uid != os.geteuid():
        yield Check(WARNING, str(folder), "belongs to another user", "Run rolloutd as that user.")
        return
    first, second = (scratch_beside(folder / name) for name in (".rolloutd-probe-1", ".rolloutd-probe-2"))
    archives = archive_folder_of(folder)
    with folder_lock(archives if archives.is_dir() else folder), Scratch(first) as probe, Scratch(second):
        if writers.lease_probe(probe) is None:
            yield Check(
                WARNING,
                str(folder),
                "no leases here, as on macOS",
                "None needed: files are rotated once unchanged for a minute.",
            )
        else:
            yield Check(OK, str(folder), "leases work")
        try:
            disk.exchange(first, second)
            yield Check(OK, str(folder), "atomic exchange works")
        except disk.NoExchangeError:
            yield Check(
                ERROR,
                str(folder),
                "no atomic exchange, so files can only be archived",
                'Set mode = "archive", or use a local disk.',
            )


def _check_sessions(watch: Watch, sessions: list[Facts], logs: dict[Path, Log]) -> Iterator[Check]:
    sessions = [each if each.problem else logs[each.path].with_checksums_checked(each) for each in sessions]
    good = sum(bool(each.archive.allocated) and not each.problem for each in sessions)
    for each in sessions:
        if each.problem:
            yield Check(
                ERROR if each.is_failing else WARNING, str(each.path), each.condition, each.problem.message
            )
        elif each.condition == Condition.ORPHAN and not terms_for(watch).source_may_go:
            yield Check(
                WARNING,
                str(each.path),
                "deleted in the app, but its archive is left",
                "`rolloutd prune --orphans` removes it, and `rolloutd restore` on it brings the log back.",
            )
    count = plural(len(sessions), "file")
    yield Check(OK, str(watch.path), f"{count}; {plural(good, 'archive')} with good checksums")


def _check_leftovers(found: list[Listing], sessions: list[Facts], logs: dict[Path, Log]) -> Iterator[Check]:
    busy = "If nothing is at work on it now, `rolloutd compact` finishes this."
    claimed: set[str | None] = set()
    for facts in sessions:
        if facts.change or facts.archive.in_parts:
            with suppress(OSError, RolloutdError), logs[facts.path].view() as view:
                claimed.add(view.recorded.swap.name if view.recorded.swap else None)
                claimed |= {(view.predecessor or view.names).part(part).name for part in view.recorded.parts}
        if facts.change and not (facts.problem or facts.diverted):
            yield Check(WARNING, str(facts.path), "a change to it is unfinished", busy)
    for listing in found:
        for path in half_written(listing):
            remedy = "It is safe to delete when rolloutd is not at work."
            yield Check(WARNING, str(path), "a half-written temporary file", remedy)
        for path in sorted(each for each in listing.own if each.name not in claimed):
            if PART.search(path.name):
                remedy = (
                    "A crash or a repair may have left it. `zstd -dc` shows what it holds; then move it away."
                )
                yield Check(WARNING, str(path), "a part that no archive names", remedy)
            elif path.name.endswith(SWAP):
                remedy = (
                    "It may hold log lines, so rolloutd never deletes it. Look inside, then move it away."
                )
                yield Check(WARNING, str(path), "a temporary file that no archive explains", remedy)
            elif path.name.endswith(OFFLOAD):
                remedy = "Run that `rolloutd offload` again."
                yield Check(WARNING, str(path), "left by an interrupted offload", remedy)
            elif path.name.endswith(PARTIAL):
                remedy = "Unless that `rolloutd restore` is still running, delete it."
                yield Check(WARNING, str(path), "half of a restored copy", remedy)


def _check_ownerless_copies(listing: Listing) -> Iterator[Check]:
    """Nothing in a copy says whose it is, so the next log with that name is taken for its owner."""
    copies = {each for each in listing.own if DAMAGED_COPY.search(each.name)}
    copies.update(*listing.conflict_copies.values())
    for name in listing.logs if copies else ():
        log = Log(Names(listing.folder / name, listing.archive_folder))
        copies.difference_update(log.copies_of_archive(listing))
    remedy = "It may hold log lines, and `rm` of a new log with that name would delete it. Move it away."
    for path in sorted(copies):
        yield Check(WARNING, str(path), "a copy of an archive whose log is gone", remedy)
