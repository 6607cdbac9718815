"""The commands that change how an agent's sessions are handled: `enable` and `disable`."""

from enum import Enum, auto

import click

from rolloutd.actions import enable as action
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
from rolloutd.text import short_path
from rolloutd.units import Amount

_choices = click.Choice(
    [each.name for each in AGENTS.values() if each.home and (each.offered_method or each.default_method)]
)


@click.command()
@click.argument("agent", type=_choices, required=False)
@duration_option("--free-after", "Remove sessions from the agent's folder once idle this long, such as 14d.")
@size_option("--free-above", "Remove the oldest idle ones while that folder is larger, such as 2GiB.")
@size_option("--max-size", "For ZCode or magic-agent: delete the oldest sessions beyond this, such as 5GiB.")
@yes_option
@dry_run_option
def enable(
    agent: str | None, yes: bool, dry_run: bool, max_size: Amount | None, **freeing: Amount | None
) -> None:
    """Free space in an agent's folder, or set its limit.

    It says what will happen and asks, then edits the configuration. Without AGENT, it offers each one
    that it finds. What is freed stays in the vault. To keep sessions, `service install` is enough.

    \b
    Examples:
      rolloutd enable codex
      rolloutd enable claude-code --free-after 14d --yes
      rolloutd enable zcode --max-size 5GiB
    """
    limits = {key: each.text for key, each in {**freeing, "max_dir_size": max_size}.items() if each}
    if agent:
        outcomes = [_enable(AGENTS[agent], limits, yes, dry_run)]
    elif max_size:
        raise click.UsageError("--max-size needs an agent, as in `rolloutd enable zcode --max-size 5GiB`.")
    else:
        outcomes = [_offer(each, limits, yes, dry_run) for each in action.found_agents()]
    if not outcomes:
        say(f"Found no agent to enable. Name one: {', '.join(_choices.choices)}.")
    elif _Outcome.TAKEN_UP in outcomes:
        say("The service has started on it. `rolloutd status` shows how far it is.")
    elif _Outcome.SET in outcomes:
        say("Next: `rolloutd compact` does it once, and `rolloutd service install` from now on.", fg="green")
    exit_for(outcomes.count(_Outcome.REFUSED), len(outcomes) - outcomes.count(_Outcome.REFUSED))


class _Outcome(Enum):
    UNCHANGED = auto()
    REFUSED = auto()
    SET = auto()
    TAKEN_UP = auto()  # set, and loaded by a running daemon


def _offer(agent: Agent, freeing: dict[str, str], yes: bool, dry_run: bool) -> _Outcome:
    """Offer to enable one agent, and return a refusal or a "no" so that other agents are still offered."""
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


def _enable(agent: Agent, limits: dict[str, str], yes: bool, dry_run: bool) -> _Outcome:
    change = action.plan_enabling(chosen_path("config"), agent, limits)
    for paragraph in change.explanation:
        say_paragraph(paragraph)
    if change.obstacle:
        raise RefusedError(change.obstacle)
    chosen = action.keys_for(agent, limits) or {"mode": "manage"}
    keys = ", ".join(f'{key} = "{value}"' for key, value in chosen.items())
    setting = f"{keys} for {agent.name} in {short_path(change.path)}"
    if change.text is None or dry_run:
        say(f"Would set {setting}." if change.text else f"Already enabled: {setting}.")
        return _Outcome.UNCHANGED
    require_consent(yes)
    reloaded = action.apply(change, socket_path())
    say(f"Set {setting}.", bold=True)
    return _Outcome.TAKEN_UP if reloaded else _Outcome.SET


@click.command()
@click.argument("agent", type=_choices)
@dry_run_option
def disable(agent: str, dry_run: bool) -> None:
    """Stop keeping an agent's sessions, and only observe them.

    \b
    Example:
      rolloutd disable codex
    """
    change = action.plan_disabling(chosen_path("config"), AGENTS[agent])
    if change.text is None:
        say(f"{agent} is already disabled.")
        return
    if not dry_run:
        action.apply(change, socket_path())
    verb = "Would set" if dry_run else "Set"
    say(f'{verb} mode = "observe" for {agent} in {short_path(change.path)}.', bold=True)
    for paragraph in change.explanation:
        say_paragraph(paragraph)
