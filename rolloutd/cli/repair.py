import click

from rolloutd.cli.options import config, dry_run_option, session_argument, source_for
from rolloutd.cli.output import progress, say
from rolloutd.operations import repair as operation
from rolloutd.text import plural, short_path


@click.command()
@session_argument
@dry_run_option
def repair(session: str, dry_run: bool) -> None:
    """Heal a damaged session, or carry on with what is left of it.

    Parity heals an archive to the byte. Beyond that, the damaged file is kept, and a new archive gets the
    lines that can still be read, and then the source as it stands. If you have a backup,
    `rolloutd import` that instead.

    \b
    Example:
      rolloutd repair 3f2a
    """
    for report in operation.repair(source_for(session), config().watches, progress, dry_run=dry_run):
        _say_report(report)


def _say_report(report: operation.RepairReport) -> None:
    verdict, result = report
    first_bad_line, name = verdict.first_bad_line, short_path(verdict.path)
    if verdict.parity_damaged:
        say(f"{name} is not damaged, but its parity {'was written' if result else 'would be written'} anew.")
    elif verdict.ok:
        say(f"{name} is not damaged.")
    elif (result and result.kept_as is None) or (not result and verdict.healable):
        say(f"{'Healed' if result else 'Would heal'} {name} from its parity. No line is lost.")
    elif result is None:
        say(
            f"Would start a new archive of {name} with "
            f"{plural((first_bad_line or 1) - 1, 'good line')}, "
            "and keep the damaged one. Later lines would survive where they do not copy from the damage, "
            "or as far as the source has them: in lean form, if it was rotated."
        )
    elif result.kept_as:
        rest = (
            "No line is lost."
            if result.complete
            else "Any others survive only as far as the log has them. It is archived again as it stands, "
            "so its lines may appear twice."
        )
        say(f"The new archive has {plural(result.good_lines, 'good line')}. {rest}")
        say(f"The damaged archive is kept as {short_path(result.kept_as)}.")
