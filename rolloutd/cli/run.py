from pathlib import Path

import click

from rolloutd.cli.options import chosen_path


@click.command()
@click.option("--log-file", type=click.Path(path_type=Path), help="Log to this file, kept within 4 MiB.")
@click.option("--log-json", is_flag=True, help="Log one JSON object a line.")
def run(log_file: Path | None, log_json: bool) -> None:
    """Run the daemon in the foreground.

    SIGHUP reloads the configuration. SIGTERM and Ctrl-C stop it cleanly.

    \b
    Example:
      rolloutd run --config ./rolloutd.toml
    """
    from rolloutd.daemon.log import configure_log, log_failure
    from rolloutd.daemon.service import Daemon

    configure_log(log_file and log_file.expanduser(), log_json)
    try:
        Daemon(chosen_path("config")).run(chosen_path("socket"))
    except Exception as error:
        if log_file:  # under launchd, nobody sees standard error
            log_failure("cannot run", error)
        raise
