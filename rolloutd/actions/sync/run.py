"""Keeps this machine's sessions in sync with those of other machines, through a shared folder.

Each machine writes one subfolder, its *share*. One run imports what is new in the other machines' shares,
repeats their deletions, and then publishes this machine's own share. It holds no lock of the vault (the
central archive) or of a log while it touches the folder, which may hang.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rolloutd import clock, stores
from rolloutd.actions.importing import Import, carry_out_import, plan_merging
from rolloutd.actions.merging import Takes
from rolloutd.actions.recorded import Handled
from rolloutd.actions.rm import remove
from rolloutd.actions.sync.publishing import LocalFile, Publisher, files_of
from rolloutd.actions.sync.removals import plan_following
from rolloutd.actions.sync.state import Delivery, SyncState, name_of
from rolloutd.actions.verdicts import Outcome
from rolloutd.agents import AGENTS, GENERIC
from rolloutd.archive.pack import Member
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import belonging_of
from rolloutd.catalog.foreign import RECORD_IN_SHARE, Foreign, logs_in_share
from rolloutd.catalog.keys import Key, agent_of, key_of
from rolloutd.catalog.targets import unwatched
from rolloutd.config import Config
from rolloutd.errors import BusyError, RolloutdError, explain
from rolloutd.heartbeat import Progress
from rolloutd.platform import disk
from rolloutd.platform.folders import imported_folder, state_folder
from rolloutd.platform.lock import exclusive
from rolloutd.search.entries import hash_of
from rolloutd.stores.record import Origin, Overwrite, Record, Removal, Return, line_of
from rolloutd.stores.shared.read import (
    Head,
    IncompleteError,
    Share,
    SharedLog,
    is_there,
    read_head,
    shares_in,
)
from rolloutd.stores.shared.write import drop_damaged, packs_without, sweep, write_head, write_pieces
from rolloutd.text import short_path
from rolloutd.units import DAY

_TOKENS_KEPT = 1000


@dataclass
class SyncReport:
    folder: Path
    machine: str = ""
    others: list[str] = field(default_factory=list)
    imported: Import | None = None
    published: int = 0  # So many files are new or changed in this machine's share.
    removed: int = 0
    waiting: list[str] = field(default_factory=list)  # These will be tried again, and need no action.
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, object]:
        counts = self.imported.sessions() if self.imported else {}
        about = {key: value for key, value in vars(self).items() if key != "imported"}
        return about | {"totals": {each: counts.get(each, 0) for each in Outcome}}


def sync(config: Config, progress: Progress, *, wait: bool = True) -> SyncReport:
    """Sync once with the configured folder. Without `wait`, raise LockedError if another sync is running."""
    assert config.sync_dir
    disk.make_folders(state_folder())
    with exclusive(state_folder() / "sync.lock", wait=wait), TemporaryFile(dir=state_folder()) as spool:
        state, report = SyncState.load(), SyncReport(config.sync_dir)
        try:
            _Run(config, state, report, spool, progress).carry_out()
        except (OSError, RolloutdError) as error:
            state = SyncState.load()
            state.problems, state.record_size = [explain(error)], -1
            with suppress(OSError):
                state.save()
            raise
        state.problems, report.notes = [*report.errors, *report.waiting], state.notes
        state.save()
    return report


def forget_folder() -> None:
    """Forget that this machine has used any sync folder, so that an empty one counts as a fresh start."""
    state = SyncState.load()
    state.folder, state.backed_up, state.record_size, state.problems, state.notes = "", 0.0, -1, [], []
    state.save()


def _fingerprint(name: str, size: int, member: Member) -> int:
    """Return a number that is the same for one version of a file in every machine's sync subfolder."""
    return hash_of(f"{name}\0{size}\0{round(member.mtime_ns, -6)}")


def _fingerprint_of(log: SharedLog) -> int:
    return _fingerprint(log.name, log.size, log.latest)


class _Run:
    def __init__(
        self, config: Config, state: SyncState, report: SyncReport, spool: IO[bytes], progress: Progress
    ) -> None:
        self.state, self.report, self.spool, self.progress = state, report, spool, progress
        self.folder, self.catalog = report.folder, Catalog(config.watches)
        self.agents = {each.name for each in AGENTS.values() if each.is_synced} - config.disabled
        self.is_settled = True  # Nothing remains to be tried again.

    def carry_out(self) -> None:
        stores.require_vault()
        state, began = self.state, clock.now()
        own, heads = self._look_at_folder()
        self.record = Record()
        self._look_here()
        tokens = {path.name: head.token for path, head in heads.items()}
        if abs(began - state.checked) > DAY:
            if drop_damaged(Share(self.folder / state.machine, own)):
                self.report.errors.append(
                    f"{self.folder}: a pack was damaged, and is written anew. Check the disk."
                )
            state.checked = float(began)
        is_intact = state.tokens[-1:] == [own.token] and all(
            is_there(self.folder / state.machine / name, length) for name, length in own.packs.items()
        )
        state.published = state.published if is_intact else []
        has_news = tokens != state.heads or state.record_size != len(self.record.lines)
        if has_news or not is_intact or {each.stamp for each in self.files.values()} != set(state.published):
            self.share, state.notes = Share(self.folder / state.machine, own), []
            self._take_in(heads)
            self._publish(withheld=self._follow_removals())
            state.record_size = len(self.record.lines) if self.is_settled else -1
        else:
            sweep(self.folder / state.machine, own)
        state.backed_up = float(began)

    def _look_at_folder(self) -> tuple[Head, dict[Path, Head]]:
        """Return the manifests of this machine's and the other machines' subfolders of the sync folder.

        Raise if the folder is not as it should be.
        """
        state, folder = self.state, self.folder
        shares = shares_in(folder) if folder.is_dir() else None
        if shares is None or (state.folder == str(folder) and not shares):
            raise BusyError(
                f"{folder}: the sync folder is {'not there' if shares is None else 'empty'}, so nothing was "
                "changed. Mount it. To start afresh, run `rolloutd sync --off`, and then name a folder again."
            )
        state.claim_id()
        heads, errors = dict[Path, Head](), dict[Path, Exception]()
        for path in shares:
            try:
                heads[path] = read_head(path)
            except (OSError, RolloutdError) as error:
                errors[path] = error
        own = folder / state.machine
        is_foreign = own in heads and heads[own].token not in state.tokens
        if is_foreign or (os.path.lexists(own) and own not in shares):
            state.claim_id(is_taken=True)
            own = folder / state.machine
        if own in errors and not isinstance(errors[own], IncompleteError):
            raise errors[own]
        for failure in (error for path, error in errors.items() if path != own):
            self._note_failure(failure)
        self.report.machine, self.report.others = own.name, [each.name for each in shares if each != own]
        return heads.pop(own, Head("", {})), heads

    def _note_failure(self, error: Exception) -> None:
        (self.report.waiting if isinstance(error, BusyError) else self.report.errors).append(explain(error))

    def _look_here(self) -> None:
        self.catalog.refresh()
        every = (*self.catalog.watches, *unwatched(self.catalog.watches))
        watches = [
            each for each in every if each.profile.name in self.agents or each.path == imported_folder()
        ]
        sessions = self.catalog.sessions_in(watches)
        self.sessions = [each for each in sessions if agent_of(each.members[0]).name in self.agents]
        lists = {path: each.profile for each in watches for path in each.profile.title_lists(each.path)}
        self.files = files_of(self.sessions, lists)

    def _take_in(self, heads: dict[Path, Head]) -> None:
        """Import new files, deletions and redactions from other machines' subfolders of the sync folder."""
        state, shares, seen = self.state, self._read_records(heads), set(self.state.seen)
        handled = Handled()
        if returns := [each for each in self.record.of_kind(Return) if each not in handled]:
            seen, state.seen = set(), []  # What was passed over as removed is wanted after all.
            state.save()
            handled.add(returns)
        wanted = [(share, self._fetched(self._new_in(share, seen))) for share in shares]
        found = [each for share, logs in wanted for each in logs_in_share(share, logs, self.catalog.watches)]
        overwritten = {each.file for each in self.record.of_kind(Overwrite)}

        def is_named(log: SharedLog) -> bool:
            return AGENTS.get(log.latest.profile, GENERIC).trunk_of(log.source).name in overwritten

        may_hold = (
            pair
            for share in (self.share, *shares)
            if overwritten and state.record_size != len(self.record.lines)
            for pair in self._with_keys(share, filter(is_named, share.files.values()))
        )
        plan = plan_merging(
            self.catalog, found, self.record, self.sessions, self.progress, Takes.CONTINUED, may_hold
        )
        self._note_deliveries(plan)
        carry_out_import(self.catalog, plan, self.progress)
        self.report.imported, self.redactor, self.record = plan, plan.secrets.redactor(), Record()
        self.arrived = {
            each.ours.source: each.theirs for each in plan.merges if each.outcome == Outcome.ADDED
        }
        self.others = shares
        failed = {each.theirs for each in plan.merges if each.error}
        busy = {each.theirs.source for each in plan.merges if each.is_busy}
        for path, why, _ in plan.failures:
            (self.report.waiting if path in busy else self.report.errors).append(f"{path}: {why}")
        self.is_settled &= not plan.failures
        seen.update(_fingerprint_of(log) for _, logs in wanted for log in logs if log not in failed)
        current = (_fingerprint_of(log) for share in (self.share, *shares) for log in share.files.values())
        state.seen = sorted(seen.intersection(current) if len(shares) == len(self.report.others) else seen)
        state.heads = {each.folder.name: each.head.token for each in shares}
        if plan.to_write or plan.secrets.due or plan.titles or any(each.lags for each in plan.merges):
            self._look_here()

    def _read_records(self, heads: dict[Path, Head]) -> list[Share]:
        """Merge other machines' records of deletions and redactions into this machine's record.

        Return their subfolders of the sync folder. One that has not arrived whole is left out.
        """
        records = {}
        for path in heads:
            try:
                log = (share := Share.whole(path)).files.get(RECORD_IN_SHARE)
                if log:
                    log.fetch(self.spool)
                records[share] = b"".join(log.chunks()) if log else b""
                self.record.merge(records[share])
            except (OSError, RolloutdError) as error:
                self._note_failure(IncompleteError(path) if isinstance(error, FileNotFoundError) else error)
        erasures = {
            *map(line_of, self.record.of_kind(Overwrite)),
            *map(line_of, self.record.of_kind(Removal)),
        }
        self.state.notes += (
            f"{name_of(share.folder.name)} has not synced since something was redacted or removed, so "
            f"{short_path(share.folder)} may still hold that. "
            "If the machine is gone for good, delete that folder."
            for share, text in records.items()
            if erasures.difference(text.splitlines(keepends=True))
        )
        return list(records)

    def _new_in(self, share: Share, seen: set[int]) -> list[SharedLog]:
        """Return the files not yet seen in another machine's sync subfolder, with their sessions' main logs.

        The main logs say where the files belong.
        """
        logs = [each for each in share.files.values() if each.latest.profile in self.agents]
        new = {each for each in logs if _fingerprint_of(each) not in seen}
        sessions = {each.latest.session for each in new} - {""}

        def is_own_log(log: SharedLog) -> bool:
            session = log.latest.session
            return session in sessions and AGENTS[log.latest.profile].resume_id(log.source) == session

        return sorted((each for each in logs if each in new or is_own_log(each)), key=SharedLog.reading_order)

    def _fetched(self, logs: list[SharedLog]) -> list[SharedLog]:
        """Copy these files from another machine's sync subfolder to this machine, and return them.

        If any is not whole, all of them wait for a later sync.
        """
        try:
            for each in logs:
                each.fetch(self.spool)
        except (OSError, RolloutdError) as error:
            self._note_failure(
                IncompleteError(Path(error.filename)) if isinstance(error, FileNotFoundError) else error
            )
            self.is_settled = False
            return []
        return logs

    def _with_keys(self, share: Share, logs: Iterable[SharedLog]) -> Iterator[tuple[Key, SharedLog]]:
        for each in logs_in_share(share, sorted(logs, key=SharedLog.reading_order), self.catalog.watches):
            if isinstance(each, Foreign) and isinstance(each.log, SharedLog):
                owner = belonging_of(each.watch, each.place, log=each.log).owner
                yield key_of(each.watch.profile, each.place, owner), each.log

    def _note_deliveries(self, plan: Import) -> None:
        """Note which files only sync will have written to, and which machine each diverged copy is from."""
        for merge in plan.to_write:
            theirs, source, agent = merge.theirs, merge.ours.source, merge.watch.profile
            assert isinstance(theirs, SharedLog)
            sizes, written = self.state.delivery_of(source).sizes, theirs.latest.mtime_ns / 1e9
            if merge.outcome in (Outcome.ADDED, Outcome.DIVERGED):
                self.state.note_delivery(source, Delivery([theirs.size], written))
            elif merge.shared in sizes or (sizes and merge.outcome == Outcome.UPDATED):
                self.state.note_delivery(source, Delivery([merge.shared, theirs.size], written))
            if (
                merge.outcome == Outcome.DIVERGED
                and (session := agent.resume_id(source))
                and agent.is_branch(source)
            ):
                self.record.add([Origin(agent.name, session, theirs.machine)])
        if plan.to_write:
            self.state.save()

    def _follow_removals(self) -> set[Path]:
        """Delete synced copies of what other machines have deleted, and return the files not to back up."""
        plan = plan_following(self.record, self.sessions, self.state)
        self.state.notes += plan.notes
        if plan.deletions:
            remove(plan.deletions, is_recorded=True)
            for failure in filter(None, (each.job.error for each in plan.deletions)):
                self._note_failure(failure)
                self.is_settled = False
            self.report.removed = sum(not each.job.error for each in plan.deletions)
            self._look_here()
        return plan.withheld

    def _publish(self, withheld: set[Path]) -> None:
        state, share, publisher = self.state, self.share, Publisher(self.share, self.record, self.redactor)
        wanted = {name: each for name, each in self.files.items() if each.log.source not in withheld}
        suspects = {Key(*each[:3]) for each in self.record.of_kind(Overwrite) if self.redactor}
        published, orphans = set(state.published), share.files.keys() - self.files.keys() - {RECORD_IN_SHARE}
        due = [
            each
            for name, each in wanted.items()
            if each.stamp not in published or name not in share.files or (suspects and each.key in suspects)
        ]
        self._note_origins(due)
        as_they_came = {each.name: log for each in due if (log := self._unchanged_since_arrival(each))}
        due = [each for each in due if each.name not in as_they_came]
        publisher.dropped |= (self.files.keys() - wanted.keys()) & share.files.keys()
        publisher.dropped |= set(self._outdated_among(orphans))
        disk.make_folders(share.folder)
        with self.progress("Backing up", len(due)) as heartbeat:
            pieces = (
                *(
                    publisher.pieces_passed_on(
                        other, [each for each in as_they_came.values() if each.machine == other.folder.name]
                    )
                    for other in self.others
                ),
                publisher.pieces_for(due, heartbeat),
                publisher.pieces_for_orphans(orphans),
                publisher.pieces_for_record(),
            )
            new = write_pieces(share.folder, chain(*pieces))
        head = share.head
        if new or publisher.dropped or share.missing or head.token not in state.tokens[-1:]:
            packs = [*packs_without(share, publisher.dropped), *new]
            # The token is saved first, so that a kill cannot make this machine's own head look like a twin's.
            state.tokens, state.published = [*state.tokens[-_TOKENS_KEPT:], os.urandom(8).hex()], []
            state.save()
            head = write_head(share.folder, state.tokens[-1], packs)
        sweep(share.folder, head)
        state.folder = str(self.folder)
        state.published = [
            each.stamp for name, each in self.files.items() if name not in publisher.unfinished
        ]
        state.seen += (_fingerprint(each.name, each.size, each) for each in publisher.written)
        self.report.published = sum(each.name != RECORD_IN_SHARE for each in publisher.written)
        self.report.errors += publisher.errors

    def _unchanged_since_arrival(self, file: LocalFile) -> SharedLog | None:
        """Return the other machine's file that this sync has just copied unchanged to `file`, if any."""
        log = self.arrived.get(file.log.source)
        if (
            self.redactor
            or not isinstance(log, SharedLog)
            or log.name != file.name
            or file.name in self.share.files
        ):
            return None
        return log if (facts := file.log.listed_facts()) and facts.history_size == log.size else None

    def _note_origins(self, files: list[LocalFile]) -> None:
        """Record that the sessions of these files began here, unless they come from elsewhere."""
        known = {each[:2] for each in self.record.of_kind(Origin)}
        ids = (
            (each.agent.name, each.agent.resume_id(each.log.source))
            for each in files
            if each.owner == each.log.source
        )
        self.record.add(Origin(*each, self.state.machine) for each in ids if each[1] and each not in known)

    def _outdated_among(self, orphans: set[str]) -> Iterator[str]:
        """Yield the files in this machine's sync subfolder whose originals were removed by `rm`, or moved.

        Any other file whose original is gone stays in the sync folder.
        """
        removals = self.record.removals()
        moved = {
            (each.log.source.name, each.agent.resume_id(each.owner)): each
            for each in self.files.values()
            if orphans and each.owner
        }
        for key, log in self._with_keys(self.share, (self.share.files[each] for each in orphans)):
            heir = moved.get((log.source.name, log.latest.session)) if log.latest.session else None
            facts = heir and heir.log.listed_facts()
            if key[:2] in removals or (facts and facts.history_size >= log.size):
                yield log.name
