import sys
from collections.abc import Sequence

import click

from rolloutd.cli.filters import filter_options, ids_option, limit_option
from rolloutd.cli.options import config, json_option, socket_path
from rolloutd.cli.output import (
    complain,
    complain_of,
    progress_if_slow,
    room_for_lines,
    say,
    say_how_many_more,
    say_json,
)
from rolloutd.cli.tables import fitted, short_ids
from rolloutd.errors import EXIT_FAILED
from rolloutd.index.ranking import Match
from rolloutd.operations import search as operation
from rolloutd.operations.filters import Filter
from rolloutd.text import local_time, short_path


@click.command()
@click.argument("words", nargs=-1)
@filter_options
@limit_option(default=30)
@ids_option
@json_option
def search(words: tuple[str, ...], wanted: Filter, limit: int | None, only_ids: bool, as_json: bool) -> None:
    """Find sessions by the words in them, best first.

    It covers titles, what was said, and the commands and file names of tool calls; `grep` covers tools'
    output. The words may come in any order and form. Quote a phrase. Exits 1 if no session has them all.

    \b
    Examples:
      rolloutd search swiss invoice
      rolloutd search 'rate limit' retry --project . --since 30d
    """
    report = operation.search(words, wanted.takes, limit, config().watches, socket_path(), progress_if_slow)
    if only_ids:
        for each in report.matches:
            say(each.id)
    elif as_json:
        say_json(report.to_json())
    else:
        room = room_for_lines()
        say_matches(shown := report.matches[: room and (room + 6) // 2])
        say_how_many_more(len(report.matches) - len(shown))
    complain_of(report.errors)
    if report.has_more:
        complain(f"These are the best {limit}. --limit 0 gives every one.")
    if not report.matches:
        which = "No session" if wanted == Filter() else "No session that passes the filters"
        complain(
            f"{which} has all those words. Try fewer, or `rolloutd grep`, which also sees tools' output."
        )
        _say_what_was_passed_over()
        click.get_current_context().exit(EXIT_FAILED)


def _say_what_was_passed_over() -> None:
    from rolloutd.operations.passed_over import of_other_agents  # a search that finds something needs neither
    from rolloutd.operations.targets import targets_to_read, unwatched_sessions

    watches = config().watches
    complain_of(of_other_agents(targets_to_read((), watches) + unwatched_sessions(watches)))


def say_matches(matches: Sequence[Match], *, numbered: bool = False) -> None:
    """A terminal gets each snippet on a line of its own."""
    for number, (name, each) in enumerate(
        zip(short_ids([each.id for each in matches]), matches, strict=True), 1
    ):
        about = each.summary
        cells = [
            name,
            local_time(about.mtime)[:10],
            about.profile,
            short_path(about.project) if about.project else "-",
            about.title,
        ]
        row = "  ".join([f"{number}.", *cells] if numbered else cells)
        if sys.stdout.isatty():
            say(fitted(row), bold=True)
            say(fitted(f"    {each.snippet}"))
        else:
            say(f"{row}  {each.snippet}")
