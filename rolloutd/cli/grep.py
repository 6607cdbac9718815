from pathlib import Path

import click

from rolloutd.cli.options import config, paths_argument, recursive_option
from rolloutd.cli.output import (
    complain,
    complain_of,
    emit,
    room_for_lines,
    say_how_many_more,
    say_json,
    styled,
)
from rolloutd.cli.tables import names_of, say_table
from rolloutd.errors import RolloutdError, explain
from rolloutd.history.names import distinct_ids
from rolloutd.history.search import Hit, Pattern
from rolloutd.operations import passed_over
from rolloutd.operations.grep import MatchingSession, hits_in, summed_up
from rolloutd.operations.targets import sessions_for, targets_to_read
from rolloutd.sessions.session import ids_of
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
    found, errors = False, list[Exception]()
    try:
        compiled = Pattern(pattern, fixed=fixed, ignore_case=ignore_case)
        sessions = sessions_for(targets := targets_to_read(paths, config().watches, recursive=recursive))
    except (OSError, RolloutdError) as error:
        complain(explain(error))
        ctx.exit(2)
    ids, listed = ids_of(sessions), list[MatchingSession]()
    others = distinct_ids(
        {log.source: log.source.name.removesuffix(".jsonl") for each in sessions for log in each.logs[1:]}
    )
    count_of_hits, room = 0, None if as_json else room_for_lines()
    for session in sessions:
        name, hits = ids[session.log.source], hits_in(session, compiled, errors.append)
        if only_sessions or count:
            listed += summed_up(session, name, hits, count=count)
            found = bool(listed)
            continue
        for log, hit in hits:
            found, count_of_hits = True, count_of_hits + 1
            if room is None or count_of_hits <= room:
                _say_hit(log.source, others.get(log.source, name), hit, as_json)
    say_how_many_more(count_of_hits - room if room else 0)
    complain_of(map(explain, errors))
    complain_of(passed_over.in_named_folders(targets) if paths else passed_over.of_other_agents(targets))
    _say_sessions(sorted(listed, key=lambda each: -each.mtime), count, as_json, are_all=not paths)
    if not found and compiled.is_regular_expression and (not pattern.isascii() or {'"', "\\"} & set(pattern)):
        complain("No match. A regular expression sees JSON's escapes as they are; -F looks through them.")
    ctx.exit(2 if errors else int(not found))


def _say_hit(source: Path, name: str, hit: Hit, as_json: bool) -> None:
    if as_json:
        say_json(hit.to_json(source, name), one_line=True)
        return
    match = hit.match if len(hit.match) <= _LONGEST_MATCH_SHOWN else hit.match[:_LONGEST_MATCH_SHOWN] + "…"
    place = f"{styled(name, fg='magenta')}:{styled(hit.line, fg='green')}"
    emit(f"{place}: {styled(hit.before)}{styled(match, fg='red', bold=True)}{styled(hit.after)}")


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
