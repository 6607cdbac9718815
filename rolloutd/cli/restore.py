from pathlib import Path

import click

from rolloutd.cli.options import (
    config,
    dry_run_option,
    json_option,
    recursive_option,
    sessions_argument,
    source_for,
)
from rolloutd.cli.output import complain_of, exit_for, progress, say, say_json, screenful
from rolloutd.errors import explain
from rolloutd.operations import restore as operation
from rolloutd.operations.targets import session_at, targets_to_read
from rolloutd.sessions.resumption import resumption_of
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.command()
@sessions_argument
@click.option("--all", "everything", is_flag=True, help="Every session in every watched folder.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write a new file instead."
)
@recursive_option
@dry_run_option
@json_option
def restore(
    session: tuple[Path, ...],
    everything: bool,
    output: Path | None,
    recursive: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Bring full files back, in place or elsewhere.

    SESSION may also be a folder. A session restored in place stays so until `compact` names its file.

    \b
    Examples:
      rolloutd restore 3f2a
      rolloutd restore 3f2a -o /tmp/full.jsonl
      rolloutd restore --all --dry-run
    """
    if not (session or everything):
        raise click.UsageError("Name a session or a folder, or give --all.")
    if output == Path("-"):
        raise click.BadParameter("`rolloutd cat` writes to standard output.", param_hint="-o")
    if output and (everything or len(session) > 1):
        raise click.BadParameter("it takes one session.", param_hint="-o")
    watches = config().watches
    if output:
        named = session_at(source_for(str(session[0])), watches)
        report = operation.copy_out(named, output.absolute(), progress, dry_run=dry_run)
    else:
        report = operation.restore(
            targets_to_read(session, watches, recursive=recursive), progress, dry_run=dry_run
        )
    failed = [each.error for each in report.restorations if each.error]
    warnings = [f"{each.source}: {warning}." for each in report.restorations for warning in each.warnings]
    passed_over = (f"{path}: passed over, since {why}." for path, why in report.passed_over.items())
    complain_of([*warnings, *passed_over])
    if as_json:
        say_json(report.to_json())
    else:
        _say_restored(report)
    complain_of(map(explain, failed))
    exit_for(len(failed), len(report.restorations) - len(failed))


def _say_restored(report: operation.RestoreReport) -> None:
    verb, done = (
        "Would restore" if report.dry_run else "Restored",
        [e for e in report.restorations if not e.error],
    )
    for each in screenful(done):
        more = f", with {plural(len(each.other_jobs), 'other file')}" if each.other_jobs else ""
        if each.was_whole:
            say(f"{short_path(each.source)} already is the full file.")
        else:
            say(f"{verb} {format_size(each.size)} to {short_path(report.output or each.source)}{more}.")
    if not report.restorations:
        which = "every other" if report.passed_over else "every"
        say(f"Nothing to restore: {which} session is in place, and whole.")
    elif len(report.restorations) > 1:
        say(
            f"{verb} {plural(len(done), 'session')}, {format_size(sum(each.size for each in done))}.",
            bold=True,
        )
    if not report.dry_run and (staying := [each for each in done if each.stays_whole]):
        one = f"It stays so until you run `rolloutd compact {staying[0].session.id}`."
        say(one if len(done) == 1 else "Each stays so until `rolloutd compact` names its file.")
    if len(done) == 1 and not (report.dry_run or report.output) and (way := resumption_of(done[0].session)):
        say(f"Next: {way.for_shell()}", fg="green")
