import click

from rolloutd.cli.options import socket_path
from rolloutd.cli.output import say
from rolloutd.system.client import ask
from rolloutd.text import plural


@click.command()
def reload() -> None:
    """Have the daemon read its configuration again.

    If the file is bad, the daemon keeps the old one and this says why.

    \b
    Example:
      rolloutd reload
    """
    reply = ask(socket_path(), "reload")
    say(f"Reloaded {reply['config'] or 'the defaults'}: {plural(reply['watches'], 'folder')}.")
