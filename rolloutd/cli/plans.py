"""How `compact` and `prune` show a plan: the same lines whether or not they go on to carry it out."""

from collections.abc import Sequence
from typing import Any

from rolloutd.cli.output import say, short_path
from rolloutd.planning.plan import REMOVALS, Action
from rolloutd.units import format_size


def say_actions(actions: Sequence[Action]) -> None:
    for action in actions:
        size = action.frees if action.step in REMOVALS else action.session.disk_bytes
        say(
            f"{action.step.value:<9} {format_size(size):>10}  {short_path(action.session.path)}  "
            f"({action.reason})"
        )


def action_json(action: Action) -> dict[str, Any]:
    return {
        "action": action.step.value,
        "path": action.session.path,
        "rule": action.rule,
        "reason": action.reason,
        "disk_size": action.session.disk_bytes,
        "frees": action.frees if action.step in REMOVALS else None,
    }
