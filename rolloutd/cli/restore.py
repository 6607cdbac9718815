from pathlib import Path

import click

from rolloutd.changes.restore import check_restorable, is_whole, restore_in_place, restore_to
from rolloutd.cli.options import config, dry_run_option, locations, session_argument, source_for
from rolloutd.cli.output import complain, progress, say, short_path
from rolloutd.history.reader import EDITED, History
from rolloutd.operations.targets import session_id, session_to_change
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
    with History(source) as history:
        size = check_restorable(history, output)
        if EDITED in history.warnings():
            complain(f"{source}: {EDITED}.")
        if history.generation_start:
            complain(
                f"{source}: the agent has overwritten this file before. "
                "This is its latest content; `rolloutd cat` has all of it."
            )
        whole = not output and is_whole(history)
        if output and not dry_run:
            with progress("Restoring", size) as advance:
                restore_to(history, output, advance)
        archived = history.view.archive is not None
    if not output and not dry_run and archived:
        with progress("Restoring", size) as advance:
            restore_in_place(session_to_change(source, config().watches), advance)
    if whole:
        say(f"{short_path(source)} already is the full file.")
    else:
        say(
            f"{'Would restore' if dry_run else 'Restored'} {format_size(size)} to "
            f"{short_path(output or source)}."
        )
    if archived and not (output or dry_run):
        say(f"It stays so until you run `rolloutd compact {session_id(source)}`.")
