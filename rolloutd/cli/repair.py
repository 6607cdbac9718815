import click

from rolloutd.cli.options import config, dry_run_option, session_argument, source_for
from rolloutd.cli.output import progress, say
from rolloutd.operations import repair as operation
from rolloutd.text import plural, short_path


@click.command()
@session_argument
@dry_run_option
def repair(session: str, dry_run: bool) -> None:
    """Carry on with a damaged session, keeping the damaged file.

    A new archive gets the lines before the damage, and then the source as it stands. If you have a backup
    of the archive, put that back instead.

    \b
    Example:
      rolloutd repair 3f2a
    """
    source = source_for(session)
    first_bad_line, result = operation.repair(source, config().watches, progress, dry_run=dry_run)
    if first_bad_line is None:
        say(f"{short_path(source)} is not damaged.")
    elif result is None:
        say(
            f"Would start a new archive with {plural(first_bad_line - 1, 'good line')}, "
            "and keep the damaged one. Later lines would survive where they do not copy from the damage, "
            "or as far as the source has them: in lean form, if it was rotated."
        )
    else:
        rest = (
            "No line is lost."
            if result.complete
            else "Any others survive only as far as the log has them. It is archived again as it stands, "
            "so its lines may appear twice."
        )
        say(f"The new archive has {plural(result.good_lines, 'good line')}. {rest}")
        say(f"The damaged archive is kept as {short_path(result.kept_as)}.")
