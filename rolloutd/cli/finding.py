"""The commands that list and find sessions: `ls`, `search` and `index`."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from rolloutd import clock
from rolloutd.actions import search as action
from rolloutd.actions.ls import ORDERS, DeletionList, Row, SessionList, list_deletions, list_sessions
from rolloutd.actions.passed_over import passed_over_in_named_folders
from rolloutd.actions.search import update_index
from rolloutd.actions.sync.state import Origins
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.targets import unwatched_sessions
from rolloutd.cli.filters import filter_options, ids_option, limit_option
from rolloutd.cli.options import catalog, json_option, paths_argument, recursive_option, socket_path
from rolloutd.cli.output import (
    complain,
    complain_of,
    fitted,
    names_of,
    progress_if_slow,
    room_for_lines,
    say,
    say_how_many_more,
    say_json,
    say_paragraph,
    say_table,
    short_ids,
)
from rolloutd.errors import EXIT_FAILED, RolloutdError
from rolloutd.platform.folders import index_file
from rolloutd.policy.facts import Condition
from rolloutd.search.filters import Filter
from rolloutd.search.ranking import Match
from rolloutd.text import local_time, plural, project_name, short_path
from rolloutd.units import format_duration, format_size

_WIDE = 100  # A narrower terminal has no room to name each session's agent.
# A person only needs to know where a session's text is. Pipes and JSON have the exact state.
_IN_PLAIN_WORDS: dict[str, str] = {
    Condition.RAW: "no copy",
    **dict.fromkeys((Condition.ARCHIVED, Condition.RESTORED), "copied"),
    **dict.fromkeys((Condition.LEAN, Condition.EMPTIED, Condition.COMPRESSED), "shrunk"),
    **dict.fromkeys((Condition.KEPT, Condition.FREED, Condition.ORPHAN, Condition.ARCHIVE_ONLY), "copy only"),
}


@click.command()
@paths_argument
@click.option("--sort", type=click.Choice(list(ORDERS)), default="age", show_default=True, help="The order.")
@click.option("-r", "--reverse", is_flag=True, help="Reverse the order.")
@filter_options
@limit_option()
@ids_option
@click.option("-l", "--long", "is_long", is_flag=True, help="Show sizes, and where each session's text is.")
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
    is_long: bool,
    count: bool,
    deleted: bool,
    recursive: bool,
    as_json: bool,
) -> None:
    """List sessions, newest first, with their projects and titles.

    \b
    Examples:
      rolloutd ls --sort size
      rolloutd ls --project . --since 7d
      rolloutd ls --deleted
    """
    known = catalog()
    targets = known.targets_to_read(paths, recursive=recursive)
    if deleted:
        deletions = list_deletions(known, targets)
        say_json(deletions.to_json()) if as_json else _say_deletions(deletions)
        return
    report = list_sessions(known, targets, wanted, progress_if_slow, are_all=not paths, count_all=count)
    is_long |= count or sort in ("size", "history", "lines") or not sys.stdout.isatty()
    is_for_finding = not (is_long or only_ids or as_json) and any(row.has_conversation for row in report.rows)
    wordless = [row for row in report.rows if is_for_finding and not row.has_conversation]
    shown = (row for row in report.rows if row.has_conversation or not is_for_finding)
    report.rows = sorted(shown, key=ORDERS[sort], reverse=reverse)[:limit]
    if only_ids:
        for row in report.rows:
            say(row.id)
    elif as_json:
        say_json(report.to_json())
    elif report.rows:
        _say_sessions(report, len(wordless), is_long=not is_for_finding, are_all=not paths)
    else:
        whose = f" of {wanted.agent}" if wanted.agent else ""
        say(f"No sessions{whose}{' match' if any(wanted[1:]) else ''}. Looked in:")
        for target in targets:
            say(f"  {short_path(target.watch.path)}")
    complain_of(passed_over_in_named_folders(known, targets) if paths else ())


def _state_of(row: Row) -> str:
    marks = {
        "pinned": row.pinned,
        "edited": row.own.older_version,
        "gap": row.own.gap and not row.own.older_version,
        "trimmed": row.own.first_line > 1,
        "diverted": row.own.diverted,
        f"from:{row.machine}": row.machine,
    }
    state = _IN_PLAIN_WORDS.get(row.own.state, row.own.state) if sys.stdout.isatty() else row.own.state
    return ",".join([state, *(mark for mark, applies in marks.items() if applies)])


def _say_sessions(report: SessionList, wordless: int, *, is_long: bool, are_all: bool) -> None:
    by_path = dict(zip(dict(report.all_ids), names_of(report.all_ids, are_all=are_all), strict=True))
    names = [by_path[row.path] for row in report.rows]
    _say_sizes(report, names) if is_long else _say_titles(report.rows, names)
    if wordless:
        say(f"And {plural(wordless, 'log')} with no conversation, which -l shows.", dim=True)
    _say_notes(report.rows, names)


def _on(machine: str, project: str) -> str:
    """Return a project's name, as `machine:project` if its session began on another machine."""
    return f"{machine}:{project}" if machine else project


def _say_titles(rows: list[Row], names: list[str]) -> None:
    now, agents = clock.now(), {row.own.profile for row in rows}
    cells = [
        (
            name,
            format_duration(now - row.own.mtime),
            row.own.profile,
            _on(row.machine, project_name(row.own.project)),
            row.own.title,
        )
        for name, row in zip(names, rows, strict=True)
    ]
    hidden = [2] * (len(agents) == 1 or shutil.get_terminal_size().columns < _WIDE)
    hidden += [3] * (not any(row.own.project or row.machine for row in rows))
    say_table(("SESSION", "AGE", "AGENT", "PROJECT", "TITLE"), cells, right=[1], hidden=hidden, is_long=True)


def _say_sizes(report: SessionList, names: list[str]) -> None:
    now, rows = clock.now(), report.rows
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


def _say_notes(rows: list[Row], names: list[str]) -> None:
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


@click.command()
@click.argument("words", nargs=-1)
@filter_options
@limit_option(default=30)
@ids_option
@json_option
def search(words: tuple[str, ...], wanted: Filter, limit: int | None, only_ids: bool, as_json: bool) -> None:
    """Find sessions by the words in them, best first.

    It covers titles, what was said, the commands and file names of tool calls, and errors that tools
    reported. Sessions with all the words come first, and then close matches, as for a misspelt word or a
    whole sentence. Quote a phrase. Exits 1 if no session has all the words.

    \b
    Examples:
      rolloutd search swiss invoice
      rolloutd search 'rate limit' retry --project . --since 30d
    """
    known = catalog()
    report = action.search(known, words, wanted.takes, limit, socket_path(), progress_if_slow)
    if only_ids:
        for each in report.matches:
            say(each.id)
    elif as_json:
        say_json(report.to_json())
    else:
        room = room_for_lines()
        say_matches(shown := report.matches[: room and (room + 6) // 2], report.origins)
        say_how_many_more(len(report.matches) - len(shown))
        if near := report.near[: room and max(0, (room + 4) // 2 - len(shown))]:
            say("Close matches:", dim=True)
            say_matches(near, report.origins)
    complain_of(report.errors)
    if report.has_more:
        complain(f"These are the best {limit}. --limit 0 gives every one.")
    if not report.matches:
        advice = (
            ""
            if report.near
            else ", and none comes close. Try `rolloutd grep`, which sees all of tools' output"
        )
        which = "No session" if wanted == Filter() else "No session that passes the filters"
        complain(f"{which} has all those words{advice}.")
        _say_what_was_passed_over(known)
        click.get_current_context().exit(EXIT_FAILED)


def _say_what_was_passed_over(known: Catalog) -> None:
    from rolloutd.actions.passed_over import passed_over_of_other_agents

    complain_of(
        passed_over_of_other_agents(known, known.targets_to_read(()) + unwatched_sessions(known.watches))
    )


def say_matches(matches: Sequence[Match], origins: Origins) -> None:
    """Print a row for each match. A terminal gets each snippet on a line of its own."""
    for name, each in zip(short_ids([each.id for each in matches]), matches, strict=True):
        about, is_terminal = each.summary, sys.stdout.isatty()
        project = project_name(about.project) if is_terminal else short_path(about.project or "-")
        project = _on(origins.of(about.profile, each.path), project)
        row = "  ".join([name, local_time(about.mtime)[:10], about.profile, project, about.title])
        missing = f"(no {', '.join(each.missing)}) " if each.missing else ""
        if is_terminal:
            say(fitted(row), bold=True)
            say(fitted(f"    {missing}{each.snippet}"))
        else:
            say(f"{row}  {missing}{each.snippet}")


@click.command()
@click.option("--for-daemon", is_flag=True, hidden=True)
def index(for_daemon: bool) -> None:
    """Bring the search index up to date now.

    Every search does that anyway. The index is a cache, which you may delete at any time.

    \b
    Example:
      rolloutd index
    """
    build = update_index(catalog(), socket_path(), progress_if_slow, only_if_ours=for_daemon)
    if for_daemon:
        say(build or "")
    elif build is None:
        raise RolloutdError(
            f"{index_file()}: it cannot be written, so searches are slow. Check its space and permissions."
        )
    else:
        say(
            f"{short_path(index_file())} is up to date, and takes {format_size(index_file().stat().st_size)}."
        )
