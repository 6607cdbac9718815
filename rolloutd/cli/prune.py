from collections import Counter
from pathlib import Path

import click

from rolloutd.agents.agent import Agent
from rolloutd.cli.filters import moment
from rolloutd.cli.options import (
    config,
    dry_run_option,
    duration_option,
    json_option,
    paths_argument,
    profile_option,
    size_option,
    yes_option,
)
from rolloutd.cli.output import complain_of, exit_for, require_consent, say, say_json, say_paragraph
from rolloutd.cli.plans import say_actions
from rolloutd.errors import EXIT_PARTIAL
from rolloutd.operations import passed_over
from rolloutd.operations import prune as operation
from rolloutd.operations.changeable import targets_to_remove_from
from rolloutd.operations.offload import orphaned_images
from rolloutd.planning.actions import Step
from rolloutd.text import plural
from rolloutd.units import Amount, format_size


@click.command()
@paths_argument
@click.option(
    "--before",
    metavar="WHEN",
    callback=moment,
    help="Delete sessions last written before then: 30d or 2026-11-01.",
)
@duration_option("--older-than", "Delete sessions this much older than the newest, such as 30d.")
@size_option("--max-size", "Bring each folder under this size, such as 500MB.")
@click.option(
    "--keep-last", type=click.IntRange(0), metavar="N", help="Spare the N newest sessions (default 3)."
)
@click.option(
    "--orphans",
    is_flag=True,
    help="Delete what is left of conversations deleted in magic-agent or PI-Desktop.",
)
@profile_option
@yes_option
@dry_run_option
@json_option
def prune(
    paths: tuple[Path, ...],
    before: float | None,
    older_than: Amount | None,
    max_size: Amount | None,
    keep_last: int | None,
    orphans: bool,
    profile: Agent | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete old sessions, after showing which.

    Pinned, restored, active and the newest sessions are kept. Only lean files and archives count towards
    --max-size, so run `compact` first. With no rule given, it applies the configured limits.

    \b
    Examples:
      rolloutd prune --before 30d
      rolloutd prune ~/.zcode/cli/rollout --max-size 500MB --dry-run
    """
    rules = operation.Rules(older_than, max_size, orphans, keep_last, before)
    watches = config().watches
    images = orphaned_images(paths, watches) if orphans else {}
    others = [each for each in paths if not any(folder.is_relative_to(each.absolute()) for folder in images)]
    targets = targets_to_remove_from(others, watches, profile) if others or not paths else []
    report = operation.plan_pruning(targets, rules, dry_run=dry_run)
    report.add_images(images)
    report.notes += [] if paths else passed_over.unchanged(watches, targets, deleting=True)
    has_work = bool(report.jobs or report.images)
    if not as_json:
        say_actions(report.actions, lambda each: report.titles[each.facts.path])
        for line in (*report.notes, _summary(report) if has_work else "Nothing to delete."):
            say_paragraph(line)
    if has_work and not dry_run:
        require_consent(yes)
        operation.prune(report)
    if as_json:
        say_json(report.to_json())
    elif has_work and dry_run:
        say("Dry run, nothing was changed.")
    elif has_work:
        record = " `rolloutd ls --deleted` has the record." if report.jobs else ""
        say(f"Freed {format_size(report.freed)}.{record}")
    complain_of([*report.errors, *report.warnings])
    exit_for(len(report.errors), len(report.jobs) - len(report.errors))
    if report.warnings:
        click.get_current_context().exit(EXIT_PARTIAL)


def _summary(report: operation.PruneReport) -> str:
    count = Counter(each.step for each in report.actions)
    phrases = {
        Step.DELETE: f"{plural(count[Step.DELETE], 'session')} for good",
        Step.TRIM: f"the oldest lines of {plural(count[Step.TRIM], 'session')}",
        Step.DROP: f"{plural(count[Step.DROP], 'lean file')} (their archives stay)",
    }
    what = [phrase for step, phrase in phrases.items() if count[step]]
    if report.images:
        what.append(f"{plural(len(report.all_images), 'image')} that no PI-Desktop transcript refers to")
    size = sum(each.frees for each in report.actions) + report.images_size
    return f"This deletes {' and '.join(what)}, and frees {format_size(size)}."
