from pathlib import Path

import click

from rolloutd.cli.options import config, dry_run_option, locations, session_argument, source_for
from rolloutd.cli.output import complain, progress, say
from rolloutd.history.names import session_id
from rolloutd.operations import restore as operation
from rolloutd.text import short_path
from rolloutd.units import format_size


@click.command()
@session_argument
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write a new file instead."
)
@dry_run_option
@locations
def restore(session: str, output: Path | None, dry_run: bool) -> None:
    """Bring the full file back, in place or elsewhere.

    A session restored in place stays so until `compact` names its file.

    \b
    Examples:
      rolloutd restore 3f2a
      rolloutd restore 3f2a -o /tmp/full.jsonl
    """
    source = source_for(session)
    if output == Path("-"):
        raise click.BadParameter("`rolloutd cat` writes to standard output.", param_hint="-o")
    output = output and output.absolute()
    report = operation.restore(source, output, lambda: config().watches, progress, dry_run=dry_run)
    for warning in report.warnings:
        complain(f"{source}: {warning}.")
    if report.was_whole:
        say(f"{short_path(source)} already is the full file.")
    else:
        verb = "Would restore" if dry_run else "Restored"
        say(f"{verb} {format_size(report.size)} to {short_path(output or source)}.")
    if report.stays_whole:
        say(f"It stays so until you run `rolloutd compact {session_id(source)}`.")
