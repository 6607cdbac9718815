import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rolloutd.cli.options import config
from rolloutd.cli.output import say
from rolloutd.cli.tables import say_table
from rolloutd.text import short_path

if TYPE_CHECKING:
    from rolloutd.mount.tree import Tree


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
