from pathlib import Path

import click

from rolloutd import clock
from rolloutd.cli.filters import filter_options, ids_option, limit_option
from rolloutd.cli.options import config, json_option, paths_argument, recursive_option
from rolloutd.cli.output import complain_of, progress_if_slow, say, say_json, say_paragraph
from rolloutd.cli.tables import names_of, say_table
from rolloutd.history.facts import Condition
from rolloutd.operations import passed_over
from rolloutd.operations.filters import Filter
from rolloutd.operations.ls import ORDERS, DeletionList, Row, SessionList, list_deletions, list_sessions
from rolloutd.operations.targets import targets_to_read
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import format_duration, format_size


@click.command()
@paths_argument
@click.option("--sort", type=click.Choice(list(ORDERS)), default="age", show_default=True, help="The order.")
@click.option("-r", "--reverse", is_flag=True, help="Reverse the order.")
@filter_options
@limit_option()
@ids_option
@click.option("--count", is_flag=True, help="Count lines even in large files that are not archived yet.")
@click.option("--deleted", is_flag=True, help="List what quotas, `prune` and `rm` have removed.")
@json_option
@recursive_option
def ls(
    paths: tuple[Path, ...],
    sort: str,
    reverse: bool,
    wanted: Filter,
    limit: int | None,
    only_ids: bool,
    count: bool,
    deleted: bool,
    recursive: bool,
    as_json: bool,
) -> None:
    """List sessions, with their titles and sizes.

    \b
    Examples:
      rolloutd ls --sort size
      rolloutd ls --project . --since 7d
      rolloutd ls --deleted
    """
    targets = targets_to_read(paths, config().watches, recursive=recursive)
    if deleted:
        deletions = list_deletions(targets)
        say_json(deletions.to_json()) if as_json else _say_deletions(deletions)
        return
    report = list_sessions(targets, wanted, progress_if_slow, are_all=not paths, count_all=count)
    report.rows = sorted(report.rows, key=ORDERS[sort], reverse=reverse)[:limit]
    if only_ids:
        for row in report.rows:
            say(row.id)
    elif as_json:
        say_json(report.to_json())
    elif report.rows:
        _say_sessions(report, are_all=not paths)
    else:
        whose = f" of {wanted.agent}" if wanted.agent else ""
        say(f"No sessions{whose}{' match' if any(wanted[1:]) else ''}. Looked in:")
        for target in targets:
            say(f"  {short_path(target.watch.path)}")
    complain_of(passed_over.in_named_folders(targets) if paths else ())


def _state_of(row: Row) -> str:
    marks = {
        "pinned": row.pinned,
        "edited": row.own.older_version,
        "gap": row.own.gap and not row.own.older_version,
        "trimmed": row.own.first_line > 1,
        "diverted": row.own.diverted,
    }
    return ",".join([row.own.state, *(mark for mark, applies in marks.items() if applies)])


def _say_sessions(report: SessionList, *, are_all: bool) -> None:
    now, rows = clock.now(), report.rows
    by_path = dict(zip(dict(report.all_ids), names_of(report.all_ids, are_all=are_all), strict=True))
    names = [by_path[row.path] for row in rows]
    cells = [
        (
            name,
            row.own.profile,
            format_duration(now - row.own.mtime),
            "?" if row.own.lines is None else f"{row.own.lines:,}",
            format_size(row.history_size),
            format_size(row.disk_size),
            _state_of(row),
            row.own.title,
        )
        for name, row in zip(names, rows, strict=True)
    ]
    headings = ("SESSION", "AGENT", "AGE", "LINES", "HISTORY", "ON DISK", "STATE", "TITLE")
    say_table(headings, cells, right=range(2, 6), optional=(3, 4), is_long=True)
    history, on_disk = format_size(report.history_size), format_size(report.disk_size)
    say(f"{plural(len(rows), 'session')}: {history} of history in {on_disk} on disk.", bold=True)
    if report.attachments_size:
        say(f"Of that, {format_size(report.attachments_size)} are images that `offload` took out.")
    if any(row.own.lines is None and not row.own.problem for row in rows):
        say("Large files with no archive have their lines counted only with --count.")
    for name, row in zip(names, rows, strict=True):
        if row.own.missing_size:
            say(
                f"{name}: {row.own.missing_size:,} bytes are missing, "
                "which the agent overwrote before they were archived."
            )
    if freed := sum(row.own.state == Condition.FREED for row in rows):
        say_paragraph(
            f"Freed, and in the vault alone: {plural(freed, 'session')}. `rolloutd resume ID` goes on."
        )
    if edited := sum(row.own.older_version for row in rows):
        say_paragraph(
            f"The vault still keeps an older version of {plural(edited, 'edited session')}. "
            "`rolloutd show ID` says how `rolloutd rm` gets rid of that."
        )
    if left := sum(row.left_behind for row in rows):
        say_paragraph(
            f"{plural(left, 'archive')} outlived a conversation deleted in the app, or came from a backup. "
            "`rolloutd restore ID` brings one back, and `rolloutd prune --orphans` removes such archives."
        )
    if any(row.own.unfinished and not row.own.diverted for row in rows):
        say("A change is under way or was interrupted. `rolloutd compact` finishes it and frees its space.")
    complain_of(each.problem for row in rows for each in row.every if each.problem)


def _say_deletions(report: DeletionList) -> None:
    if not report.deletions:
        say("Nothing has been deleted.")
        return
    rows = [
        (local_time(each.time), each.action, format_size(each.size), each.rule, each.path.name)
        for each in report.deletions
    ]
    say_table(("WHEN", "WHAT", "FREED", "RULE", "SESSION"), rows, right=[2], optional=[3], is_long=True)
