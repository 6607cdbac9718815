import click

from rolloutd.cli.options import config, socket_path
from rolloutd.cli.output import progress_if_slow, say
from rolloutd.errors import RolloutdError
from rolloutd.operations.search import update_index
from rolloutd.system.data import index_file
from rolloutd.text import short_path
from rolloutd.units import format_size


@click.command()
@click.option("--for-daemon", is_flag=True, hidden=True)
def index(for_daemon: bool) -> None:
    """Bring the search index up to date now.

    Every search does that anyway. The index is a cache, which you may delete at any time.

    \b
    Example:
      rolloutd index
    """
    build = update_index(config().watches, socket_path(), progress_if_slow, only_if_ours=for_daemon)
    if for_daemon:
        say(build or "")
    elif build is None:
        raise RolloutdError(
            f"{index_file()}: it cannot be written, so searches are slow. Check its space and permissions."
        )
    else:
        say(
            f"{short_path(index_file())} is up to date, and takes {format_size(index_file().stat().st_size)}."
        )
