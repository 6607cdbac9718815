from pathlib import Path

import click

from rolloutd.agents.agent import Agent
from rolloutd.cli.options import (
    config,
    dry_run_option,
    duration_option,
    json_option,
    paths_argument,
    profile_option,
    recursive_option,
)
from rolloutd.cli.output import (
    complain,
    complain_of,
    exit_for,
    progress,
    say,
    say_json,
    say_paragraph,
)
from rolloutd.cli.plans import say_actions
from rolloutd.operations import compact as operation
from rolloutd.operations import passed_over
from rolloutd.operations.changeable import targets_to_change
from rolloutd.text import plural, short_path
from rolloutd.units import Amount, format_size


@click.command()
@paths_argument
@profile_option
@click.option(
    "--method",
    metavar="M",
    help="Shrink by this method instead of the configured one: lean, empty, native or vault.",
)
@duration_option("--idle-after", "Rotate files unchanged for this long, such as 10min or 0s.")
@recursive_option
@dry_run_option
@json_option
def compact(
    paths: tuple[Path, ...],
    profile: Agent | None,
    method: str | None,
    idle_after: Amount | None,
    recursive: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Archive, verify and shrink logs, once. Never deletes.

    A file that you name is rotated now. In a folder, files are rotated if they are idle or over a limit,
    and otherwise only archived. Sessions in the vault are freed as their watch says.
    Without PATH, it works on every watched folder.

    \b
    Examples:
      rolloutd compact --dry-run
      rolloutd compact ~/.zcode/cli/rollout --idle-after 0s
      rolloutd compact trace.jsonl --profile generic
    """
    watches = config().watches
    targets = targets_to_change(paths, watches, profile, method=method, recursive=recursive)
    report = operation.plan_compaction(targets, idle_after, dry_run=dry_run)
    left_out = list(
        passed_over.in_named_folders(targets)
        if paths
        else passed_over.unchanged(watches, targets, deleting=False)
    )
    report.notes += left_out
    if not as_json:
        for caution in report.cautions:
            say_paragraph(caution, fg="yellow")
        say_actions(report.actions)
    if not dry_run:
        _run(report)
    if as_json:
        say_json(report.to_json())
    else:
        _say_summary(report, has_left_out=bool(left_out))
    complain_of(report.errors)
    exit_for(len(report.errors), report.succeeded)


def _run(report: operation.CompactReport) -> None:
    with progress("Compacting", report.bytes_to_read) as heartbeat:
        try:
            operation.compact(report, heartbeat)
        except KeyboardInterrupt:
            complain(
                "Interrupted. Nothing is lost; run `rolloutd compact` again to finish and free the space."
            )
            raise


def _say_summary(report: operation.CompactReport, *, has_left_out: bool) -> None:
    for note in report.notes:
        say_paragraph(note)
    count, before, after = plural(report.sessions, "session"), report.size_before, report.size_after
    if not report.sessions and has_left_out:
        say("Nothing else to do.")
    elif not report.sessions:
        say("No sessions. Looked for:" if report.plans else "No watched folder may be changed. Name a PATH.")
        for plan in report.plans:
            say(f"  {short_path(plan.watch.path / plan.watch.pattern)}")
    elif not report.jobs:
        say(f"Nothing to do: {count} in {format_size(before)}.")
    elif report.dry_run:
        say_paragraph(
            f"Dry run, nothing was changed. Estimate for {count}: "
            f"{format_size(before)} → about {format_size(after)}.",
            bold=True,
        )
    else:
        gain = f" ({before / after:,.1f}x smaller)" if before >= 1.1 * after > 0 else ""
        gain = f" ({format_size(after - before)} more)" if after > before else gain
        say(f"{count}: {format_size(before)} → {format_size(after)}{gain}.", bold=True)
