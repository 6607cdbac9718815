import click

from rolloutd.changes.pins import is_pinned, set_pinned
from rolloutd.cli.options import config, dry_run_option, locations, session_argument, source_for
from rolloutd.cli.output import say, short_path
from rolloutd.operations.targets import session_to_change


def _change(session: str, pinned: bool, dry_run: bool) -> None:
    names = session_to_change(source_for(session), config().watches).names
    word = "pinned" if pinned else "unpinned"
    if is_pinned(names) == pinned:
        say(f"{short_path(names.source)} is already {word}.")
    elif dry_run:
        say(f"{short_path(names.source)} would be {word}.")
    else:
        set_pinned(names, pinned)
        say(f"{short_path(names.source)} is {word}.")


@click.command()
@session_argument
@dry_run_option
@locations
def pin(session: str, dry_run: bool) -> None:
    """Protect a session from quotas and from `prune`.

    \b
    Example:
      rolloutd pin 3f2a
    """
    _change(session, True, dry_run)


@click.command()
@session_argument
@dry_run_option
@locations
def unpin(session: str, dry_run: bool) -> None:
    """Take a session's pin away.

    \b
    Example:
      rolloutd unpin 3f2a
    """
    _change(session, False, dry_run)
