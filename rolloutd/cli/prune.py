import sys
from dataclasses import replace
from pathlib import Path

import click

from rolloutd.changes import batch as compaction
from rolloutd.changes.edit import Session, no_pulse
from rolloutd.changes.remove import Removal, remove
from rolloutd.cli.options import (
    Amount,
    config,
    dry_run_option,
    duration_option,
    json_option,
    locations,
    paths_argument,
    profile_option,
    size_option,
)
from rolloutd.cli.output import complain, confirm, exit_for, local_time, say, say_json, short_path
from rolloutd.cli.plans import action_json, say_actions
from rolloutd.config import MANAGE, Watch
from rolloutd.errors import EXIT_PARTIAL, RefusedError, UsageError, explain
from rolloutd.operations.targets import Target, targets_to_change
from rolloutd.planning.inventory import inspect, members, take_inventory
from rolloutd.planning.plan import Action, Plan, Policy, Step
from rolloutd.planning.planner import make_plan
from rolloutd.profiles.profile import Limits, Profile
from rolloutd.text import plural
from rolloutd.units import format_size


@click.command()
@paths_argument
@duration_option("--older-than", "Delete sessions this much older than the newest, such as 30d.")
@size_option("--max-size", "Bring each folder under this size, such as 500MB.")
@click.option(
    "--keep-last", type=click.IntRange(0), metavar="N", help="Spare the N newest sessions (default 3)."
)
@click.option("--orphans", is_flag=True, help="Delete the archives of conversations deleted in magic-agent.")
@profile_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@dry_run_option
@json_option
@locations
def prune(
    paths: tuple[Path, ...],
    older_than: Amount | None,
    max_size: Amount | None,
    keep_last: int | None,
    orphans: bool,
    profile: Profile | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete old sessions, after showing which.

    Pinned, restored, active and the newest sessions are kept. Only lean files and archives count towards
    --max-size, so run `compact` first. With no rule given, it applies the configured limits.

    \b
    Examples:
      rolloutd prune --older-than 30d
      rolloutd prune ~/.zcode/cli/rollout --max-size 500MB --dry-run
    """
    plans: list[tuple[Watch, Plan]] = []
    notes: list[str] = []
    for target in targets_to_change(paths, config().watches, profile):
        if target.watch.mode != MANAGE and paths:
            raise RefusedError(
                f'{target.watch.path}: its watch has mode = "archive". '
                "Change that in the configuration first."
            )
        limits = target.watch.limits
        if older_than or max_size or orphans:
            limits = replace(
                limits,
                max_age=older_than.value if older_than else None,
                max_dir_size=max_size.value if max_size else None,
            )
        limits = replace(limits, keep_last=limits.keep_last if keep_last is None else keep_last)
        plans.append((target.watch, _plan(target, limits, orphans, notes)))
    actions = [action for _, plan in plans for action in plan.actions]
    unmet = [message for _, plan in plans for message in plan.unmet]
    if not as_json:
        say_actions(actions)
        for line in [_summary(actions)] if actions else ["Nothing to delete.", *notes]:
            say(line)
    removals = []
    if actions and not dry_run:
        _confirm(yes)
        removals = [each for watch, plan in plans for each in _remove(watch, plan.actions)]
    errors = [explain(each.error) for each in removals if each.error]
    freed = sum(each.action.frees for each in removals if not each.error)
    if as_json:
        results = [
            {"path": each.action.session.path, "error": each.error and explain(each.error)}
            for each in removals
        ]
        say_json(
            {
                "dry_run": dry_run,
                "actions": list(map(action_json, actions)),
                "results": results,
                "freed": freed,
                "warnings": unmet,
            }
        )
    elif actions:
        say(
            "Dry run, nothing was changed."
            if dry_run
            else f"Freed {format_size(freed)}. `rolloutd ls --deleted` has the record."
        )
    for message in (*unmet, *errors):
        complain(message)
    exit_for(len(errors), len(removals) - len(errors))
    if unmet:
        click.get_current_context().exit(EXIT_PARTIAL)


def _plan(target: Target, limits: Limits, orphans: bool, notes: list[str]) -> Plan:
    watch = target.watch
    # A named file is judged among its neighbours, since they decide what is newest.
    sessions = take_inventory((dict(members(watch)) | dict(target.members())).items())
    policy = replace(
        Policy.of(watch), limits=limits, lossless=False, orphans=orphans and watch.profile.shown_to_user
    )
    plan, _ = make_plan(sessions, watch, policy)
    if sessions and limits.max_age is not None:
        cut_off = local_time(max(each.mtime for each in sessions) - limits.max_age)
        notes.append(
            f"In {short_path(watch.path)}, age counts back from the newest session, "
            f"so the cut-off is {cut_off}. "
            "Pinned, restored and active sessions are kept, "
            f"and so are the newest (--keep-last {limits.keep_last})."
        )
    return plan._replace(
        actions=[each for each in plan.actions if not target.only or each.session.path in target.only]
    )


def _summary(actions: list[Action]) -> str:
    deleted = sum(each.step == Step.DELETE for each in actions)
    parts = [f"{plural(deleted, 'session')} for good"] * bool(deleted)
    parts += [f"{plural(len(actions) - deleted, 'lean file')} (their archives stay)"] * (
        deleted < len(actions)
    )
    return (
        f"This deletes {' and '.join(parts)}, and frees {format_size(sum(each.frees for each in actions))}."
    )


def _confirm(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on, so nothing was deleted. Add --yes to go ahead.")
    confirm()


def _remove(watch: Watch, actions: list[Action]) -> list[Removal]:
    removals = remove(watch, actions, no_pulse)
    # A session that resumed in a new file now has two, which a rotation joins.
    resumed = [
        facts
        for each in removals
        if each.error and (facts := inspect(each.action.session.path)) and facts.unfinished
    ]
    compaction.compact(
        [
            compaction.Job(Session(each.path, watch), Action(Step.FINISH, each, "", "", idle=False))
            for each in resumed
        ]
    )
    return removals
