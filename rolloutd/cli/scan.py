"""The `scan` command, which shows what takes the space and what could be freed."""

from pathlib import Path

import click

from rolloutd.actions import scan as action
from rolloutd.actions.scan import LARGEST_SHOWN, WORTH_MENTIONING, FolderScan
from rolloutd.actions.survey import Finding
from rolloutd.agents.others import OTHERS
from rolloutd.cli.options import catalog, json_option, paths_argument, recursive_option, socket_path
from rolloutd.cli.output import bar, say, say_json, say_paragraph, say_table
from rolloutd.policy.facts import Condition
from rolloutd.text import plural, short_path
from rolloutd.units import format_size
from rolloutd.watch import Mode


@click.command()
@paths_argument
@recursive_option
@json_option
def scan(paths: tuple[Path, ...], recursive: bool, as_json: bool) -> None:
    """See what takes the space, and what compacting would free.

    It reads samples and changes nothing. Without PATH it looks in every known agent's folder.

    \b
    Examples:
      rolloutd scan
      rolloutd scan ~/traces --json
    """
    report = action.scan(catalog(), paths, socket_path(), recursive=recursive)
    if as_json:
        say_json(report.to_json())
    elif report.folders:
        _say_folders(report.folders)
        _say_largest(report.folders)
        _say_next_steps(report.folders)
    else:
        say("No agent logs found. Looked in:")
        watches = [each.watch for each in report.looked_in]
        say_table(("AGENT", "FOLDER"), [(each.profile.label, short_path(each.path)) for each in watches])
        say_paragraph(
            "Also in "
            + ", ".join(dict.fromkeys(f"{each.home or '…'}/{each.folder}" for each in OTHERS))
            + "."
        )
        say("Name another place with `rolloutd scan PATH`, or see what rolloutd does with `rolloutd demo`.")


def _savings(folder: FolderScan) -> str:
    if folder.is_worth_freeing:
        return f"{_about(folder.savings_if_freed or 0)} opt-in"
    if folder.watch.method is None and (folder.watch.profile.offered_method or folder.savings_if_enabled):
        return f"{_about(folder.savings_if_enabled)} opt-in"
    if folder.watch.mode != Mode.MANAGE:
        return "-" if folder.place else f"({folder.watch.mode} only)"
    now, later = folder.savings_now, folder.savings_later
    return f"{_about(now + later)}{' once idle' if later > max(0, now) else ''}"


def _about(freed: int) -> str:
    return f"~{format_size(freed)}" if freed >= 0 else f"takes ~{format_size(-freed)}"


def _why(finding: Finding) -> str:
    if finding.session.restored:
        return "restored"
    if finding.session.problem:
        return "left alone"
    if finding.session.form in (Condition.ARCHIVED, Condition.KEPT, Condition.FREED):
        return finding.cause or finding.session.form
    return finding.cause or ("already compacted" if finding.session.is_stored else "")


def _say_folders(folders: list[FolderScan]) -> None:
    most = max(each.disk_size for each in folders) or 1
    rows = [
        (
            each.agent,
            f"{each.sessions:,}" if each.sessions else "-",
            format_size(each.disk_size),
            bar(each.disk_size / most),
            _savings(each),
            short_path(each.watch.path),
        )
        for each in sorted(folders, key=lambda each: -each.disk_size)
    ]
    say_table(("AGENT", "SESSIONS", "ON DISK", "", "CAN FREE", "FOLDER"), rows, right=(1, 2, 4), optional=[3])


def _say_largest(folders: list[FolderScan]) -> None:
    findings = (each for folder in folders for each in folder.findings)
    largest = sorted(findings, key=lambda each: -each.session.disk_bytes)[:LARGEST_SHOWN]
    most = largest[0].session.disk_bytes or 1
    rows = [
        (
            format_size(each.session.disk_bytes),
            bar(each.session.disk_bytes / most),
            _why(each),
            short_path(each.session.path),
        )
        for each in largest
    ]
    say()
    say_table(("LARGEST", "", "WHY", "FILE"), rows, right=[0])


def _say_next_steps(folders: list[FolderScan]) -> None:
    say()
    now, later = sum(each.savings_now for each in folders), sum(each.savings_later for each in folders)
    more = (
        f", and free {format_size(later)} once recent sessions are idle" if later >= WORTH_MENTIONING else ""
    )
    if now or later or not any(each.savings_if_enabled for each in folders):
        effect = f"free about {format_size(now)}" if now >= 0 else f"take about {format_size(-now)} more"
        say_paragraph(f"Estimated from samples: compacting would {effect}{more}.", bold=True)
    for advice in dict.fromkeys(f"{each.agent}: {each.advice}" for each in folders if each.advice):
        say_paragraph(advice)
    for folder in folders:
        if problems := [each.session.problem.message for each in folder.findings if each.session.problem]:
            others = f" So are {len(problems) - 1:,} more; `rolloutd ls` lists them." if problems[1:] else ""
            say_paragraph(problems[0] + others, fg="yellow")
        if folder.rewrites:
            rewrites, cost = (
                plural(folder.rewrites, "whole-file rewrite"),
                format_size(folder.rewritten_size or 0),
            )
            say(f"{folder.watch.profile.label}: {rewrites} have cost {cost}.", fg="yellow")
        for warning in folder.warnings:
            say_paragraph(warning, fg="yellow")
    for caution in dict.fromkeys(each.caution for each in folders if each.caution):
        say_paragraph(caution, fg="yellow")
    commands = dict.fromkeys(command for folder in folders for command in folder.commands)
    for command in sorted(commands, key=lambda each: each.startswith("rolloutd compact")):
        if f"{command} --idle-after 0s" not in commands:
            say(f"Next: {command}", fg="green")
