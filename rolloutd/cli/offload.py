import os
import sys
from pathlib import Path

import click

from rolloutd.cli.options import dry_run_option, json_option, session_argument, source_for
from rolloutd.cli.output import complain, confirm, exit_for, progress, say, say_json, say_paragraph
from rolloutd.errors import RolloutdError, explain
from rolloutd.operations import offload as operation
from rolloutd.stores.offloaded.read import attachments_size
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.command()
@session_argument
@click.option("--undo", is_flag=True, help="Put the images back into the transcript.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@json_option
def offload(session: str, undo: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Move a PI-Desktop transcript's images to files, or back.

    SESSION may also be a folder. Quit PI-Desktop first.

    \b
    Examples:
      rolloutd offload ~/.pi-desktop --dry-run
      rolloutd offload 9c1e --undo
    """
    is_folder = os.path.isdir(session)
    sources = (
        operation.transcripts_in(Path(session))
        if is_folder
        else [operation.require_transcript(source_for(session))]
    )
    if not undo:
        complain(
            "Afterwards the app and the model see each image's path instead of the picture. "
            "--undo puts them back."
        )
        if not (yes or dry_run) and sys.stdin.isatty():
            confirm()
    reports, errors = [], []
    for source in sources:
        try:
            reports.append(operation.offload(source, progress, undo=undo, dry_run=dry_run))
        except (OSError, RolloutdError) as error:
            errors.append(explain(error))
    if as_json and is_folder:
        say_json({"transcripts": [each.to_json() for each in reports], "errors": errors})
    elif as_json and reports:
        say_json(reports[0].to_json())
    elif reports:
        _say_outcome(session if is_folder else sources[0], reports, undo, dry_run)
    for message in errors:
        complain(message)
    exit_for(len(errors), len(reports))


def _say_outcome(
    place: Path | str, reports: list[operation.OffloadReport], undo: bool, dry_run: bool
) -> None:
    changed = [each.rewrite for each in reports if each.rewrite.images]
    if changed:
        verb = ("Would put back" if undo else "Would move") if dry_run else "Put back" if undo else "Moved"
        before, after, images, _ = map(sum, zip(*changed, strict=True))
        several = f" of {plural(len(changed), 'transcript')}" if len(reports) > 1 else ""
        say(f"{verb} {plural(images, 'image')}{several}: {format_size(before)} → {format_size(after)}.")
        say_paragraph(
            f"The image files {'stay' if undo else 'would be' if dry_run else 'are'} in "
            f"{short_path(reports[0].attachments)}, which all transcripts there share."
            + (f" They take {format_size(attachments_size(reports[0].path.parent))}." if not dry_run else "")
        )
    else:
        say(f"{short_path(place)} has no {'offloaded images' if undo else 'large inline images to move'}.")
    if not undo and (left := sum(each.rewrite.base64_left for each in reports)):
        say_paragraph(f"{format_size(left)} of base64 stays: no tool's image, or needed there by the app.")
    elif not undo and changed:
        say("No base64 of 16 KiB or more stays.")
