import click

from rolloutd.cli.options import log_named, session_argument
from rolloutd.cli.output import complain, write_bytes


@click.command()
@session_argument
@click.option("-n", "--lines", type=click.IntRange(0), default=10, show_default=True, help="How many lines.")
@click.option("-f", "--follow", "following", is_flag=True, help="Go on printing new lines, across rotations.")
def tail(session: str, lines: int, following: bool) -> None:
    """Print the end of a session's history.

    \b
    Examples:
      rolloutd tail 3f2a -n 1 | jq .response
      rolloutd tail 3f2a -n 0 -f | jq -c .response.usage
    """
    log = log_named(session)
    if following:
        from rolloutd.history.follow import follow

        write_bytes(
            follow(log, lines, lambda: complain(f"{log.source}: the agent started the file anew.")),
            flush=True,
        )
        return
    with log.history() as history:
        write_bytes(history.chunks(history.offset_of_last(lines)))
