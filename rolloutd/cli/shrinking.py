"""The commands that free space: `compact`, `offload` and `prune`."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from rolloutd.actions.compact import CompactReport, carry_out_compaction, pack_all, plan_compaction
from rolloutd.actions.offload import (
    OffloadReport,
    offload_images,
    orphaned_images,
    require_transcript,
    transcripts_in,
)
from rolloutd.actions.passed_over import passed_over_as_unchanged, passed_over_in_named_folders
from rolloutd.actions.prune import PruneReport, Rules, carry_out_pruning, plan_pruning
from rolloutd.actions.targets import targets_to_change, targets_to_remove_from
from rolloutd.agents.agent import Agent
from rolloutd.cli.filters import moment
from rolloutd.cli.options import (
    catalog,
    dry_run_option,
    duration_option,
    json_option,
    log_named,
    paths_argument,
    profile_option,
    recursive_option,
    session_argument,
    size_option,
    yes_option,
)
from rolloutd.cli.output import (
    complain,
    complain_of,
    confirm,
    exit_for,
    progress,
    require_consent,
    room_for_lines,
    say,
    say_how_many_more,
    say_json,
    say_paragraph,
)
from rolloutd.errors import EXIT_FAILED, EXIT_PARTIAL, RolloutdError, explain
from rolloutd.policy.actions import Action, Step
from rolloutd.stores import shared_size
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import Amount, format_size


def _size(action: Action) -> int:
    return action.frees or action.facts.disk_bytes


def say_actions(actions: Sequence[Action], title_of: Callable[[Action], str] | None = None) -> None:
    """Print planned actions: in groups at a terminal, and otherwise one a line."""
    if sys.stdout.isatty():
        _say_in_groups(actions, title_of)
        return
    for each in actions:
        size, path = format_size(_size(each)), short_path(each.facts.path)
        line = f"{each.step.value:<9} {size:>10}  {path}  ({each.reason})"
        say(f"{line}  {title_of(each)}".rstrip() if title_of else line)


def _say_in_groups(actions: Sequence[Action], title_of: Callable[[Action], str] | None) -> None:
    """Print a line for each step and reason, and then the files, or the largest if they do not all fit."""
    from rolloutd.cli.output import say_table  # a hook has no terminal, and need not import rich

    groups = defaultdict(list)
    for each in actions:
        groups[each.step, each.reason].append(each)
    for (step, reason), group in groups.items():
        size, noun = format_size(sum(map(_size, group))), "session" if step == Step.FREE else "file"
        say_paragraph(f"{step.capitalize()} {plural(len(group), noun)}, {size}: {reason}.")
    shown = sorted(actions, key=_size, reverse=True)[: room_for_lines()]
    rows = [
        (
            each.step,
            format_size(_size(each)),
            local_time(each.facts.last_written),
            short_path(each.facts.path),
            title_of(each) if title_of else "",
        )
        for each in shown
    ]
    if rows:
        say_table(
            ("STEP", "SIZE", "LAST WRITTEN", "FILE", "TITLE"),
            rows,
            right=[1],
            optional=[0],
            hidden=[] if title_of else [4],
        )
    say_how_many_more(len(actions) - len(shown))


@click.command()
@paths_argument
@profile_option
@click.option(
    "--method",
    metavar="M",
    help="Shrink by this method instead of the configured one: lean, empty, native or vault.",
)
@duration_option("--idle-after", "Rotate files unchanged for this long, such as 10min or 0s.")
@click.option("--for-daemon", is_flag=True, hidden=True)
@recursive_option
@dry_run_option
@json_option
def compact(
    paths: tuple[Path, ...],
    profile: Agent | None,
    method: str | None,
    idle_after: Amount | None,
    for_daemon: bool,
    recursive: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Archive, verify and shrink logs, once. Never deletes.

    A file that you name is rotated now. In a folder, files are rotated if they are idle or over a limit,
    and otherwise only archived. Idle sessions in the vault are packed, and freed if their watch says so.
    Without PATH, it works on every watched folder.

    \b
    Examples:
      rolloutd compact --dry-run
      rolloutd compact ~/.zcode/cli/rollout --idle-after 0s
      rolloutd compact trace.jsonl --profile generic
    """
    known = catalog()
    if for_daemon:  # It takes every other step itself.
        complain_of(errors := pack_all(known))
        click.get_current_context().exit(EXIT_FAILED if errors else 0)
    targets = targets_to_change(known, paths, profile, method=method, recursive=recursive)
    report = plan_compaction(known, targets, idle_after, dry_run=dry_run)
    left_out = list(
        passed_over_in_named_folders(known, targets)
        if paths
        else passed_over_as_unchanged(known, targets, deleting=False)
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


def _run(report: CompactReport) -> None:
    with progress("Compacting", report.bytes_to_read) as heartbeat:
        try:
            carry_out_compaction(report, heartbeat)
        except KeyboardInterrupt:
            complain(
                "Interrupted. Nothing is lost; run `rolloutd compact` again to finish and free the space."
            )
            raise


def _say_summary(report: CompactReport, *, has_left_out: bool) -> None:
    for note in report.notes:
        say_paragraph(note)
    count, before, after = plural(report.sessions, "session"), report.size_before, report.size_after
    if not report.sessions and has_left_out:
        say("Nothing else to do.")
    elif not report.sessions:
        say("No sessions. Looked for:" if report.plans else "No watched folder may be changed. Name a PATH.")
        for plan in report.plans:
            say(f"  {short_path(plan.watch.path / plan.watch.pattern)}")
    elif not report.actions:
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


@click.command()
@session_argument
@click.option("--undo", is_flag=True, help="Put the images back into the transcript.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@json_option
def offload(session: str, undo: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Move a PI-Desktop transcript's images to files, or back.

    SESSION may also be a folder. Quit PI-Desktop first.

    \b
    Examples:
      rolloutd offload ~/.pi-desktop --dry-run
      rolloutd offload 9c1e --undo
    """
    is_folder = os.path.isdir(session)
    sources = transcripts_in(Path(session)) if is_folder else [require_transcript(log_named(session).source)]
    if not undo:
        complain(
            "Afterwards the app and the model see each image's path instead of the picture. "
            "--undo puts them back."
        )
        if not (yes or dry_run) and sys.stdin.isatty():
            confirm()
    reports, errors = [], []
    for source in sources:
        try:
            reports.append(offload_images(source, progress, undo=undo, dry_run=dry_run))
        except (OSError, RolloutdError) as error:
            errors.append(explain(error))
    if as_json and is_folder:
        say_json({"transcripts": [each.to_json() for each in reports], "errors": errors})
    elif as_json and reports:
        say_json(reports[0].to_json())
    elif reports:
        _say_outcome(session if is_folder else sources[0], reports, undo, dry_run)
    for message in errors:
        complain(message)
    exit_for(len(errors), len(reports))


def _say_outcome(place: Path | str, reports: list[OffloadReport], undo: bool, dry_run: bool) -> None:
    changed = [each.rewrite for each in reports if each.rewrite.images]
    if changed:
        verb = ("Would put back" if undo else "Would move") if dry_run else "Put back" if undo else "Moved"
        before, after, images, _ = map(sum, zip(*changed, strict=True))
        several = f" of {plural(len(changed), 'transcript')}" if len(reports) > 1 else ""
        say(f"{verb} {plural(images, 'image')}{several}: {format_size(before)} → {format_size(after)}.")
        say_paragraph(
            f"The image files {'stay' if undo else 'would be' if dry_run else 'are'} in "
            f"{short_path(reports[0].attachments)}, which all transcripts there share."
            + (f" They take {format_size(shared_size(reports[0].path.parent))}." if not dry_run else "")
        )
    else:
        say(f"{short_path(place)} has no {'offloaded images' if undo else 'large inline images to move'}.")
    if not undo and (left := sum(each.rewrite.base64_left for each in reports)):
        say_paragraph(f"{format_size(left)} of base64 stays: no tool's image, or needed there by the app.")
    elif not undo and changed:
        say("No base64 of 16 KiB or more stays.")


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
    rules = Rules(older_than, max_size, orphans, keep_last, before)
    known = catalog()
    images = orphaned_images(paths, known.watches) if orphans else {}
    others = [each for each in paths if not any(folder.is_relative_to(each.absolute()) for folder in images)]
    targets = targets_to_remove_from(known, others, profile) if others or not paths else []
    report = plan_pruning(known, targets, rules, dry_run=dry_run)
    report.add_images(images)
    report.notes += [] if paths else passed_over_as_unchanged(known, targets, deleting=True)
    has_work = bool(report.jobs or report.images)
    if not as_json:
        say_actions(report.actions, lambda each: report.titles[each.facts.path])
        for line in (*report.notes, _summary(report) if has_work else "Nothing to delete."):
            say_paragraph(line)
    if has_work and not dry_run:
        require_consent(yes)
        carry_out_pruning(report)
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


def _summary(report: PruneReport) -> str:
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
