"""Removes old sessions, or just their shrunk files, by the configured limits or by those given."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock
from rolloutd.actions.batch import Job, carry_out
from rolloutd.actions.compact import way_out
from rolloutd.actions.offload import delete_images
from rolloutd.actions.planner import make_plan
from rolloutd.agents.agent import Limits
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.sessions import title_of_log
from rolloutd.catalog.targets import Target
from rolloutd.errors import explain
from rolloutd.log.reading.log import facts_about
from rolloutd.log.writing.exchange import Rewrite
from rolloutd.platform import disk
from rolloutd.policy.actions import Action, Policy, Rule, Step
from rolloutd.policy.facts import Facts
from rolloutd.policy.quotas import cut_off, protections
from rolloutd.search.index import forget
from rolloutd.stores.methods import editor_of, policy_for
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import Amount, MiB, format_duration
from rolloutd.watch import Watch


class Rules(NamedTuple):
    """The options given to `prune`. Any but `keep_last` replaces the configured limits."""

    older_than: Amount | None = None
    max_size: Amount | None = None
    orphans: bool = False
    keep_last: int | None = None
    before: float | None = None

    def applied_to(self, limits: Limits) -> Limits:
        if self.older_than or self.max_size or self.orphans or self.before is not None:
            limits = replace(
                limits,
                max_age=self.older_than.value if self.older_than else None,
                max_archive_size=None,
                max_dir_size=self.max_size.value if self.max_size else None,
            )
        return limits if self.keep_last is None else replace(limits, keep_last=self.keep_last)


@dataclass
class PruneReport:
    """What `prune` plans to delete, and afterwards what came of it."""

    dry_run: bool
    jobs: list[Job] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # where the cut-offs lie
    warnings: list[str] = field(default_factory=list)
    titles: dict[Path, str] = field(default_factory=dict)
    # unused images that `offload` moved, by folder
    images: dict[Path, list[Path]] = field(default_factory=dict)
    images_size: int = 0

    def add_images(self, images: dict[Path, list[Path]]) -> None:
        self.images = {folder: unused for folder, unused in images.items() if unused}
        self.images_size = sum(disk.allocated(disk.lstat(each)) for each in self.all_images)

    @property
    def all_images(self) -> list[Path]:
        return [each for unused in self.images.values() for each in unused]

    @property
    def actions(self) -> list[Action]:
        return [job.action for job in self.jobs]

    @property
    def errors(self) -> list[str]:
        return [explain(job.error) for job in self.jobs if job.error]

    @property
    def freed(self) -> int:
        return (
            0
            if self.dry_run
            else self.images_size + sum(_freed_by(job) for job in self.jobs if not job.error)
        )

    def to_json(self) -> dict[str, object]:
        results = [
            {"path": job.action.facts.path, "error": job.error and explain(job.error)} for job in self.jobs
        ]
        return {
            "dry_run": self.dry_run,
            "actions": [
                action.to_json() | {"title": self.titles[action.facts.path]} for action in self.actions
            ],
            "results": [] if self.dry_run else results,
            "images": self.all_images,
            "freed": self.freed,
            "warnings": self.warnings,
            "notes": self.notes,
        }


def _freed_by(job: Job) -> int:
    if job.action.step != Step.TRIM:
        return job.action.frees
    return job.result.size_before - job.result.size_after if isinstance(job.result, Rewrite) else 0


def plan_pruning(catalog: Catalog, targets: Sequence[Target], rules: Rules, *, dry_run: bool) -> PruneReport:
    """Work out what these rules would delete from these folders or files, without changing anything."""
    report = PruneReport(dry_run)
    for target in targets:
        watch, limits = target.watch, rules.applied_to(target.watch.limits)
        # A named file is judged among its neighbours, since they decide what is newest.
        logs = {
            log.source: log
            for log in (*catalog.logs(Target(watch)), *(catalog.logs(target) if target.only else ()))
        }
        sessions = facts_about(logs.values())
        policy = replace(policy_for(watch), limits=limits, lossless=False, removes_orphans=rules.orphans)
        policy = replace(policy, removes_before=rules.before)
        plan = make_plan(sessions, watch, policy)
        chosen = [each for each in plan.actions if not target.only or each.facts.path in target.only]
        if not policy.terms.source_may_go:
            chosen = [_marked(each, watch) for each in chosen]
        report.jobs += [Job(editor_of(logs[each.facts.path], watch), each) for each in chosen]
        report.titles |= {each.facts.path: title_of_log(logs[each.facts.path]) for each in chosen}
        report.warnings += plan.unmet
        if plan.unmet and disk.free_space(watch.path) < MiB and (advice := way_out(sessions, watch)):
            report.warnings.append(advice)
        moments = rules.before, limits.max_age and cut_off(sessions, limits.max_age, clock.now())
        report.notes += _about_the_spared(target, plan.sessions, limits, max(each or 0 for each in moments))
        if sessions and limits.max_age is not None:
            report.notes.append(_about_the_cut_off(target, sessions, policy, chosen))
    if rules.before is not None:
        report.notes.append(f"The cut-off is {local_time(rules.before)}.")
    return report


def _about_the_spared(target: Target, sessions: list[Facts], limits: Limits, moment: float) -> list[str]:
    protected = protections(sessions, limits, clock.now())
    old = (
        each.path
        for each in sessions
        if each.last_written < moment and each.path in (target.only or protected)
    )
    reasons = Counter(protected[path] for path in old if path in protected)
    return [
        f"In {short_path(target.watch.path)}, {plural(count, 'older session')} will stay: {reason}"
        f"{' (--keep-last)' if reason.endswith('newest') else ''}."
        for reason, count in reasons.items()
    ]


def _marked(action: Action, watch: Watch) -> Action:
    """Return the action, with a warning in its reason if it deletes a conversation that an app shows."""
    if action.step != Step.DELETE or action.facts.stamp is None:
        return action
    return action._replace(
        reason=f"{action.reason}; this is {watch.profile.label}'s own history, and goes from the app"
    )


def _about_the_cut_off(target: Target, sessions: list[Facts], policy: Policy, chosen: list[Action]) -> str:
    now, max_age = clock.now(), policy.limits.max_age or 0
    by_the_clock = make_plan(sessions, target.watch, replace(policy, removes_before=now - max_age)).actions
    more = {each.facts.path for each in by_the_clock if each.rule == Rule.BEFORE} - {
        each.facts.path for each in chosen
    }
    return (
        f"In {short_path(target.watch.path)}, age counts back from the newest session, "
        f"so the cut-off is {local_time(cut_off(sessions, max_age, now))}. "
        f"--before {format_duration(max_age)} counts from now, "
        f"and would take {len(more & (target.only or more)):,} more."
    )


def carry_out_pruning(report: PruneReport) -> None:
    """Delete what the report lists, note each outcome in its job, and clear that text from the index."""
    delete_images(report.images)
    try:
        carry_out(report.jobs)
    finally:
        forget(each.facts.path for each in report.actions if each.step != Step.DROP)
