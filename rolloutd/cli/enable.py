from enum import Enum, auto

import click

from rolloutd.agents import AGENTS
from rolloutd.agents.agent import Agent
from rolloutd.cli.options import (
    chosen_path,
    dry_run_option,
    duration_option,
    size_option,
    socket_path,
    yes_option,
)
from rolloutd.cli.output import DeclinedError, complain, exit_for, require_consent, say, say_paragraph
from rolloutd.errors import RefusedError
from rolloutd.operations import enable as operation
from rolloutd.text import short_path
from rolloutd.units import Amount

_offered = click.Choice([each.name for each in AGENTS.values() if each.offered_method])


@click.command()
@click.argument("agent", type=_offered, required=False)
@duration_option("--free-after", "Remove sessions from the agent's folder once idle this long, such as 14d.")
@size_option("--free-above", "Remove the oldest idle ones while that folder is larger, such as 2GiB.")
@yes_option
@dry_run_option
def enable(agent: str | None, yes: bool, dry_run: bool, **limits: Amount | None) -> None:
    """Start keeping an agent's sessions, and freeing their space.

    It says what will happen and asks, then edits the configuration. Without AGENT, it offers each one
    that it finds. What is freed stays in the vault.

    \b
    Examples:
      rolloutd enable
      rolloutd enable codex
      rolloutd enable claude-code --free-after 14d --yes
    """
    freeing = {key: each.text for key, each in limits.items() if each}
    if agent:
        outcomes = [_enable(AGENTS[agent], freeing, yes, dry_run)]
    else:
        outcomes = [_offer(each, freeing, yes, dry_run) for each in operation.found_agents()]
    if not outcomes:
        say(f"Found no agent to enable. Name one: {', '.join(_offered.choices)}.")
    elif _Outcome.TAKEN_UP in outcomes:
        say("The service has started on it. `rolloutd status` shows how far it is.")
    elif _Outcome.SET in outcomes:
        say("Next: `rolloutd compact` does it once, and `rolloutd service install` from now on.", fg="green")
    exit_for(outcomes.count(_Outcome.REFUSED), len(outcomes) - outcomes.count(_Outcome.REFUSED))


class _Outcome(Enum):
    UNCHANGED = auto()
    REFUSED = auto()
    SET = auto()
    TAKEN_UP = auto()  # by a running daemon


def _offer(agent: Agent, freeing: dict[str, str], yes: bool, dry_run: bool) -> _Outcome:
    """One that is declined or refused does not stop the others."""
    say(agent.label, bold=True)
    try:
        return _enable(agent, freeing if agent.may_be_freed else {}, yes, dry_run)
    except DeclinedError:
        return _Outcome.UNCHANGED
    except RefusedError as error:
        complain(error)
        return _Outcome.REFUSED
    finally:
        say()


def _enable(agent: Agent, freeing: dict[str, str], yes: bool, dry_run: bool) -> _Outcome:
    change = operation.plan_enabling(chosen_path("config"), agent, freeing)
    for paragraph in change.explanation:
        say_paragraph(paragraph)
    if change.obstacle:
        raise RefusedError(change.obstacle)
    keys = ", ".join(
        f'{key} = "{value}"' for key, value in {"method": agent.offered_method, **freeing}.items()
    )
    setting = f"{keys} for {agent.name} in {short_path(change.path)}"
    if change.text is None or dry_run:
        say(f"Would set {setting}." if change.text else f"Already enabled: {setting}.")
        return _Outcome.UNCHANGED
    require_consent(yes)
    reloaded = operation.apply(change, socket_path())
    say(f"Set {setting}.", bold=True)
    return _Outcome.TAKEN_UP if reloaded else _Outcome.SET


@click.command()
@click.argument("agent", type=_offered)
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)  # for symmetry; it never asks
@dry_run_option
def disable(agent: str, dry_run: bool) -> None:
    """Go back to only observing an agent.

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
