import click

from rolloutd.cli.options import config, dry_run_option, session_argument
from rolloutd.cli.output import say
from rolloutd.operations.pin import set_pinned
from rolloutd.sessions.resolver import Twins, resolve_all
from rolloutd.text import short_path


def _change(session: str, pinned: bool, dry_run: bool) -> None:
    watches, twins = config().watches, Twins.ALL if pinned else Twins.NONE
    for source in resolve_all(session, lambda: watches, by_title=True, twins=twins, destroys=not pinned):
        changes = set_pinned(source, pinned, watches, dry_run=dry_run)
        verb = ("would be" if dry_run else "is") if changes else "is already"
        say(f"{short_path(source)} {verb} {'pinned' if pinned else 'unpinned'}.")


@click.command()
@session_argument
@dry_run_option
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
def unpin(session: str, dry_run: bool) -> None:
    """Take a session's pin away.

    \b
    Example:
      rolloutd unpin 3f2a
    """
    _change(session, False, dry_run)
