"""The commands that delete a session or protect it from deletion: `rm`, `pin` and `unpin`."""

from pathlib import Path

import click

from rolloutd.actions.pin import set_pinned
from rolloutd.actions.rm import PlannedDeletion, plan_removal, remove
from rolloutd.catalog.lookup import Twins
from rolloutd.catalog.sessions import ids_of, twins_left_by
from rolloutd.cli.options import (
    catalog,
    dry_run_option,
    json_option,
    session_argument,
    sessions_argument,
    yes_option,
)
from rolloutd.cli.output import (
    complain,
    exit_for,
    require_consent,
    say,
    say_json,
    say_paragraph,
    say_table,
    screenful,
    short_ids,
)
from rolloutd.errors import explain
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
    known = catalog()
    removals = plan_removal(known.find_to_destroy(map(str, session)), known.watches)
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


def _say_plan(removals: list[PlannedDeletion]) -> None:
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


def _change(session: str, pinned: bool, dry_run: bool) -> None:
    twins = Twins.ALL if pinned else Twins.NONE
    for each in catalog().find_all(session, by_title=True, twins=twins, destroys=not pinned):
        changes = set_pinned(each, pinned, dry_run=dry_run)
        verb = ("would be" if dry_run else "is") if changes else "is already"
        say(f"{short_path(each.log.source)} {verb} {'pinned' if pinned else 'unpinned'}.")


@click.command()
@session_argument
@dry_run_option
def pin(session: str, dry_run: bool) -> None:
    """Protect a session from quotas and from `prune`.

    \b
    Example:
      rolloutd pin 3f2a
    """
    _change(session, True, dry_run)


@click.command()
@session_argument
@dry_run_option
def unpin(session: str, dry_run: bool) -> None:
    """Take a session's pin away.

    \b
    Example:
      rolloutd unpin 3f2a
    """
    _change(session, False, dry_run)
