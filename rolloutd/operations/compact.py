"""One pass of lossless steps. `scan` asks `plan_target` too, so that the two always agree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rolloutd.changes.batch import Job, carry_out
from rolloutd.changes.edit import Session
from rolloutd.changes.leftovers import sweep
from rolloutd.changes.methods import is_suitable, policy_for, require_suitable, terms_for
from rolloutd.errors import explain, is_disk_full
from rolloutd.fs.writers import Hold
from rolloutd.operations.full_disk import way_out
from rolloutd.operations.targets import Target
from rolloutd.planning.actions import Action, Step
from rolloutd.planning.inventory import inspect, listings, take_inventory
from rolloutd.planning.planner import make_plan
from rolloutd.planning.survey import Finding, Outlook, estimate, savings, survey
from rolloutd.pulse import Pulse
from rolloutd.text import plural, short_path
from rolloutd.units import Amount
from rolloutd.watch import Mode, Watch


class TargetPlan(NamedTuple):
    watch: Watch
    findings: list[Finding]
    jobs: list[Job]


@dataclass
class CompactReport:
    plans: list[TargetPlan]
    dry_run: bool
    size_before: int
    size_after: int
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return [job for plan in self.plans for job in plan.jobs]

    @property
    def actions(self) -> list[Action]:
        return [job.action for job in self.jobs]

    @property
    def sessions(self) -> int:
        return sum(len(plan.findings) for plan in self.plans)

    @property
    def succeeded(self) -> int:
        usable = sum(not each.session.problem for plan in self.plans for each in plan.findings)
        return usable - sum(bool(job.error) for job in self.jobs)

    @property
    def bytes_to_read(self) -> int:
        return sum(each.facts.lag + each.facts.size * (each.step == Step.ROTATE) for each in self.actions)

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
            "notes": self.notes,
            "errors": self.errors,
        }


def with_method(targets: Sequence[Target], method: str) -> list[Target]:
    """Those that it suits, so that a command can name a method without naming folders."""
    suited = [each for each in targets if is_suitable(method, each.watch.profile)]
    if targets and not suited:
        require_suitable(method, targets[0].watch.profile)
    return [each._replace(watch=replace(each.watch, method=method)) for each in suited]


def plan_target(target: Target, idle_after: Amount | None = None) -> TargetPlan:
    watch, members, named = target.watch, dict(target.members()), target.only is not None
    if idle_after or (named and terms_for(watch).rotates_live):
        watch = replace(watch, limits=replace(watch.limits, idle_after=idle_after.value if idle_after else 0))
    policy = replace(policy_for(watch), removes=False, trims=False, rotates_restored=named)
    plan = make_plan(take_inventory(members.items()), watch, policy, explain=watch.mode == Mode.MANAGE)
    jobs = [Job(Session(each.facts.path, watch, members[each.facts.path]), each) for each in plan.actions]
    return TargetPlan(watch, survey(plan, policy), jobs)


def plan_compaction(targets: Sequence[Target], idle_after: Amount | None, *, dry_run: bool) -> CompactReport:
    """It changes nothing. For a dry run, `size_after` is an estimate."""
    plans = [plan_target(target, idle_after) for target in targets]
    findings = [each for plan in plans for each in plan.findings]
    if dry_run:
        for plan in plans:
            estimate(plan.findings, plan.watch.profile)
    before = sum(each.session.disk_bytes for each in findings)
    report = CompactReport(plans, dry_run, before, before - savings(findings, Outlook.NOW))
    report.errors = [error for plan in plans for error in _errors(plan)]
    report.notes = [note for plan in plans for note in _notes(plan)]
    if recent := sum(each.outlook == Outlook.NOT_IDLE for each in findings):
        report.notes.append(
            f"Not rotated, since not idle yet: {plural(recent, 'session')}. "
            "--idle-after 0s rotates those too."
        )
    if held := sum(each.outlook == Outlook.HELD for each in findings):
        report.notes.append(f"Not rotated, since open for writing or mounted: {plural(held, 'session')}.")
    return report


def compact(report: CompactReport, pulse: Pulse) -> None:
    """Carries the plan out, and completes the report."""
    for plan in report.plans:
        for listing in listings(plan.watch):
            with suppress(OSError):
                sweep(listing)
    jobs = report.jobs
    carry_out(jobs, pulse)
    report.errors += [explain(job.error) for job in jobs if job.error]
    for plan in report.plans:
        cramped = [job.action.facts for job in plan.jobs if is_disk_full(job.error)]
        if advice := way_out(cramped, plan.watch):
            report.errors.append(advice)
    if futile := sum(job.action.step == Step.ROTATE and not (job.result or job.error) for job in jobs):
        report.notes.append(
            f"{plural(futile, 'session')} archived but not rotated: "
            "that would free under a quarter of the file, or the session has changed since the plan."
        )
    for job in jobs:
        after = inspect(job.action.facts.path)
        report.size_after += (after.disk_bytes if after else 0) - job.action.facts.disk_bytes


def _errors(plan: TargetPlan) -> Iterator[str]:
    divert = ', or set held_open = "divert" for the daemon' * terms_for(plan.watch).can_divert
    for each in plan.findings:
        if each.session.problem:
            yield each.session.problem
        elif each.outlook == Outlook.HELD_AND_DUE:
            yield (
                f"{each.session.path}: it is {each.session.held}, so it is not rotated. "
                f"Try again when the agent is done{divert if each.session.held == Hold.OPEN else ''}."
            )


def _notes(plan: TargetPlan) -> Iterator[str]:
    watch, outlooks = plan.watch, {each.outlook for each in plan.findings}
    for each in plan.findings:
        if each.outlook == Outlook.RESTORED:
            where = short_path(each.session.path)
            yield f"{where} was restored, and stays so until `compact` names the file."
    if Outlook.NOW in outlooks and terms_for(watch).leaves_nothing:
        yield "An emptied log keeps nothing in place. `rolloutd cat` and `restore` give its lines."
    elif Outlook.NOW in outlooks and watch.profile.lean is None:
        yield (
            f"A generic log keeps only its last {plural(watch.keep_lines, 'line')}. "
            "`rolloutd cat` and `restore` give them all."
        )
    sessions = (each.session for each in plan.findings)
    if plain := sum(
        each.size > 0 and not (each.archive_bytes or each.lag or each.problem) for each in sessions
    ):
        count = plural(plain, "session")
        yield f"Nothing repeats in {count} of {watch.profile.label}, so no archive is made."
    if Outlook.MODE in outlooks:
        yield f'{short_path(watch.path)} has mode = "archive", so its files stay as they are.'
