import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from rolloutd import clock
from rolloutd.changes.ledger import read_ledger
from rolloutd.cli.options import config, json_option, locations, paths_argument
from rolloutd.cli.output import complain, local_time, say, say_json, say_table, short_path
from rolloutd.errors import RolloutdError
from rolloutd.history.reader import History
from rolloutd.history.title import read_title
from rolloutd.history.view import Orphans
from rolloutd.operations.targets import Target, session_id, targets_to_read
from rolloutd.planning.facts import Facts
from rolloutd.planning.inventory import facts_of, inspect, listings
from rolloutd.text import plural
from rolloutd.units import MiB, format_duration, format_size

Row = dict[str, Any]
_COUNTED_FOR_FREE = 256 * MiB  # of lines that are not archived yet, in the whole listing
_ORDERS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: -row["mtime"],
    "size": lambda row: -row["disk_size"],
    "history": lambda row: -row["history_size"],
    "lines": lambda row: -(row["lines"] or 0),
    "name": lambda row: row["path"],
    "title": lambda row: row["title"].casefold(),
}


@click.command()
@paths_argument
@click.option("--sort", type=click.Choice(list(_ORDERS)), default="age", show_default=True, help="The order.")
@click.option("-r", "--reverse", is_flag=True, help="Reverse the order.")
@click.option("--count", is_flag=True, help="Count lines even in large files that are not archived yet.")
@click.option("--deleted", is_flag=True, help="List what quotas and `prune` have removed.")
@json_option
@locations
def ls(paths: tuple[Path, ...], sort: str, reverse: bool, count: bool, deleted: bool, as_json: bool) -> None:
    """List sessions, with their titles and sizes.

    \b
    Examples:
      rolloutd ls --sort size
      rolloutd ls --deleted
    """
    targets = targets_to_read(paths, config().watches)
    if deleted:
        _list_deleted(targets, as_json)
        return
    rows = sorted(_rows(targets, count), key=_ORDERS[sort], reverse=reverse)
    totals = {"sessions": len(rows)} | {
        key: sum(row[key] for row in rows) for key in ("history_size", "disk_size")
    }
    if as_json:
        say_json({"sessions": rows, "totals": totals})
    elif not rows:
        say("No sessions. Looked in:")
        for target in targets:
            say(f"  {short_path(target.watch.path)}")
    else:
        _say_rows(rows, totals)


def _rows(targets: list[Target], count: bool) -> list[Row]:
    rows, renamed = [], set()
    budget = float("inf") if count else _COUNTED_FOR_FREE
    for target in targets:
        for source, orphans in target.members():
            if described := _describe(source, orphans, budget):
                facts, row = described
                budget -= facts.lag if row["lines"] is not None else 0
                renamed.add(facts.former)
                rows.append(row)
    return [row for row in rows if row["path"] not in renamed]


def _describe(source: Path, orphans: Orphans, budget: float) -> tuple[Facts, Row] | None:
    facts, title, lines, profile, unexplained = None, "", None, None, False
    with suppress(OSError, RolloutdError), History(source, orphans) as history:
        facts, profile = facts_of(history.view), history.profile()
        title = history.state.title if history.state.sealed else history.state.title or read_title(history)
        unexplained = history.has_unexplained_lean()
        lines = history.count_lines() if facts.lag <= budget and not facts.damaged else None
    if (facts := facts or inspect(source, orphans)) is None:
        return None
    return facts, {
        "path": source,
        "id": session_id(source),
        "title": title,
        "profile": profile and profile.name,
        "mtime": facts.mtime,
        "lines": lines,
        "history_size": facts.history_size,
        "disk_size": facts.disk_bytes,
        "source_size": facts.source_bytes,
        "archive_size": facts.archive_bytes,
        "state": facts.state,
        "pinned": facts.pinned,
        "generations": facts.generation,
        "left_behind": facts.state == "orphan" and bool(profile and profile.shown_to_user),
        "unexplained_lean": unexplained,
        "unfinished": facts.unfinished,
        "problem": facts.problem or None,
    }


def _short_ids(rows: list[Row]) -> list[str]:
    """Ids without the ends of their UUIDs, where that leaves them distinct."""
    short = [re.sub(r"(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "", row["id"]) for row in rows]
    return short if len(set(short)) == len(short) else [row["id"] for row in rows]


def _say_rows(rows: list[Row], totals: dict[str, int]) -> None:
    now = clock.now()
    cells = [
        (
            name,
            format_duration(now - row["mtime"]),
            "?" if row["lines"] is None else f"{row['lines']:,}",
            format_size(row["history_size"]),
            format_size(row["disk_size"]),
            row["state"]
            + ",pinned" * row["pinned"]
            + ",gap" * (row["generations"] > 1 or row["unexplained_lean"]),
            row["title"],
        )
        for name, row in zip(_short_ids(rows), rows, strict=True)
    ]
    say_table(("SESSION", "AGE", "LINES", "HISTORY", "ON DISK", "STATE", "TITLE"), cells, right=range(1, 5))
    history, on_disk = format_size(totals["history_size"]), format_size(totals["disk_size"])
    say(f"{plural(len(rows), 'session')}: {history} of history in {on_disk} on disk.", bold=True)
    if any(row["lines"] is None and not row["problem"] for row in rows):
        say("?: not archived yet, so counting means reading it all. --count does that.")
    if left := sum(row["left_behind"] for row in rows):
        say(
            f"{plural(left, 'archive')} outlived a conversation deleted in the app. "
            "`rolloutd prune --orphans` removes such archives."
        )
    if any(row["unfinished"] for row in rows):
        say("A change is under way or was interrupted. `rolloutd compact` finishes it and frees its space.")
    for row in rows:
        if row["problem"]:
            complain(row["problem"])


def _list_deleted(targets: list[Target], as_json: bool) -> None:
    folders = {listing.folder for target in targets for listing in listings(target.watch)}
    entries = sorted(
        (each for folder in folders for each in read_ledger(folder)), key=lambda each: -each["time"]
    )
    if as_json:
        say_json({"deleted": entries})
    elif not entries:
        say("Nothing has been deleted.")
    else:
        rows = [
            (
                local_time(each["time"]),
                each["action"],
                format_size(each["size"]),
                each["rule"],
                each["session"],
            )
            for each in entries
        ]
        say_table(("WHEN", "WHAT", "FREED", "RULE", "SESSION"), rows, right=[2])
