import sys

import click

from rolloutd.cli.options import dry_run_option, json_option, locations, session_argument, source_for
from rolloutd.cli.output import complain, confirm, progress, say, say_json
from rolloutd.operations import offload as operation
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.command()
@session_argument
@click.option("--undo", is_flag=True, help="Put the images back into the transcript.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@json_option
@locations
def offload(session: str, undo: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Move a PI-Desktop transcript's images to files, or back.

    Quit PI-Desktop first.

    \b
    Examples:
      rolloutd offload 9c1e --dry-run
      rolloutd offload 9c1e --undo
    """
    source = source_for(session)
    operation.require_transcript(source)
    if not undo:
        complain(
            "Afterwards the app and the model see each image's path instead of the picture. "
            "--undo puts them back."
        )
        if not (yes or dry_run) and sys.stdin.isatty():
            confirm()
    report = operation.offload(source, progress, undo=undo, dry_run=dry_run)
    result = report.rewrite
    if as_json:
        say_json(report.to_json())
    elif not result.images:
        say(f"{short_path(source)} has no {'offloaded' if undo else 'large inline'} images.")
    else:
        verb = ("Would put back" if undo else "Would move") if dry_run else "Put back" if undo else "Moved"
        say(
            f"{verb} {plural(result.images, 'image')}: "
            f"{format_size(result.size_before)} → {format_size(result.size_after)}."
        )
        say(
            f"The image files {'stay' if undo else 'would be' if dry_run else 'are'} in "
            f"{short_path(report.attachments)}, "
            "which all transcripts there share."
        )
