"""The commands that read whole sessions and report on them: `grep`, `usage`, `diff` and `verify`."""

import sys
from itertools import chain, islice
from pathlib import Path

import click

from rolloutd.actions.diff import compare
from rolloutd.actions.passed_over import passed_over_in_named_folders, passed_over_of_other_agents
from rolloutd.actions.verify import VerifyReport, verify_all
from rolloutd.catalog.sessions import Session, distinct_ids, ids_of
from rolloutd.catalog.targets import merged, unwatched_sessions
from rolloutd.cli.filters import filter_options, ids_option, limit_option
from rolloutd.cli.options import (
    catalog,
    json_option,
    log_named,
    paths_argument,
    recursive_option,
    session_argument,
)
from rolloutd.cli.output import (
    bar,
    complain,
    complain_of,
    emit,
    exit_for,
    names_of,
    progress,
    progress_if_slow,
    room_for_lines,
    say,
    say_how_many_more,
    say_json,
    say_table,
    screenful,
    short_ids,
    styled,
)
from rolloutd.cli.show import say_message
from rolloutd.errors import EXIT_FAILED, RolloutdError, explain
from rolloutd.log.reading.glance import seconds_of
from rolloutd.search.filters import Filter
from rolloutd.search.grep import Hits, MatchingSession, Quotation, hits_in, matching_sessions
from rolloutd.search.matches import Pattern
from rolloutd.search.usage import GROUPINGS, Row, UsageReport, add_up
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import format_size

_LONGEST_MATCH_SHOWN = 200
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("pattern")
@paths_argument
@click.option(
    "-F", "--fixed-strings", "fixed", is_flag=True, help="PATTERN is plain text, not a regular expression."
)
@click.option(
    "-E",
    "--extended-regexp",
    is_flag=True,
    expose_value=False,
    help="PATTERN is a regular expression (the default).",
)
@click.option("-i", "--ignore-case", is_flag=True, help="Match upper and lower case alike.")
@click.option(
    "-l", "--files-with-matches", "only_sessions", is_flag=True, help="List the sessions that match."
)
@click.option("-c", "--count", is_flag=True, help="List them with their numbers of distinct matches.")
@filter_options
@limit_option()
@ids_option
@click.option("--json", "as_json", is_flag=True, help="Print one match or session a line, as JSON.")
@recursive_option
@click.pass_context
def grep(
    ctx: click.Context,
    pattern: str,
    paths: tuple[Path, ...],
    fixed: bool,
    ignore_case: bool,
    only_sessions: bool,
    count: bool,
    wanted: Filter,
    limit: int | None,
    only_ids: bool,
    recursive: bool,
    as_json: bool,
) -> None:
    """Find text in sessions, each distinct match once.

    PATH is a folder or a session; by default, every watched folder. Exits 0 if something was found, 1 if
    nothing was, and 2 after an error. The pattern is matched against the text, however JSON has
    escaped it.

    \b
    Examples:
      rolloutd grep -F 'ECONNRESET'
      rolloutd grep -i 'rate.limit' 3f2a
      rolloutd grep -l 'migration'
    """
    errors = list[Exception]()
    try:
        compiled = Pattern(pattern, fixed=fixed, ignore_case=ignore_case)
        known = catalog()
        sessions = known.sessions(targets := known.targets_to_read(paths, recursive=recursive))
    except (OSError, RolloutdError) as error:
        complain(explain(error))
        ctx.exit(2)
    ids = ids_of(sessions)
    if wanted != Filter():
        from rolloutd.actions.ls import described  # a plain grep starts sooner without the index

        sessions = [
            row.session
            for row in described(sessions, progress_if_slow, are_all=not paths)
            if wanted.takes(row.own)
        ]
    hits = {each: hits_in(each, compiled, errors.append) for each in sessions}
    if only_sessions or count or only_ids:
        listed = matching_sessions(hits, ids, count=count, are_all=not paths)[:limit]
        found = len(listed)
    else:
        listed, found = [], _say_hits(hits, ids, limit, as_json)
    complain_of(map(explain, errors))
    complain_of(
        passed_over_in_named_folders(known, targets) if paths else passed_over_of_other_agents(known, targets)
    )
    if only_ids:
        for each in listed:
            say(each.id)
    else:
        _say_sessions(listed, count, as_json, are_all=not paths and wanted == Filter())
    ctx.exit(2 if errors else int(not found))


def _say_hits(hits: dict[Session, Hits], ids: dict[Path, str], limit: int | None, as_json: bool) -> int:
    """Print `grep`'s hits, and return their number.

    A hit in a subagent's log or a tool result goes by that file's name.
    """
    others = distinct_ids(
        {log.source: log.source.name.removesuffix(".jsonl") for each in hits for log in each.logs[1:]}
    )
    if sys.stdout.isatty() and not as_json:
        ids = dict(zip(ids, short_ids(list(ids.values())), strict=True))
        others = {
            log.source: f"{ids[each.log.source]}/{others[log.source]}"
            for each in hits
            for log in each.logs[1:]
        }
    number, room = 0, None if as_json else room_for_lines()
    for number, found in enumerate(islice(chain(*hits.values()), limit), 1):
        name = others.get(found.source) or ids[found.source]
        if as_json:
            say_json(found.to_json(name), one_line=True)
        elif room is None or number <= room:
            _say_hit(name, found.hit.line, found.quotation())
    say_how_many_more(number - room if room else 0)
    return number


def _say_hit(name: str, line: int, said: Quotation) -> None:
    match = said.match if len(said.match) <= _LONGEST_MATCH_SHOWN else said.match[:_LONGEST_MATCH_SHOWN] + "…"
    place = f"{styled(name, fg='magenta')}:{styled(line, fg='green')}"
    moment = seconds_of(said.time)
    if about := f"{'' if moment is None else local_time(moment)[:10]} {said.role}".strip():
        place += f": {styled(about, dim=True)}"
    emit(f"{place}: {styled(said.before)}{styled(match, fg='red', bold=True)}{styled(said.after)}")


def _say_sessions(sessions: list[MatchingSession], count: bool, as_json: bool, *, are_all: bool) -> None:
    if as_json:
        for each in sessions:
            say_json(each._asdict(), one_line=True)
    elif sessions:
        rows = [
            (name, local_time(each.mtime), f"{each.matches or 0:,}", each.title)
            for name, each in zip(
                names_of([(each.path, each.id) for each in sessions], are_all=are_all), sessions, strict=True
            )
        ]
        say_table(
            ("SESSION", "LAST WRITTEN", "MATCHES", "TITLE"),
            rows,
            right=[2],
            hidden=[] if count else [2],
            is_long=True,
        )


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
    known = catalog()
    targets = known.targets_to_read(paths, recursive=recursive)
    targets = merged(targets + ([] if paths else unwatched_sessions(known.watches)))
    report = add_up(known.sessions(targets), by, wanted, progress_if_slow, are_all=not paths)
    if as_json:
        say_json(report.to_json())
    elif report.rows:
        _say_rows(report, are_all=not paths)
    else:
        say("No session says how many tokens it used. `rolloutd ls` lists the sessions.")
    complain_of([*report.errors, *report.warnings])
    complain_of(
        passed_over_in_named_folders(known, targets) if paths else passed_over_of_other_agents(known, targets)
    )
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


@click.command()
@session_argument
@click.argument("a", type=click.IntRange(1, 10**18))
@click.argument("b", type=click.IntRange(1, 10**18))
@click.option("--full", is_flag=True, help="Unfold thinking, tool calls and tool results.")
@json_option
def diff(session: str, a: int, b: int, full: bool, as_json: bool) -> None:
    """Show what request B sent that request A did not.

    A and B are lines of a request log, such as ZCode's or a proxy's. Cache markers are ignored.

    \b
    Example:
      rolloutd diff 3f2a 311 312
    """
    found = compare(log_named(session), a, b)
    if as_json:
        say_json(found.to_json())
        return
    if len(set(found.models)) > 1:
        say("Model: {} → {}".format(*found.models), bold=True)
    say(f"System prompt: {'changed' if found.system else 'the same'}", bold=True)
    for line in found.system:
        say(f"  {line}", fg=_COLOURS.get(line[0]))
    changes = (f"{how} {', '.join(names)}" for how, names in found.tools.items() if names)
    say(f"Tools: {'; '.join(changes) or 'the same'}", bold=True)
    unseen = f", and {found.not_logged:,} added that neither line holds" if found.not_logged else ""
    say(
        f"Messages: {found.kept:,} kept, {len(found.removed):,} removed, {len(found.added):,} added{unseen}",
        bold=True,
    )
    say()
    for sign, messages in (("-", found.removed), ("+", found.added)):
        for message in messages:
            say_message(message, full=full, prefix=f"{sign} ")


@click.command()
@paths_argument
@json_option
@recursive_option
def verify(paths: tuple[Path, ...], recursive: bool, as_json: bool) -> None:
    """Check archives end to end.

    Every line is rebuilt and checked, and each source is compared with its archive.

    \b
    Examples:
      rolloutd verify
      rolloutd verify ~/.zcode/cli/rollout --json
    """
    known = catalog()
    report = verify_all(known, known.targets_to_read(paths, recursive=recursive), progress)
    if as_json:
        say_json(report.to_json())
    else:
        _say_verdicts(report)
    if report.failed:
        click.get_current_context().exit(EXIT_FAILED)


def _say_verdicts(report: VerifyReport) -> None:
    sound = [each for each in report.verdicts if each.ok]
    for each in screenful(sorted(sound, key=lambda each: not each.notes) if sys.stdout.isatty() else sound):
        size = f"{plural(each.lines, 'line')}, {format_size(each.history_size)}"
        details = [size if each.archived else "no archive yet", *each.notes]
        say(f"{'gap' if each.may_lack_lines else 'ok '} {short_path(each.path)}  ({'; '.join(details)})")
    complain_of(dict.fromkeys(each.error for each in report.verdicts if not each.ok))
    summary = f"{plural(report.checked, 'archive')} checked: {_outcome(report)}."
    say(summary if report.checked else "No archives to check.", bold=True)


def _outcome(report: VerifyReport) -> str:
    sound = f"{report.failed:,} failed" if report.failed else "none is damaged"
    if healable := sum(each.healable for each in report.verdicts):
        sound += f" ({healable:,} healable by `rolloutd repair`)"
    if missing := sum(each.missing_size for each in report.verdicts):
        return f"{sound}, but {missing:,} bytes were overwritten before they were archived"
    if gaps := sum(each.may_lack_lines for each in report.verdicts):
        return f"{sound}, but {plural(gaps, 'session')} may lack lines"
    return sound if report.failed else "all good"
