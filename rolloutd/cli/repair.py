import click

from rolloutd.changes.edit import no_pulse
from rolloutd.changes.repair import repair as repair_session
from rolloutd.cli.options import config, dry_run_option, locations, session_argument, source_for
from rolloutd.cli.output import progress, say, short_path
from rolloutd.errors import RolloutdError
from rolloutd.history.verify import verify
from rolloutd.operations.targets import session_to_change
from rolloutd.text import plural


@click.command()
@session_argument
@dry_run_option
@locations
def repair(session: str, dry_run: bool) -> None:
    """Carry on with a damaged session, keeping the damaged file.

    A new archive gets the lines before the damage, and then the source as it stands. If you have a backup
    of the archive, put that back instead.

    \b
    Example:
      rolloutd repair 3f2a
    """
    source = source_for(session)
    verdict = verify(source, None, no_pulse)
    if verdict.ok:
        say(f"{short_path(source)} is not damaged.")
    elif verdict.first_bad_line is None:
        raise RolloutdError(verdict.error)
    elif dry_run:
        say(
            f"Would start a new archive with {plural(verdict.first_bad_line - 1, 'good line')}, "
            "and keep the damaged one. Later lines would survive only as far as the source has "
            "them: in lean form, if it was rotated."
        )
    else:
        with progress("Repairing", verdict.history_size) as advance:
            result = repair_session(session_to_change(source, config().watches), advance)
        rest = (
            "No line is lost."
            if result.complete
            else "Later lines survive only as far as the source has them."
        )
        say(f"The new archive has {plural(result.good_lines, 'good line')}. {rest}")
        say(f"The damaged archive is kept as {short_path(result.kept_as)}.")
