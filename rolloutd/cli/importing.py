"""The commands that bring sessions from other machines: `import` and `sync`."""

import os
from collections import Counter
from pathlib import Path

import click

from rolloutd.actions.importing import WRITTEN, Import, carry_out_import, plan_import
from rolloutd.actions.sync import run as action
from rolloutd.actions.sync.state import name_of
from rolloutd.actions.verdicts import Outcome
from rolloutd.catalog.foreign import NO_SESSION, PassedOver
from rolloutd.cli.options import (
    catalog,
    chosen_path,
    config,
    dry_run_option,
    json_option,
    socket_path,
    yes_option,
)
from rolloutd.cli.output import (
    complain,
    complain_of,
    exit_for,
    progress_if_slow,
    require_consent,
    say,
    say_json,
    say_paragraph,
    screenful,
)
from rolloutd.errors import LockedError, UsageError
from rolloutd.platform.folders import imported_folder
from rolloutd.platform.sockets import status_of
from rolloutd.text import listed, plural, printable, short_path

_MOST_NAMED = 5
_COUNTED_AS = {
    Outcome.ADDED: "new",
    Outcome.EXTENDED: "longer than here",
    Outcome.UPDATED: "updated",
    Outcome.DIVERGED: "diverged",
    Outcome.HEALED: "healed",
    Outcome.PRESENT: "here already",
    Outcome.REMOVED: "removed",
    Outcome.FAILED: "failed",
}


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--with-removed", is_flag=True, help="Also take sessions that were deleted.")
@dry_run_option
@json_option
def import_(paths: tuple[Path, ...], with_removed: bool, dry_run: bool, as_json: bool) -> None:
    """Merge sessions from another machine, or from a backup.

    PATH is a vault, a sync folder, an agent's home or a folder of archives, and is only read. Nothing here is
    lost: where two copies have diverged, both are kept. Importing again changes nothing.

    \b
    Examples:
      rolloutd import /mnt/laptop/vault --dry-run
      rolloutd import /mnt/backup/.claude
    """
    plan = plan_import(known := catalog(), paths, progress_if_slow, takes_removed=with_removed)
    if not dry_run:
        carry_out_import(known, plan, progress_if_slow)
    if as_json:
        say_json({"dry_run": dry_run} | plan.to_json())
    else:
        _say_passed_over([each for each in plan.passed_over if not each.is_failure])
        _say_files(plan)
        _say_summary(plan, dry_run=dry_run)
    complain_of(f"Not imported: {each.path}: {each.why}" for each in plan.failures)
    exit_for(len(plan.failures), sum(not each.error for each in plan.merges))


def _say_passed_over(files: list[PassedOver]) -> None:
    """Name the files that were passed over.

    An agent's home has many that are no session, so those are counted.
    """
    others = [each for each in files if each.why == NO_SESSION]
    are_many = len(others) > _MOST_NAMED
    complain_of(
        f"Passed over {each.path}: {each.why}" for each in files if not (are_many and each.why == NO_SESSION)
    )
    if are_many:
        complain(f"Passed over {len(others):,} files that are no sessions. --json lists them.")


def _say_files(plan: Import) -> None:
    """Print a line for each file that is new or differs, with those that need attention first."""
    order = [
        Outcome.DIVERGED,
        Outcome.HEALED,
        Outcome.REMOVED,
        Outcome.EXTENDED,
        Outcome.UPDATED,
        Outcome.ADDED,
    ]
    shown = sorted(
        (each for each in plan.merges if each.outcome in order), key=lambda e: order.index(e.outcome)
    )
    for each in screenful(shown):
        beside = (
            f"  (the other side of {each.beside.name})" if each.outcome == order[0] and each.beside else ""
        )
        say(f"{each.outcome:<9} {short_path(each.ours.source)}{beside}")


def _in_words(counts: Counter[Outcome]) -> str:
    return ", ".join(f"{counts[each]:,} {words}" for each, words in _COUNTED_AS.items() if counts[each])


def _say_summary(plan: Import, *, dry_run: bool) -> None:
    counts, outcomes = plan.sessions(), {each.outcome for each in plan.merges}
    parts = _in_words(counts)
    say(f"{plural(counts.total(), 'session')}{': ' if parts else ' found'}{parts}.", bold=True)
    elsewhere = imported_folder()
    is_elsewhere = any(each.ours.source.is_relative_to(elsewhere) for each in plan.to_write)
    notes = {
        "Where two copies have diverged, both are kept.": Outcome.DIVERGED in outcomes,
        "What was removed stays out, unless you give --with-removed.": Outcome.REMOVED in outcomes,
        "What was redacted is redacted in the new lines too.": plan.secrets.known and plan.to_write,
        "A secret that was redacted on the other machine is redacted here too.": plan.secrets.due
        if dry_run
        else plan.redacted_here,
        f"Some have no place in an agent's folder, and are in {short_path(elsewhere)}.": is_elsewhere,
        "Dry run, nothing was changed.": dry_run,
    }
    for note in (text for text, applies in notes.items() if applies):
        say_paragraph(note)
    if plan.to_write and not dry_run:
        say(
            "Next: `rolloutd resume WORDS` goes on with one. Add --in DIR if its project has moved.",
            fg="green",
        )


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--off", is_flag=True, help="Stop syncing. The folder stays as it is.")
@click.option("--for-daemon", is_flag=True, hidden=True)
@yes_option
@json_option
def sync(folder: Path | None, off: bool, for_daemon: bool, yes: bool, as_json: bool) -> None:
    """Back up sessions, and keep your machines level.

    DIR is any folder that the machines share, such as one of Syncthing, a NAS or a USB disk. It is
    remembered, and from then on the service syncs by itself. Without DIR, this syncs now.

    \b
    Examples:
      rolloutd sync ~/Sync/sessions
      rolloutd sync
    """
    if off and folder:
        raise click.UsageError("Give DIR or --off, not both.")
    if off or folder:
        _choose_folder(folder and Path(os.path.abspath(folder.expanduser())), yes=yes)
    if off:
        say("Syncing is off. The folder stays as it is.")
        return
    if not (current := config()).sync_dir:
        raise UsageError("There is no sync folder yet. Name one: `rolloutd sync DIR`.")
    try:
        report = action.sync(current, progress_if_slow, wait=not for_daemon)
    except LockedError:
        if for_daemon:
            return
        raise
    if as_json:
        say_json(report.to_json())
    elif not for_daemon:
        _say_synced(report)
        if folder and status_of(socket_path()) is None:
            say("Next: `rolloutd service install` has this done every few minutes.", fg="green")
    complain_of([*(f"Waiting for {each}" for each in report.waiting if not for_daemon), *report.errors])
    exit_for(len(report.errors), 1)


def _choose_folder(folder: Path | None, *, yes: bool) -> None:
    """Save the sync folder in the configuration, once the user has agreed to what that means."""
    from rolloutd.actions import enable  # It is slow to import, and most runs do not need it.

    if (change := enable.plan_syncing(chosen_path("config"), folder)).text is None:
        return
    if folder:
        for paragraph in change.explanation:
            click.echo(click.wrap_text(printable(paragraph), 100), err=True)
        require_consent(yes)
        folder.mkdir(0o700, exist_ok=True)
    action.forget_folder()
    enable.apply(change, socket_path())


def _say_synced(report: action.SyncReport) -> None:
    counts = report.imported.sessions() if report.imported else Counter()
    taken = Counter({each: count for each, count in counts.items() if each in WRITTEN})
    written = [each.outcome for each in report.imported.to_write] if report.imported else []
    others = listed([name_of(each) for each in report.others]) if report.others else "no other machine yet"
    say(f"Synced with {others}, through {short_path(report.folder)}.", bold=True)
    lines = {
        f"Took in {plural(taken.total(), 'session')}: {_in_words(taken)}.": taken,
        f"Took in {plural(len(written), 'file')}.": written and not taken,
        "Where two copies have diverged, both are kept.": Outcome.DIVERGED in written,
        "Redacted here what was redacted elsewhere.": report.imported and report.imported.redacted_here,
        f"Deleted {plural(report.removed, 'session')} that another machine had removed.": report.removed,
        f"Backed up {plural(report.published, 'file')}.": report.published,
    }
    for line in [text for text, applies in lines.items() if applies] or ["Nothing was new."]:
        say(line)
    for note in screenful(report.notes):
        say_paragraph(note, fg="yellow")
