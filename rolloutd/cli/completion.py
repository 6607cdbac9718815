"""The `completion` command, which prints a shell's completion script."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and session ids.

    \b
    Examples:
      eval "$(rolloutd completion bash)"     in ~/.bashrc, or zsh in ~/.zshrc
      rolloutd completion fish | source      in config.fish
    """
    if completer := get_completion_class(shell):
        click.echo(completer(ctx.find_root().command, {}, "rolloutd", "_ROLLOUTD_COMPLETE").source())
