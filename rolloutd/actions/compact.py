"""Plans and carries out `compact`, which is one pass of lossless steps over the logs.

`scan` uses `plan_target` too, so that the two commands always agree. If the disk is too full to compact
anything, `way_out` tells the user how to get started.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock, stores
from rolloutd.actions.advice import caution_about
from rolloutd.actions.batch import Job, carry_out
from rolloutd.actions.executor import half_written, stray_parity, sweep
from rolloutd.actions.planner import make_plan
from rolloutd.actions.survey import Finding, Outlook, estimate, survey
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import freed_with
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.sessions import Session
from rolloutd.catalog.targets import Target
from rolloutd.errors import RolloutdError, explain, is_disk_full
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.log.reading.listing import Listing
from rolloutd.log.reading.log import Log, facts_about
from rolloutd.log.sampling import refusal
from rolloutd.platform.writers import Hold
from rolloutd.policy.actions import Action, Rule, Step
from rolloutd.policy.facts import Condition, Facts
from rolloutd.policy.packing import due_for_packing, is_packable
from rolloutd.stores.counts import needs_counts, update_counts
from rolloutd.stores.methods import editor_of, method_of, policy_for, terms_for
from rolloutd.stores.packing import (
    Candidate,
    candidates_among,
    estimate_packs,
    pack_files,
    packs_lock,
    start_mirrors,
    tidy,
)
from rolloutd.text import plural, quoted, short_path
from rolloutd.units import Amount, MiB, format_duration, format_size
from rolloutd.watch import Mode, Watch


def way_out(sessions: list[Facts], watch: Watch) -> str | None:
    """Return advice on how to start compacting on a full disk, or None if there is none to give.

    It names the log that needs the least room, among those that would then free enough for the next.
    """
    if not terms_for(watch).has_quotas:  # such files must not be moved away to be compacted
        return None
    findings = [Finding(each, Outlook.NOW, True) for each in sessions if not each.problem]
    estimate(findings, watch)
    hopeful = [each for each in findings if each.frees > 0]
    if not hopeful:
        return None
    best = min(hopeful, key=lambda each: (each.frees < min(map(_room_for, hopeful)), _room_for(each)))
    path, name = best.session.path, shlex.quote(best.session.path.name)
    names = best.session.archive.names
    is_apart = names and names.archive_folder != path.parent
    archive = f" {quoted(names.archive_folder / path.name)}*" if names and is_apart else ""
    return (
        f"The disk is full, and about {format_size(_room_for(best))} is enough to start: "
        f"compacting {path.name} then frees about {format_size(best.frees)}. "
        "Move any file of that size away, "
        "and run `rolloutd compact`. "
        "Or quit the agent, set SPARE to an empty folder on another disk, and run: "
        f'mv {quoted(path)}*{archive} "$SPARE" && rolloutd compact "$SPARE"/{name} '
        f'--profile {watch.profile.name} --idle-after 0s; mv "$SPARE"/{name}* {quoted(path.parent)}'
    )


def _room_for(finding: Finding) -> int:
    """Estimate the free space that compacting this log needs.

    That is twice the size of what stays, since the log's smaller replacement is spooled before it is written.
    """
    return max(MiB, 2 * (finding.session.size - finding.frees))


class TargetPlan(NamedTuple):
    """What `compact` would do in one folder, or to the files in it that the user has named.

    It holds the jobs to run, and the expected outcome for each log.
    """

    watch: Watch
    findings: list[Finding]
    jobs: list[Job]
    sessions: int
    obstacle: str = ""  # why there are no jobs
    unmet: Sequence[str] = ()
    listings: Sequence[Listing] = ()  # These folders have files of rolloutd's own to tidy.
    to_pack: Sequence[Candidate] = ()
    counts: Sequence[Path] = ()  # the files and folders of token counts that are there


@dataclass
class CompactReport:
    """The plan of a `compact` run, to which the outcome is added when it is carried out."""

    plans: list[TargetPlan]
    dry_run: bool
    size_before: int
    size_after: int
    cautions: list[str] = field(default_factory=list)  # to be said before anything is done
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return [job for plan in self.plans for job in plan.jobs]

    @property
    def actions(self) -> list[Action]:
        packings = (
            Action(Step.PACK, each.facts, Rule.PACK_AFTER, reason)
            for plan in self.plans
            for reason in [f"its session is unchanged for over {format_duration(plan.watch.pack_after or 0)}"]
            for each in plan.to_pack
        )
        return [*packings, *(job.action for job in self.jobs)]

    @property
    def sessions(self) -> int:
        return sum(plan.sessions for plan in self.plans)

    @property
    def succeeded(self) -> int:
        """Count the logs that were neither refused nor failed, including those that needed no work."""
        usable = sum(
            not (each.session.problem or each.session.needed_by or plan.obstacle)
            for plan in self.plans
            for each in plan.findings
        )
        return usable - len({job.action.facts.path for job in self.jobs if job.error})

    @property
    def bytes_to_read(self) -> int:
        rotated = (each.facts for each in self.actions if each.step == Step.ROTATE)
        sizes = (each.history_size if each.form == Condition.COMPRESSED else each.size for each in rotated)
        return sum(each.facts.lag for each in self.actions if each.step != Step.FREE) + sum(sizes)

    def to_json(self) -> dict[str, object]:
        results = [
            {
                "path": job.action.facts.path,
                "rotated": bool(job.result),
                "error": job.error and explain(job.error),
            }
            for job in self.jobs
        ]
        return {
            "dry_run": self.dry_run,
            "actions": [action.to_json() for action in self.actions],
            "results": [] if self.dry_run else results,
            "size_before": self.size_before,
            "size_after": self.size_after,
            "notes": [*self.cautions, *self.notes],
            "errors": self.errors,
        }


def plan_target(
    catalog: Catalog, target: Target, idle_after: Amount | None = None, *, named_ones_wait: bool = False
) -> TargetPlan:
    """Plan the lossless steps for one folder, or the files named in it, without changing anything.

    `idle_after` replaces the watch's limit. Files that were named one by one usually count as idle at once,
    unless `named_ones_wait` is set.
    """
    watch, named = target.watch, target.only is not None
    found = [each.listing for each in catalog.folders(watch)]
    terms, sessions = terms_for(watch), catalog.sessions([target])
    untidy = [each for each in found if half_written(each) or stray_parity(each) or each.to_move_from]
    counts = [path for each in found for path in each.counts if not named]
    logs = {
        log.source: log
        for log in (catalog.logs(target) if named else (log for each in sessions for log in each.logs))
    }
    # Naming a file overrides the wait, unless that is there for the sake of its agent or its readers.
    if idle_after or (named and not named_ones_wait and (terms.rotates_live or not terms.archives)):
        watch = replace(watch, limits=replace(watch.limits, idle_after=idle_after.value if idle_after else 0))
    policy = replace(policy_for(watch), removes=False, trims=False, rotates_restored=named)
    owners = {
        each.log.source: freed_with(watch, each.log.source, each.owner)
        for one in sessions
        for each in one.members
    }
    inventory = [each._replace(owner=owners.get(each.path)) for each in facts_about(logs.values())]
    plan = make_plan(inventory, watch, policy, explain=watch.mode == Mode.MANAGE)
    planned = {each.path for each in plan.sessions}
    count = sum(each.is_conversation and each.log.source in planned for each in sessions)
    if plan.actions and (obstacle := method_of(watch).obstacle(watch)):
        policy = replace(policy, rotates=False)
        return TargetPlan(
            watch,
            survey(plan._replace(actions=[]), policy),
            [],
            count,
            obstacle,
            listings=untidy,
            counts=counts,
        )

    plan = plan._replace(
        actions=[each for each in plan.actions if not each.facts.needed_by or each.facts.is_stored]
    )
    to_pack = _due_for_packing(sessions, plan.sessions, watch)
    packed = {each.facts.path for each in to_pack}
    plan = plan._replace(
        actions=[each for each in plan.actions if each.step == Step.FREE or each.facts.path not in packed]
    )
    jobs = [_job_for(each, logs, watch) for each in plan.actions]
    unmet = plan.unmet if watch.frees and not named else []
    return TargetPlan(
        watch,
        survey(plan, policy, packed),
        jobs,
        count,
        unmet=unmet,
        listings=untidy,
        to_pack=to_pack,
        counts=counts,
    )


def _due_for_packing(sessions: list[Session], logs: list[Facts], watch: Watch) -> list[Candidate]:
    """Return the idle sessions' files that are due to be compressed together, by project and then by age.

    In that order neighbours repeat each other, and so compress well.
    """
    if not (watch.packs and any(map(is_packable, logs))):
        return []
    known, now, found = {each.path: each for each in logs}, clock.now(), []
    for session in sessions:
        own = [known[log.source] for log in session.logs if log.source in known]
        if due := due_for_packing(own, watch.pack_after, now):
            order = session.members[0].owner.parent.parts, own[0].last_written
            found.append((order, candidates_among(session.logs, due, session.resume_id, watch.profile.name)))
    return [each for _, candidates in sorted(found, key=lambda each: each[0]) for each in candidates]


def pack_idle_sessions(plan: TargetPlan, heartbeat: Heartbeat) -> list[str]:
    """Compress the plan's idle sessions together into pack files, tidy the packs, and return any errors.

    A file that could not be packed is archived as usual, so that it is kept either way.
    """
    errors, packed = list[Exception](), set[Path]()
    try:
        start_mirrors(plan.to_pack)
        with packs_lock():
            packed = pack_files(plan.to_pack, heartbeat, parity=plan.watch.parity)
            errors += tidy(heartbeat, parity=plan.watch.parity)
    except (OSError, RolloutdError) as error:
        errors.append(error)
    left = (each for each in plan.to_pack if each.facts.path not in packed and each.facts.needs_archiving)
    plan.jobs.extend(
        Job(editor_of(each.log, plan.watch), Action.tail(each.facts)._replace(idle=True)) for each in left
    )
    return list(map(explain, errors))


def pack_all(catalog: Catalog) -> list[str]:
    """Compress every watch's idle sessions together into packs, do nothing else, and return any errors."""
    plans = (plan_target(catalog, Target(each)) for each in catalog.watches if each.packs)
    return list(dict.fromkeys(error for each in plans for error in pack_idle_sessions(each, no_heartbeat)))


def _job_for(action: Action, logs: dict[Path, Log], watch: Watch) -> Job:
    along = [_job_for(each, logs, watch) for each in action.along]
    return Job(editor_of(logs[action.facts.path], watch), action, along)


def preview(catalog: Catalog, target: Target) -> TargetPlan:
    """Return the `compact` plan for a folder or its named files, with estimates of what it would free.

    For a folder that is only observed, this is the plan that would apply once its user had opted in.
    """
    watch = target.watch
    if watch.method is None and method_of(watch).suits(watch.profile):
        idle_after = 0 if method_of(watch).by_request_only else watch.limits.idle_after
        watch = replace(
            watch.with_method(method_of(watch).name), limits=replace(watch.limits, idle_after=idle_after)
        )
    plan = plan_target(catalog, target._replace(watch=watch), named_ones_wait=watch is not target.watch)
    _estimate(plan)
    return plan


def _estimate(plan: TargetPlan) -> None:
    """Fill in what each of the plan's logs would add to the disk, or free."""
    estimate([each for each in plan.findings if not each.is_packed_now], plan.watch)
    if plan.to_pack:
        share = estimate_packs(plan.to_pack, parity=plan.watch.parity) / sum(
            each.facts.history_size + 1 for each in plan.to_pack
        )
        for each in (each for each in plan.findings if each.is_packed_now):
            each.adds = round(share * (each.session.history_size + 1)) - each.session.archive.allocated


def plan_compaction(
    catalog: Catalog, targets: Sequence[Target], idle_after: Amount | None, *, dry_run: bool
) -> CompactReport:
    """Plan `compact` for these folders or files, without changing anything.

    For a dry run, the report's `size_after` is an estimate.
    """
    plans = [plan_target(catalog, target, idle_after) for target in targets]
    findings = [each for plan in plans for each in plan.findings]
    if dry_run:
        for plan in plans:
            _estimate(plan)
    before = sum(each.session.disk_bytes for each in findings)
    freed = sum(each.frees_now for each in findings) if dry_run else 0
    report = CompactReport(plans, dry_run, before, before - freed)
    report.errors = list(dict.fromkeys(error for plan in plans for error in _errors(plan)))
    report.notes = [note for plan in plans for note in _notes(plan)]
    shrinking = [plan.watch for plan in plans if any(each.outlook == Outlook.NOW for each in plan.findings)]
    report.cautions = list(dict.fromkeys(filter(None, map(caution_about, shrinking))))
    if recent := sum(each.outlook == Outlook.NOT_IDLE for each in findings):
        report.notes.append(
            f"Not rotated, since not idle yet: {plural(recent, 'session')}. "
            "--idle-after 0s rotates those too."
        )
    if bounded := sum(each.outlook == Outlook.BOUNDED for each in findings):
        report.notes.append(
            f"Only archived, since the agent keeps such logs small itself: {plural(bounded, 'session')}. "
            "Name a file to shrink it."
        )
    if restored := sum(each.session.restored and each.outlook != Outlook.NOW for each in findings):
        report.notes.append(
            f"Left whole, since restored: {plural(restored, 'session')}. Name a file to shrink it."
        )
    if held := sum(each.outlook == Outlook.HELD for each in findings):
        report.notes.append(f"Not rotated, since open for writing or mounted: {plural(held, 'session')}.")
    return report


def carry_out_compaction(report: CompactReport, heartbeat: Heartbeat) -> None:
    """Carry out the report's plan, and add the resulting size, notes and errors to the report."""
    for plan in report.plans:
        for listing in plan.listings:
            try:
                sweep(listing, plan.watch)
            except (OSError, RolloutdError) as error:
                report.errors += [explain(error)] if listing.to_move_from else []
    for plan in (each for each in report.plans if each.watch.packs):
        report.errors += (each for each in pack_idle_sessions(plan, heartbeat) if each not in report.errors)
    jobs = report.jobs
    carry_out(jobs, heartbeat)
    report.errors += dict.fromkeys(explain(job.error) for job in jobs if job.error)
    for plan in report.plans:
        cramped = [job.action.facts for job in plan.jobs if is_disk_full(job.error)]
        if advice := way_out(cramped, plan.watch):
            report.errors.append(advice)
    if futile := sum(job.action.step == Step.ROTATE and not (job.result or job.error) for job in jobs):
        report.notes.append(
            f"{plural(futile, 'session')} not rotated: "
            "that would free under a quarter of the file, or the session has changed since the plan."
        )
    by_log = {each.action.facts.path: each.editor.log for job in jobs for each in (job, *job.along)}
    changed = {path: log.facts() or Facts(path) for path, log in by_log.items()}
    report.size_after += _growth(report, changed)
    for plan in report.plans:
        logs = [changed.get(each.session.path, each.session) for each in plan.findings]
        try:
            if plan.counts or any(map(needs_counts, logs)):
                update_counts(plan.watch.profile, logs, log_at, heartbeat, found=plan.counts)
        except (OSError, RolloutdError) as error:
            report.errors.append(explain(error))


def _growth(report: CompactReport, changed: dict[Path, Facts]) -> int:
    """Return how many more bytes of disk the logs take than before the run, which is negative if fewer."""
    growth = 0
    for plan in report.plans:
        to_pack = {each.log.source: each.log for each in plan.to_pack}
        for before in (each.session for each in plan.findings):
            if after := changed.get(before.path):
                growth += after.disk_bytes - before.disk_bytes
            elif (log := to_pack.get(before.path)) and (packed := log.packed()):
                growth += packed.allocated - before.archive.allocated
    return growth


def _errors(plan: TargetPlan) -> Iterator[str]:
    divert = ', or set held_open = "divert" for the daemon' if terms_for(plan.watch).can_divert else ""
    yield from filter(None, [plan.obstacle])
    for each in plan.findings:
        if each.session.problem:
            yield each.session.problem.message
        elif each.outlook == Outlook.NEEDED:
            yield refusal(each.session.path, each.session.needed_by)
        elif each.outlook == Outlook.HELD_AND_DUE:
            yield (
                f"{each.session.path}: it is {each.session.held}, so it is not rotated. "
                f"Try again when the agent is done{divert if each.session.held == Hold.OPEN else ''}."
            )


def _notes(plan: TargetPlan) -> Iterator[str]:
    watch, outlooks = plan.watch, {each.outlook for each in plan.findings}
    restored = [each.session.path for each in plan.findings if each.outlook == Outlook.RESTORED]
    if len(restored) == 1:
        yield f"{short_path(restored[0])} was restored, and stays so until `compact` names the file."
    elif restored:
        folders = " ".join(
            f"{quoted(each)}/*.jsonl" for each in sorted({each.parent for each in restored})[:3]
        )
        yield f"{len(restored):,} sessions were restored, and stay so until `compact` names them: {folders}"
    if not terms_for(watch).rotates:
        place, agent = short_path(stores.vault_folder()), watch.profile.label
        taken = (each.action.facts for each in plan.jobs if each.action.step != Step.FREE)
        if kept := sum(each.lag for each in (*taken, *(each.facts for each in plan.to_pack))):
            stay = "" if watch.frees else f", and {agent}'s own files stay as they are"
            yield f"{place} takes in {format_size(kept)}{stay}."
        if any(each.is_freed_now for each in plan.findings):
            yield f"A freed session leaves {agent}'s folder and its picker. `rolloutd resume` brings it back."
        yield from plan.unmet
        return
    sessions = (each.session for each in plan.findings)
    plain = sum(each.size > 0 and not (each.is_stored or each.lag or each.problem) for each in sessions)
    if plain and terms_for(watch).needs_bytes:
        count = plural(plain, "session")
        yield f"Nothing repeats in {count} of {watch.profile.label}, so no archive is made."
    if Outlook.MODE in outlooks and not plan.obstacle:
        yield f'{short_path(watch.path)} has mode = "archive", so its files stay as they are.'
