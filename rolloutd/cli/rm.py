from pathlib import Path

import click

from rolloutd.cli.options import (
    config,
    dry_run_option,
    json_option,
    sessions_argument,
    source_for,
    yes_option,
)
from rolloutd.cli.output import complain, exit_for, require_consent, say, say_json, say_paragraph, screenful
from rolloutd.cli.tables import say_table, short_ids
from rolloutd.errors import explain
from rolloutd.operations.rm import plan_removal, remove
from rolloutd.sessions.deletion import Deletion
from rolloutd.sessions.session import ids_of, twins_left_by
from rolloutd.text import local_time, plural, printable, short_path
from rolloutd.units import format_size


@click.command()
@sessions_argument
@yes_option
@dry_run_option
@json_option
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
    removals = plan_removal([source_for(str(each), destroys=True) for each in session], config().watches)
    if not as_json:
        _say_plan(removals)
    if not dry_run:
        require_consent(yes)
        remove(removals)
    done = [each for each in removals if not each.job.error]
    freed = 0 if dry_run else sum(each.size for each in done)
    if as_json:
        say_json({"dry_run": dry_run, "sessions": [each.to_json() for each in removals], "freed": freed})
    elif dry_run:
        say("Dry run, nothing was changed.")
    else:
        say(f"Deleted {plural(len(done), 'session')}. `rolloutd ls --deleted` has the record.")
    for twin in twins_left_by([each.session for each in removals]):
        complain(
            f"{twin.log.source}: this copy of the chat, in another project, stays. Name it to delete it."
        )
    for error in filter(None, (each.job.error for each in removals)):
        complain(explain(error))
    exit_for(len(removals) - len(done), len(done))


def _say_plan(removals: list[Deletion]) -> None:
    sessions = [each.session for each in removals]
    names = short_ids(list(ids_of(sessions).values()))
    rows = [
        (name, local_time(each.job.action.facts.last_written), format_size(each.size), each.title)
        for name, each in zip(names, removals, strict=True)
    ]
    say_table(("SESSION", "LAST WRITTEN", "ON DISK", "TITLE"), rows, right=[2], is_long=True)
    for folder in screenful(list(dict.fromkeys(each.log.source.parent for each in sessions))):
        say(f"In {short_path(folder)}.")
    for copy in screenful([path for each in sessions for path in each.copies()]):
        say(f"With its copy {short_path(copy)}.")
    side_files = sum(member.is_side_file for each in sessions for member in each.members[1:])
    more = f", with {plural(side_files, 'file')} of subagents and tools" if side_files else ""
    say_paragraph(
        f"This deletes the log and the archive of {plural(len(removals), 'session')} for good{more}."
    )
    for note in filter(None, dict.fromkeys(each.watch.profile.left_by_rm for each in sessions)):
        say_paragraph(note)
