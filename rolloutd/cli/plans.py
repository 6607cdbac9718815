"""How `compact` and `prune` show a plan: the same lines whether or not they go on to carry it out."""

from collections.abc import Sequence

from rolloutd.cli.output import say
from rolloutd.planning.actions import Action
from rolloutd.text import short_path
from rolloutd.units import format_size


def say_actions(actions: Sequence[Action]) -> None:
    for action in actions:
        size = action.frees or action.facts.disk_bytes
        say(
            f"{action.step.value:<9} {format_size(size):>10}  {short_path(action.facts.path)}  "
            f"({action.reason})"
        )
