"""Checks the configuration, the service, the daemon and each watched folder."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rolloutd import __version__, clock, stores
from rolloutd.actions.executor import half_written
from rolloutd.actions.protection import Protection, assess
from rolloutd.agents.conversation.messages import LEFT_OUT, NOT_JSON, REPEATED, TOO_LONG
from rolloutd.archive.names import DAMAGED_COPY, OFFLOAD, PART, PARTIAL, SWAP, Names
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import ListedFolder, why_empty
from rolloutd.config import load_config
from rolloutd.errors import ConfigError, NoDaemonError, RolloutdError, VaultMissingError, explain
from rolloutd.log.reading.listing import Listing
from rolloutd.log.reading.log import Log, facts_about
from rolloutd.platform import disk, writers
from rolloutd.platform.lock import folder_lock
from rolloutd.platform.scratch import Scratch, scratch_beside
from rolloutd.platform.service import Role, service_manager
from rolloutd.platform.sockets import ask, status_of
from rolloutd.policy.facts import Facts
from rolloutd.stores import archive_folder_of
from rolloutd.stores.mending import damaged_packs, problems_with_packs
from rolloutd.stores.methods import method_of, terms_for
from rolloutd.text import plural, short_path
from rolloutd.units import format_size
from rolloutd.watch import Mode, Watch

_LATEST_LOGS, _MOST_MESSAGES = 20, 20_000  # So much is read in the search for unknown kinds of line.
_VAULT_LAG = 10  # The daemon may be so many seconds behind a live session.


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


OK, WARNING, ERROR = Level


class Check(NamedTuple):
    """One finding of `doctor`."""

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
        if watch.path not in watch.profile.default_folders():
            yield Check(WARNING, where, "does not exist yet", "Check its `path`.")
        return
    try:
        folders = Catalog([watch]).folders(watch)
        found = [each.listing for each in folders]
        logs = {log.source: log for each in folders if watch.method for log in each.logs()}
        sessions, terms = facts_about(logs.values()), terms_for(watch)
        if watch.mode == Mode.OBSERVE:
            yield Check(OK, where, "only observed")
        else:
            yield from _check_space(watch.path)
            yield from _check_sessions(watch, sessions, logs)
        yield from _check_format(watch, folders)
        if hint := why_empty(watch, folders):
            yield Check(WARNING, where, "no sessions", hint)
        yield from _check_leftovers(found, sessions, logs)
        yield from (check for each in found for check in _check_ownerless_copies(each))
        if watch.method and (obstacle := method_of(watch).obstacle(watch)):
            yield Check(WARNING, where, "nothing can be shrunk", obstacle)
        if watch.profile.uses_vault:
            yield from _check_kept(watch, sessions)
        if unused := stores.unused_images(watch.path):
            finding = f"{plural(len(unused), 'offloaded image')} outlived a conversation deleted in the app"
            yield Check(WARNING, where, finding, "`rolloutd prune --orphans` deletes such images.")
        if watch.mode == Mode.MANAGE and terms.archives and terms.rotates:
            yield from _check_filesystem(watch.path)
    except VaultMissingError:
        return  # That is reported once, for all folders.
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, where, "cannot be worked in", explain(error))


def _check_kept(watch: Watch, logs: list[Facts]) -> Iterator[Check]:
    where, vault = str(watch.path), stores.vault_folder()
    for other in {Path(each).resolve() for each in stores.existing_vaults()} - {Path(vault).resolve()}:
        remedy = "XDG_DATA_HOME chooses between them. Give the service and your shell the same."
        yield Check(WARNING, str(other), f"a second vault, beside {short_path(vault)}", remedy)
    due = (each for each in logs if abs(clock.now() - each.mtime) > _VAULT_LAG or not each.is_stored)
    if watch.mode == Mode.OBSERVE:
        if archive_folder_of(watch.path) != watch.path:
            remedy = f"`rolloutd enable {watch.profile.name}` has it keep new sessions too."
            yield Check(WARNING, where, "only observed, though the vault has earlier sessions", remedy)
    elif behind := sum(bool(each.lag or each.problem) for each in due):
        yield Check(
            WARNING, where, f"the vault is behind for {plural(behind, 'file')}", "Run `rolloutd compact`."
        )
    else:
        original = format_size(sum(each.source_bytes for each in logs))
        kept = format_size(sum(each.archive.allocated for each in logs))
        yield Check(OK, where, f"the vault is up to date: {kept}, beside the originals' {original}")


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
        elif each.was_deleted and not terms_for(watch).source_may_go:
            yield Check(
                WARNING,
                str(each.path),
                "deleted in the app, but its archive is left",
                "`rolloutd prune --orphans` removes it, and `rolloutd restore` on it brings the log back.",
            )
    count = plural(len(sessions), "file")
    yield Check(OK, str(watch.path), f"{count}; {plural(good, 'archive')} with good checksums")


def _check_format(watch: Watch, folders: list[ListedFolder]) -> Iterator[Check]:
    """Yield a warning that counts the kinds of line that rolloutd does not know, if there are any.

    Only the latest logs are read, since a new format shows there first.
    """
    agent, unknown = watch.profile, Counter[str]()
    if agent.silent_kinds is None:
        return
    logs = (log for each in folders for log in each.logs() if agent.appends_to(log.source))
    dated = {
        log: status.st_mtime
        for log in logs
        if agent.resume_id(log.source) and (status := disk.lstat(log.source))
    }
    for log in sorted(dated, key=dated.__getitem__)[-_LATEST_LOGS:]:
        with suppress(OSError, RolloutdError), log.history() as history:
            unknown.update(
                each.text for each in islice(history.messages(), _MOST_MESSAGES) if each.role == LEFT_OUT
            )
    known = agent.silent_kinds | {REPEATED, TOO_LONG, NOT_JSON}
    if found := [
        (kind, count) for kind, count in unknown.most_common() if kind.partition(".")[0] not in known
    ]:
        yield Check(
            WARNING,
            str(watch.path),
            f"its latest logs have {plural(len(found), 'kind')} of line that rolloutd does not know: "
            + ", ".join(f"{count:,} {kind}" for kind, count in found[:10]),
            "They are kept, and `grep` and `cat` see them. `show` and `search` may need a newer rolloutd.",
        )


def _check_leftovers(found: list[Listing], sessions: list[Facts], logs: dict[Path, Log]) -> Iterator[Check]:
    busy = "If nothing is at work on it now, `rolloutd compact` finishes this."
    claimed: set[str | None] = set()
    for facts in sessions:
        if facts.change or facts.archive.in_parts:
            with suppress(OSError, RolloutdError), logs[facts.path].view() as view:
                claimed.add(view.recorded.swap.name if view.recorded.swap else None)
                claimed |= {view.names.part(part).name for part in view.recorded.parts}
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
    """Yield a warning for each copy of an archive whose log is gone.

    Nothing in a copy says whose it is, so the next log with that name would be taken for its owner.
    """
    copies = {each for each in listing.own if DAMAGED_COPY.search(each.name)}
    copies.update(*listing.conflict_copies.values())
    for name in listing.logs if copies else ():
        log = Log(Names(listing.folder / name, listing.archive_folder))
        log.listing = listing
        copies.difference_update(log.copies_of_archive())
    remedy = "It may hold log lines, and `rm` of a new log with that name would delete it. Move it away."
    for path in sorted(copies):
        yield Check(WARNING, str(path), "a copy of an archive whose log is gone", remedy)


class DoctorReport(NamedTuple):
    protection: Protection
    checks: list[Check]
    bad_configuration: bool

    @property
    def ok(self) -> bool:
        return not any(check.level == ERROR for check in self.checks)

    def to_json(self) -> dict[str, object]:
        at_risk = [
            Check(WARNING, each.agent.label, each.finding, each.remedy)
            for each in self.protection.standings
            if each.is_at_risk
        ]
        checks = [check.to_json() for check in (*at_risk, *self.checks)]
        return {"ok": self.ok, **self.protection.to_json(), "checks": checks}


def examine(config_path: Path | None, socket: Path) -> DoctorReport:
    protection = assess(status_of(socket))
    running = [_check_service(), *_check_mount(), *_check_daemon(socket)]
    try:
        config = load_config(config_path)
    except ConfigError as error:
        unusable = Check(ERROR, "configuration", "cannot be used", str(error))
        return DoctorReport(protection, [unusable, *running], True)
    state = plural(len(config.listed), "folder") if config.exists else "absent, so the defaults apply"
    loaded = Check(OK, "configuration", f"{short_path(config.path)}: {state}")
    folders = [check for watch in config.watches for check in check_folder(watch)]
    return DoctorReport(protection, [loaded, *running, *_check_vault(), *folders], False)


def _check_vault() -> Iterator[Check]:
    try:
        stores.require_vault()
    except VaultMissingError as error:
        yield Check(ERROR, "vault", "missing", str(error))
    for path in damaged_packs():
        remedy = "`tar -xf` gives what can still be read of it. Then delete it."
        yield Check(WARNING, str(path), "a damaged pack that `repair` has set aside", remedy)
    for problem in problems_with_packs():
        yield Check(ERROR, "vault", "a pack cannot be relied on", explain(problem))


def _check_service() -> Check:
    manager = service_manager()
    if not manager.path.exists():
        return Check(
            WARNING,
            "service",
            "not installed",
            "`rolloutd service install` keeps your sessions from now on.",
        )
    if (state := manager.state()) == "unknown":
        return Check(
            WARNING, "service", "installed, but no service manager answers", "Start `rolloutd run` yourself."
        )
    if state != "active":
        return Check(
            ERROR,
            "service",
            f"installed, but {state}",
            f"See `{manager.logs}`, then run `rolloutd service install` again.",
        )
    return Check(OK, "service", "installed and active")


def _check_mount() -> Iterator[Check]:
    manager = service_manager(Role.MOUNT)
    if manager.path.exists() and (state := manager.state()) != "active":
        yield Check(ERROR, "mount", f"installed, but {state}", "Run `rolloutd mount DIR` by hand to see why.")
    elif manager.path.exists():
        yield Check(OK, "mount", "installed and active")


def _check_daemon(path: Path) -> Iterator[Check]:
    try:
        status = ask(path, "status")
    except NoDaemonError:
        yield Check(
            WARNING,
            "socket",
            f"no daemon listens on {path}",
            "Run `rolloutd service install` or `rolloutd run`.",
        )
        return
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, "socket", "cannot be used", explain(error))
        return
    yield Check(OK, "socket", f"the daemon answers on {path}")
    if status["version"] != __version__:
        yield Check(
            WARNING,
            "daemon",
            f"it still runs version {status['version']}",
            "Run `rolloutd service install` again.",
        )
    for problem in status["problems"]:
        yield Check(ERROR, "daemon", problem, "`rolloutd status` has the details.")
