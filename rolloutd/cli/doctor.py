import click

from rolloutd.cli.options import chosen_path, json_option, socket_path
from rolloutd.cli.output import emit, say, say_json, styled
from rolloutd.cli.protection import say_protection
from rolloutd.errors import EXIT_FAILED, EXIT_USAGE
from rolloutd.operations.doctor import examine
from rolloutd.planning.checks import Level
from rolloutd.text import short_path

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong.

    \b
    Example:
      rolloutd doctor
    """
    report = examine(chosen_path("config"), socket_path())
    if as_json:
        say_json(report.to_json())
    else:
        say_protection(report.protection)
        for check in report.checks:
            level = styled(f"{check.level:<7}", fg=_COLOURS[check.level])
            emit(f"{level} {styled(short_path(check.subject))}: {styled(check.finding)}")
            if check.remedy:
                say(f"        {check.remedy}")
    if not report.ok:
        click.get_current_context().exit(EXIT_USAGE if report.bad_configuration else EXIT_FAILED)
