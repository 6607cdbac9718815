"""Checks a watched folder for whatever would keep rolloutd from working there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock
from rolloutd.changes.leftovers import leftovers
from rolloutd.changes.methods import method_of, terms_for
from rolloutd.errors import RolloutdError, explain
from rolloutd.fs import disk, writers
from rolloutd.fs.lock import folder_lock
from rolloutd.history.names import OFFLOAD, PARTIAL, SWAP, Listing, names_for
from rolloutd.history.vault import store_of
from rolloutd.history.view import View
from rolloutd.planning.facts import Condition, Facts
from rolloutd.planning.inventory import listings, members, take_inventory, why_empty, with_checksums_checked
from rolloutd.planning.policy import Leaves
from rolloutd.text import plural, short_path
from rolloutd.units import format_size
from rolloutd.watch import Mode, Watch, danger_in


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


OK, WARNING, ERROR = Level
_VAULT_LAG = 10  # seconds, by which the daemon may be behind a live session


class Check(NamedTuple):
    level: Level
    subject: str
    finding: str
    remedy: str = ""

    def to_json(self) -> dict[str, object]:
        return {"level": self.level, "subject": self.subject, "finding": self.finding, "remedy": self.remedy}


def check_folder(watch: Watch) -> Iterator[Check]:
    where = str(watch.path)
    if watch.path.exists() and not watch.path.is_dir():
        yield Check(ERROR, where, "this is a file", "Set `path` to its folder, and `pattern` to its name.")
        return
    if not watch.path.exists():
        usual = watch.path in watch.profile.default_folders()
        yield Check(
            OK if usual else WARNING,
            where,
            "does not exist yet",
            "" if usual else "Check its `path`.",
        )
        return
    try:
        found = list(listings(watch))
        sessions = take_inventory(members(watch, companions=True)) if watch.method else []
        if watch.mode == Mode.OBSERVE and store_of(watch.path) != watch.path:
            advice = f"`rolloutd enable {watch.profile.name}` has it keep new sessions too."
            yield Check(WARNING, where, "only observed, though the vault has earlier sessions", advice)
        elif watch.mode == Mode.OBSERVE:
            yield Check(OK, where, "only observed")
        else:
            yield from _check_space(watch.path)
            yield from _check_sessions(watch, sessions)
        if hint := why_empty(watch, found):
            yield Check(WARNING, where, "no sessions", hint)
        yield from _check_leftovers(found, sessions)
        if danger := danger_in(watch):
            yield Check(WARNING, where, "another agent's sessions", danger)
        if watch.method and (obstacle := method_of(watch).obstacle(watch)):
            yield Check(WARNING, where, "nothing can be shrunk", obstacle)
        if watch.uses_vault and watch.mode != Mode.OBSERVE:
            yield _check_vault(watch, sessions)
        elif watch.mode == Mode.MANAGE and terms_for(watch).leaves != Leaves.ITS_PACKED_FORM:
            yield from _check_filesystem(watch.path)
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, where, "cannot be worked in", explain(error))


def _check_vault(watch: Watch, sessions: list[Facts]) -> Check:
    where, now = str(watch.path), clock.now()
    due = (each for each in sessions if abs(now - each.mtime) > _VAULT_LAG or not each.archive_bytes)
    if behind := sum(bool(each.lag or each.problem) for each in due):
        remedy = "Run `rolloutd compact`, and leave cleanupPeriodDays as it is until then."
        return Check(WARNING, where, f"the vault is behind for {plural(behind, 'file')}", remedy)
    original, kept = sum(each.source_bytes for each in sessions), sum(each.archive_bytes for each in sessions)
    return Check(
        OK,
        where,
        f"the vault is up to date: {format_size(kept)}, beside the originals' {format_size(original)}",
        f'To free that, set "cleanupPeriodDays": 7 in {short_path(watch.path.parent / "settings.json")}, and '
        "keep the service running. An older session then needs `rolloutd restore` before you resume it.",
    )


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
    first, second = (
        disk.scratch_beside(folder / name) for name in (".rolloutd-probe-1", ".rolloutd-probe-2")
    )
    with folder_lock(folder), disk.Scratch(first) as probe, disk.Scratch(second):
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


def _check_sessions(watch: Watch, sessions: list[Facts]) -> Iterator[Check]:
    sessions = [each if each.problem else with_checksums_checked(each) for each in sessions]
    good = sum(bool(each.archive_bytes) and not each.problem for each in sessions)
    for each in sessions:
        if each.problem:
            yield Check(
                ERROR if each.damaged or each.unreadable else WARNING,
                str(each.path),
                each.condition,
                each.problem,
            )
        elif each.condition == Condition.ORPHAN and not terms_for(watch).source_may_go:
            yield Check(
                WARNING,
                str(each.path),
                "deleted in the app, but its archive is left",
                "`rolloutd prune --orphans` removes it, and `rolloutd restore` on it brings the log back.",
            )
    count = plural(len(sessions), "file" if watch.uses_vault else "session")
    yield Check(OK, str(watch.path), f"{count}; {plural(good, 'archive')} with good checksums")


def _check_leftovers(found: list[Listing], sessions: list[Facts]) -> Iterator[Check]:
    busy = "If nothing is at work on it now, `rolloutd compact` finishes this."
    claimed: set[str | None] = set()
    for facts in sessions:
        if facts.pending_change or facts.part_bytes:
            with suppress(OSError, RolloutdError), View(names_for(facts.predecessor or facts.path)) as view:
                claimed.add(view.recorded.swap.name if view.recorded.swap else None)
                claimed |= {view.names.part(part).name for part in view.recorded.parts}
        if facts.pending_change and not (facts.problem or facts.diverted):
            yield Check(WARNING, str(facts.path), "a change to it is unfinished", busy)
    for listing in found:
        for path in leftovers(listing):
            yield Check(
                WARNING,
                str(path),
                "a half-written temporary file",
                "It is safe to delete when rolloutd is not at work.",
            )
        for name in sorted(listing.parts - claimed):
            remedy = (
                "A crash or a repair may have left it. `zstd -dc` shows what it holds; then move it away."
            )
            yield Check(WARNING, str(listing.folder / name), "a part that no archive names", remedy)
        for name in listing.own:
            if name.endswith(SWAP) and name not in claimed:
                remedy = (
                    "It may hold log lines, so rolloutd never deletes it. Look inside, then move it away."
                )
                yield Check(
                    WARNING, str(listing.folder / name), "a temporary file that no archive explains", remedy
                )
            elif name.endswith(OFFLOAD):
                yield Check(
                    WARNING,
                    str(listing.folder / name),
                    "left by an interrupted offload",
                    "Run that `rolloutd offload` again.",
                )
            elif name.endswith(PARTIAL):
                remedy = "Unless that `rolloutd restore -o` is still running, delete it."
                yield Check(WARNING, str(listing.folder / name), "half of a restored copy", remedy)
