from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from rolloutd import clock
from rolloutd.changes import batch as compaction
from rolloutd.changes.edit import Session
from rolloutd.changes.leftovers import sweep
from rolloutd.cli.options import (
    Amount,
    config,
    dry_run_option,
    duration_option,
    json_option,
    locations,
    paths_argument,
    profile_option,
)
from rolloutd.cli.output import complain, exit_for, progress, say, say_json, short_path
from rolloutd.cli.plans import action_json, say_actions
from rolloutd.config import MANAGE
from rolloutd.errors import explain
from rolloutd.operations.targets import Target, targets_to_change
from rolloutd.planning.facts import Facts
from rolloutd.planning.inventory import inspect, listings, take_inventory
from rolloutd.planning.plan import Policy, Step, is_idle
from rolloutd.planning.planner import make_plan
from rolloutd.planning.survey import Finding, estimate
from rolloutd.profiles.profile import Profile
from rolloutd.text import plural
from rolloutd.units import format_size


@dataclass
class _Work:
    jobs: list[compaction.Job] = field(default_factory=list)
    sessions: list[Facts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    recent: int = 0  # sessions that are not rotated because they changed too recently


@click.command()
@paths_argument
@profile_option
@duration_option("--idle-after", "Rotate files unchanged for this long, such as 10min or 0s.")
@dry_run_option
@json_option
@locations
def compact(
    paths: tuple[Path, ...], profile: Profile | None, idle_after: Amount | None, dry_run: bool, as_json: bool
) -> None:
    """Archive, verify and shrink logs, once. Never deletes.

    A file that you name is rotated now. In a folder, files are rotated if they are idle or over a limit,
    and otherwise only archived. Without PATH, it works on every watched folder.

    \b
    Examples:
      rolloutd compact --dry-run
      rolloutd compact ~/.zcode/cli/rollout --idle-after 0s
      rolloutd compact trace.jsonl --profile generic
    """
    targets = targets_to_change(paths, config().watches, profile)
    work = _Work()
    for target in targets:
        _plan(target, idle_after, work)
    if work.recent:
        work.notes.append(
            f"Not rotated, since not idle yet: {plural(work.recent, 'session')}. "
            "--idle-after 0s rotates those too."
        )
    actions = [job.action for job in work.jobs]
    before = sum(each.disk_bytes for each in work.sessions)
    if not as_json:
        say_actions(actions)
    after = before - _estimate(work.jobs) if dry_run else before + _run(targets, work)
    if as_json:
        results = [
            {
                "path": job.action.session.path,
                "rotated": job.rotated,
                "error": job.error and explain(job.error),
            }
            for job in work.jobs
        ]
        report = {
            "dry_run": dry_run,
            "actions": list(map(action_json, actions)),
            "results": [] if dry_run else results,
        }
        say_json(
            report
            | {"size_before": before, "size_after": after, "notes": work.notes, "errors": work.problems}
        )
    else:
        _say_summary(work, targets, before, after, dry_run)
    for problem in work.problems:
        complain(problem)
    exit_for(
        len(work.problems),
        sum(not each.problem for each in work.sessions) - sum(bool(job.error) for job in work.jobs),
    )


def _plan(target: Target, idle_after: Amount | None, work: _Work) -> None:
    watch, members = target.watch, dict(target.members())
    if idle_after or (target.only and not watch.profile.idle_only):
        watch = replace(watch, limits=replace(watch.limits, idle_after=idle_after.value if idle_after else 0))
    sessions = take_inventory(members.items())
    if target.only:
        sessions = [replace(each, restored=False) for each in sessions]
    plan, sessions = make_plan(sessions, watch, replace(Policy.of(watch), removes=False))
    work.jobs += [
        compaction.Job(Session(each.session.path, watch, members[each.session.path]), each)
        for each in plan.actions
    ]
    work.sessions += sessions
    work.problems += [each.problem for each in sessions if each.problem]
    rotating = {each.session.path for each in plan.actions if each.step == Step.ROTATE}
    left = [each for each in sessions if each.untried and not each.problem and each.path not in rotating]
    for each in left if watch.mode == MANAGE else ():
        if each.restored:
            work.notes.append(
                f"{short_path(each.path)} was restored, and stays so until `compact` names the file."
            )
        elif each.held or is_idle(each, watch.limits.idle_after, clock.now()):
            work.problems.append(
                f"{each.path}: a process has it open for writing, so it is not rotated. "
                "Try again when the agent is done."
            )
        else:
            work.recent += 1
    if rotating and watch.profile.lean is None:
        work.notes.append(
            f"A generic log keeps only its last {plural(watch.keep_lines, 'line')}. "
            "`rolloutd cat` and `restore` give them all."
        )
    if plain := sum(
        not (each.archive_bytes or each.lag or each.problem) and each.size > 0 for each in sessions
    ):
        work.notes.append(
            f"Nothing repeats in {plural(plain, 'session')} of {watch.profile.label}, so no archive is made."
        )
    if left and watch.mode != MANAGE:
        work.notes.append(f'{short_path(watch.path)} has mode = "archive", so its files stay as they are.')


def _estimate(jobs: list[compaction.Job]) -> int:
    findings: dict[Profile, list[Finding]] = {}
    for job in jobs:
        if job.action.step == Step.ROTATE:
            findings.setdefault(job.session.watch.profile, []).append(Finding(job.action.session))
    for profile, group in findings.items():
        estimate(group, profile)
    return sum(each.frees for group in findings.values() for each in group)


def _run(targets: list[Target], work: _Work) -> int:
    """Returns the change in disk use."""
    for target in targets:
        for listing in listings(target.watch):
            with suppress(OSError):
                sweep(listing)
    total = sum(
        job.action.session.lag + job.action.session.size * (job.action.step == Step.ROTATE)
        for job in work.jobs
    )
    with progress("Compacting", total) as advance:
        try:
            compaction.compact(work.jobs, advance)
        except KeyboardInterrupt:
            complain(
                "Interrupted. Nothing is lost; run `rolloutd compact` again to finish and free the space."
            )
            raise
    work.problems += [explain(job.error) for job in work.jobs if job.error]
    if futile := sum(
        job.action.step == Step.ROTATE and not job.rotated and not job.error for job in work.jobs
    ):
        work.notes.append(
            f"{plural(futile, 'session')} archived but not rotated: "
            "that would free under a quarter of the file."
        )
    after = (inspect(job.action.session.path) for job in work.jobs)
    return sum(each.disk_bytes for each in after if each) - sum(
        job.action.session.disk_bytes for job in work.jobs
    )


def _say_summary(work: _Work, targets: list[Target], before: int, after: int, dry_run: bool) -> None:
    for note in work.notes:
        say(note)
    count = plural(len(work.sessions), "session")
    if not work.sessions:
        say("No sessions. Looked for:" if targets else "No watched folder may be changed. Name a PATH.")
        for target in targets:
            say(f"  {short_path(target.watch.path / target.watch.pattern)}")
    elif not work.jobs:
        say(f"Nothing to do: {count} in {format_size(before)}.")
    elif dry_run:
        say(
            f"Dry run, nothing was changed. Estimate for {count}: "
            f"{format_size(before)} → about {format_size(after)}.",
            bold=True,
        )
    else:
        gain = f" ({before / after:,.1f}x smaller)" if before >= 1.1 * after > 0 else ""
        say(f"{count}: {format_size(before)} → {format_size(after)}{gain}.", bold=True)
