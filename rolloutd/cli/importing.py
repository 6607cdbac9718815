"""The `import` command, which merges sessions from another machine or from a backup."""

from pathlib import Path

import click

from rolloutd.actions.importing import Import, carry_out_import, plan_import
from rolloutd.actions.merging import Outcome
from rolloutd.cli.options import catalog, dry_run_option, json_option
from rolloutd.cli.output import (
    complain_of,
    exit_for,
    progress_if_slow,
    say,
    say_json,
    say_paragraph,
    screenful,
)
from rolloutd.platform.folders import imported_folder
from rolloutd.text import plural, short_path

_COUNTED_AS = {
    Outcome.ADDED: "new",
    Outcome.EXTENDED: "longer than here",
    Outcome.DIVERGED: "diverged",
    Outcome.HEALED: "healed",
    Outcome.PRESENT: "here already",
    Outcome.REMOVED: "removed here",
    Outcome.FAILED: "failed",
}


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--with-removed", is_flag=True, help="Also take sessions that were deleted here.")
@dry_run_option
@json_option
def import_(paths: tuple[Path, ...], with_removed: bool, dry_run: bool, as_json: bool) -> None:
    """Merge sessions from another machine, or from a backup.

    PATH is a vault, an agent's home or a folder of archives, and is only read. Nothing here is lost: where
    two copies have diverged, both are kept. Importing again changes nothing.

    \b
    Examples:
      rolloutd import /mnt/laptop/vault --dry-run
      rolloutd import /mnt/backup/.claude
    """
    plan = plan_import(catalog(), paths, progress_if_slow, takes_removed=with_removed)
    if not dry_run:
        carry_out_import(plan, progress_if_slow)
    if as_json:
        say_json({"dry_run": dry_run} | plan.to_json())
    else:
        complain_of(
            f"Passed over {each.path}: {each.why}" for each in plan.passed_over if not each.is_failure
        )
        _say_files(plan)
        _say_summary(plan, dry_run=dry_run)
    complain_of(f"Not imported: {each.path}: {each.why}" for each in plan.failures)
    exit_for(len(plan.failures), sum(not each.error for each in plan.merges))


def _say_files(plan: Import) -> None:
    """Print a line for each file that is new or differs, with those that need attention first."""
    order = [Outcome.DIVERGED, Outcome.HEALED, Outcome.REMOVED, Outcome.EXTENDED, Outcome.ADDED]
    shown = sorted(
        (each for each in plan.merges if each.outcome in order), key=lambda e: order.index(e.outcome)
    )
    for each in screenful(shown):
        beside = (
            f"  (the other side of {each.beside.name})" if each.outcome == order[0] and each.beside else ""
        )
        say(f"{each.outcome:<9} {short_path(each.ours.source)}{beside}")


def _say_summary(plan: Import, *, dry_run: bool) -> None:
    counts, outcomes = plan.sessions(), {each.outcome for each in plan.merges}
    parts = ", ".join(f"{counts[each]:,} {words}" for each, words in _COUNTED_AS.items() if counts[each])
    say(f"{plural(counts.total(), 'session')}{': ' if parts else ' found'}{parts}.", bold=True)
    elsewhere = imported_folder()
    is_elsewhere = any(each.ours.source.is_relative_to(elsewhere) for each in plan.to_write)
    notes = {
        "A file in an agent's folder gains its new lines at `rolloutd resume` or `restore`.": any(
            each.outcome == Outcome.EXTENDED
            and each.ours.names.archive_folder != each.ours.names.folder
            and each.ours.source.exists()
            for each in plan.merges
        ),
        "Where two copies have diverged, both are kept.": Outcome.DIVERGED in outcomes,
        "What was removed here stays out, unless you give --with-removed.": Outcome.REMOVED in outcomes,
        "What was redacted here is redacted in the new lines too.": plan.secrets and plan.to_write,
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
