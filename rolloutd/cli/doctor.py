from collections.abc import Iterator

import click

from rolloutd import __version__
from rolloutd.cli.options import config, json_option, locations, socket_path
from rolloutd.cli.output import emit, say, say_json, short_path, styled
from rolloutd.errors import EXIT_FAILED, EXIT_USAGE, ConfigError, NoDaemonError, RolloutdError, explain
from rolloutd.operations.doctor import ERROR, OK, WARNING, Check, check_folder
from rolloutd.system.client import ask
from rolloutd.system.service import service_manager
from rolloutd.text import plural

_COLOURS = {OK: "green", WARNING: "yellow", ERROR: "red"}


@click.command()
@json_option
@locations
def doctor(as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong.

    \b
    Example:
      rolloutd doctor
    """
    failure = EXIT_FAILED
    try:
        loaded = config()
        state = plural(len(loaded.watches), "folder") if loaded.exists else "absent, so the defaults apply"
        checks = [Check(OK, "configuration", f"{short_path(loaded.path)}: {state}")]
        watches = loaded.watches
    except ConfigError as error:
        checks, watches, failure = (
            [Check(ERROR, "configuration", "cannot be used", str(error))],
            (),
            EXIT_USAGE,
        )
    checks += [
        _check_service(),
        *_check_daemon(),
        *(check for watch in watches for check in check_folder(watch)),
    ]
    broken = any(check.level == ERROR for check in checks)
    if as_json:
        say_json({"ok": not broken, "checks": [check._asdict() for check in checks]})
    else:
        for check in checks:
            level = styled(f"{check.level:<7}", fg=_COLOURS[check.level])
            emit(f"{level} {styled(short_path(check.subject))}: {styled(check.finding)}")
            if check.remedy:
                say(f"        {check.remedy}")
    if broken:
        click.get_current_context().exit(failure)


def _check_service() -> Check:
    manager = service_manager()
    if not manager.path.exists():
        return Check(
            WARNING,
            "service",
            "not installed",
            "`rolloutd service install` keeps the logs small from now on.",
        )
    if (state := manager.state()) != "active":
        return Check(
            ERROR,
            "service",
            f"installed, but {state}",
            f"See `{manager.logs}`, then run `rolloutd service install` again.",
        )
    return Check(OK, "service", "installed and active")


def _check_daemon() -> Iterator[Check]:
    path = socket_path()
    try:
        status = ask(path, "status")
    except NoDaemonError:
        yield Check(
            WARNING,
            "socket",
            f"no daemon listens on {path}",
            "Run `rolloutd service install` or `rolloutd run`.",
        )
        return
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, "socket", "cannot be used", explain(error))
        return
    yield Check(OK, "socket", f"the daemon answers on {path}")
    if status["version"] != __version__:
        yield Check(
            WARNING,
            "daemon",
            f"it still runs version {status['version']}",
            "Run `rolloutd service install` again.",
        )
    for problem in status["problems"]:
        yield Check(ERROR, "daemon", problem, "`rolloutd status` has the details.")
