from pathlib import Path

import click

from rolloutd.cli.filters import filter_options
from rolloutd.cli.options import config, json_option, paths_argument, recursive_option
from rolloutd.cli.output import bar, complain_of, exit_for, progress_if_slow, say, say_json
from rolloutd.cli.tables import names_of, say_table
from rolloutd.operations import passed_over
from rolloutd.operations.filters import Filter
from rolloutd.operations.targets import merged, targets_to_read, unwatched_sessions
from rolloutd.operations.usage import GROUPINGS, Row, UsageReport, add_up


@click.command()
@paths_argument
@click.option(
    "--by", type=click.Choice(GROUPINGS), default="session", show_default=True, help="What a row is."
)
@filter_options
@json_option
@recursive_option
def usage(paths: tuple[Path, ...], by: str, wanted: Filter, recursive: bool, as_json: bool) -> None:
    """Add up tokens, across agents, each response once.

    INPUT is what no cache served. Days are local. --since and --until go by the time of each response.
    --json has the exact counts.

    \b
    Examples:
      rolloutd usage --by day
      rolloutd usage ~/.codex --by model --json
    """
    watches = config().watches
    targets = targets_to_read(paths, watches, recursive=recursive)
    targets = merged(targets + ([] if paths else unwatched_sessions(watches)))
    report = add_up(targets, by, wanted, progress_if_slow, are_all=not paths)
    if as_json:
        say_json(report.to_json())
    elif report.rows:
        _say_rows(report, are_all=not paths)
    else:
        say("No session says how many tokens it used. `rolloutd ls` lists the sessions.")
    complain_of([*report.errors, *report.warnings])
    complain_of(passed_over.in_named_folders(targets) if paths else passed_over.of_other_agents(targets))
    exit_for(len(report.errors), len(report.rows))


def _brief(count: int) -> str:
    for letter, unit in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= unit:
            return f"{count / unit:.1f}{letter}"
    return str(count)


def _say_rows(report: UsageReport, *, are_all: bool) -> None:
    most, by_session = max(sum(row.tokens) for row in report.rows), report.by == "session"

    def cells(name: str, row: Row, share: float) -> list[str]:
        return [name, row.agent, *map(_brief, row.tokens), bar(share, 6 if by_session else 16), row.title]

    names = names_of(
        [(row.path or Path(), row.key) for row in report.rows], are_all=are_all or not by_session
    )
    rows = [cells(name, row, sum(row.tokens) / most) for name, row in zip(names, report.rows, strict=True)]
    headings = (report.by.upper(), "AGENT", "INPUT", "OUTPUT", "CACHED", "STORED", "", "TITLE")
    say_table(
        headings,
        rows,
        right=range(2, 6),
        optional=[1],
        hidden=[] if by_session else [1, 7],
        is_long=report.by not in ("day", "month"),
        last=[cells("total", report.total, 0)],
    )
    say("CACHED was read from the cache, and STORED was written to it.", dim=True)
