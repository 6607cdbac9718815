"""The commands that run until they are stopped: `run` and `mount`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rolloutd.cli.options import chosen_path, config
from rolloutd.cli.output import say, say_table
from rolloutd.text import short_path

if TYPE_CHECKING:
    from rolloutd.mount.tree import Tree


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


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
def mount(folder: Path) -> None:
    """Show every session as its full, growing file, read-only.

    It runs until Ctrl-C or SIGTERM. Point a tool at it for one command, and never for a whole shell: an agent
    cannot write there.

    \b
    Examples:
      rolloutd mount ~/agent-logs
      ZCODE_HOME=~/agent-logs/zcode some-usage-tool
    """
    from rolloutd.mount.serve import serve

    point = Path(os.path.abspath(folder))
    serve(point, config().watches, lambda tree: _say_mounted(point, tree))


def _say_mounted(point: Path, tree: "Tree") -> None:
    say(f"Mounted on {short_path(point)}, read-only. Ctrl-C unmounts it.", bold=True)
    rows = [(short_path(f"{point}{root}"), short_path(watch.path)) for root, watch in tree.roots.items()]
    say_table(("HERE", "SHOWS"), rows)
    sys.stdout.flush()
