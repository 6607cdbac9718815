from itertools import chain, islice
from pathlib import Path

import click

from rolloutd.cli.filters import filter_options, ids_option, limit_option
from rolloutd.cli.options import config, paths_argument, recursive_option
from rolloutd.cli.output import (
    complain,
    complain_of,
    emit,
    progress_if_slow,
    room_for_lines,
    say,
    say_how_many_more,
    say_json,
    styled,
)
from rolloutd.cli.tables import names_of, say_table
from rolloutd.errors import RolloutdError, explain
from rolloutd.history.hits import Quotation
from rolloutd.history.names import distinct_ids
from rolloutd.history.search import Pattern
from rolloutd.history.times import seconds_of
from rolloutd.operations import passed_over
from rolloutd.operations.filters import Filter
from rolloutd.operations.grep import Hits, MatchingSession, hits_in, matching_sessions
from rolloutd.operations.targets import sessions_for, targets_to_read
from rolloutd.sessions.session import Session, ids_of
from rolloutd.text import local_time

_LONGEST_MATCH_SHOWN = 200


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
    nothing was, and 2 after an error. Plain text is quicker, and is found however JSON has escaped it.
    A regular expression sees the escapes.

    \b
    Examples:
      rolloutd grep -F 'ECONNRESET'
      rolloutd grep -i 'rate.limit' 3f2a
      rolloutd grep -l 'migration'
    """
    errors = list[Exception]()
    try:
        compiled = Pattern(pattern, fixed=fixed, ignore_case=ignore_case)
        sessions = sessions_for(targets := targets_to_read(paths, config().watches, recursive=recursive))
    except (OSError, RolloutdError) as error:
        complain(explain(error))
        ctx.exit(2)
    ids = ids_of(sessions)
    if wanted != Filter():
        from rolloutd.operations.ls import described  # a plain grep starts sooner without the index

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
    complain_of(passed_over.in_named_folders(targets) if paths else passed_over.of_other_agents(targets))
    if only_ids:
        for each in listed:
            say(each.id)
    else:
        _say_sessions(listed, count, as_json, are_all=not paths and wanted == Filter())
    if not found and compiled.is_regular_expression and (not pattern.isascii() or {'"', "\\"} & set(pattern)):
        complain("No match. A regular expression sees JSON's escapes as they are; -F looks through them.")
    ctx.exit(2 if errors else int(not found))


def _say_hits(hits: dict[Session, Hits], ids: dict[Path, str], limit: int | None, as_json: bool) -> int:
    """Returns their number. One in a side file goes by that file's name."""
    others = distinct_ids(
        {log.source: log.source.name.removesuffix(".jsonl") for each in hits for log in each.logs[1:]}
    )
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
