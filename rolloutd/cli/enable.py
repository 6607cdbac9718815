import click

from rolloutd.agents import AGENTS
from rolloutd.cli.options import chosen_path, dry_run_option, socket_path, yes_option
from rolloutd.cli.output import require_consent, say, say_paragraph
from rolloutd.errors import RefusedError
from rolloutd.operations import enable as operation
from rolloutd.text import short_path

_agent_argument = click.argument(
    "agent", type=click.Choice([each.name for each in AGENTS.values() if each.offered_method])
)


@click.command()
@_agent_argument
@yes_option
@dry_run_option
def enable(agent: str, yes: bool, dry_run: bool) -> None:
    """Opt in to compressing Codex's sessions, or keeping Claude Code's.

    It says what will happen and asks, then adds the method to the configuration.

    \b
    Examples:
      rolloutd enable codex
      rolloutd enable claude-code --yes
    """
    profile = AGENTS[agent]
    change = operation.plan_enabling(chosen_path("config"), profile)
    for paragraph in change.explanation:
        say_paragraph(paragraph)
    if change.obstacle:
        raise RefusedError(change.obstacle)
    setting = f'method = "{profile.offered_method}" for {agent} in {short_path(change.path)}'
    if change.text is None:
        say(f"Already enabled: {setting}.")
    elif dry_run:
        say(f"Would set {setting}.")
    else:
        require_consent(yes)
        reloaded = operation.apply(change, socket_path())
        say(f"Set {setting}.", bold=True)
        if reloaded:
            say("The service has started on it. `rolloutd status` shows how far it is.")
        else:
            say(
                "Next: `rolloutd compact` does it once, and `rolloutd service install` from now on.",
                fg="green",
            )


@click.command()
@_agent_argument
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)  # for symmetry; it never asks
@dry_run_option
def disable(agent: str, dry_run: bool) -> None:
    """Go back to only observing Codex or Claude Code.

    \b
    Example:
      rolloutd disable codex
    """
    change = operation.plan_disabling(chosen_path("config"), AGENTS[agent])
    if change.text is None:
        say(f"{agent} is not enabled.")
        return
    if not dry_run:
        operation.apply(change, socket_path())
    say(
        f"{'Would take' if dry_run else 'Took'} {agent}'s method out of {short_path(change.path)}.", bold=True
    )
    for paragraph in change.explanation:
        say_paragraph(paragraph)
