from pathlib import Path

import click

from rolloutd.cli.options import (
    config,
    dry_run_option,
    json_option,
    locations,
    sessions_argument,
    source_for,
    yes_option,
)
from rolloutd.cli.output import complain, exit_for, require_consent, say, say_json, say_paragraph
from rolloutd.cli.tables import say_table, short_ids
from rolloutd.errors import explain
from rolloutd.history.names import distinct_ids
from rolloutd.operations.rm import Removal, plan_removal, remove
from rolloutd.text import local_time, plural, printable, short_path
from rolloutd.units import format_size


@click.command()
@sessions_argument
@yes_option
@dry_run_option
@json_option
@locations
def rm(session: tuple[Path, ...], yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete sessions whole, with their archives, after showing which.

    If one of them is pinned or open, nothing is deleted.

    \b
    Examples:
      rolloutd rm 3f2a
      rolloutd rm 3f2a 9c1e --dry-run
    """
    if not session:
        raise click.UsageError("Name the sessions to delete. `rolloutd ls` lists them.")
    for link in filter(Path.is_symlink, session):
        raise click.UsageError(f"{printable(link)}: this is a symbolic link. Name the session itself.")
    sources, watches = dict.fromkeys(source_for(str(each)) for each in session), config().watches
    removals = [plan_removal(source, watches) for source in sources]
    if not as_json:
        _say_plan(removals)
    if not dry_run:
        require_consent(yes)
        remove(removals)
    done = [each for each in removals if not each.error]
    freed = 0 if dry_run else sum(each.size for each in done)
    if as_json:
        say_json({"dry_run": dry_run, "sessions": [each.to_json() for each in removals], "freed": freed})
    elif dry_run:
        say("Dry run, nothing was changed.")
    else:
        say(f"Deleted {plural(len(done), 'session')}. `rolloutd ls --deleted` has the record.")
    for error in filter(None, (each.error for each in removals)):
        complain(explain(error))
    exit_for(len(removals) - len(done), len(done))


def _say_plan(removals: list[Removal]) -> None:
    ids = distinct_ids(each.source for each in removals)
    rows = [
        (name, local_time(each.jobs[0].action.facts.last_written), format_size(each.size), each.title)
        for name, each in zip(short_ids([ids[each.source] for each in removals]), removals, strict=True)
    ]
    say_table(("SESSION", "LAST WRITTEN", "ON DISK", "TITLE"), rows, right=[2])
    for folder in dict.fromkeys(each.source.parent for each in removals):
        say(f"In {short_path(folder)}.")
    companions = sum(len(each.jobs) - 1 for each in removals)
    more = f", with {plural(companions, 'file')} of subagents and tools" * bool(companions)
    say_paragraph(
        f"This deletes the log and the archive of {plural(len(removals), 'session')} for good{more}."
    )
