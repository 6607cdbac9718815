"""How `compact` and `prune` show a plan: the same lines whether or not they go on to carry it out."""

import sys
from collections import defaultdict
from collections.abc import Sequence

from rolloutd.cli.output import say, say_paragraph
from rolloutd.planning.actions import Action
from rolloutd.text import local_time, short_path
from rolloutd.units import format_size


def say_actions(actions: Sequence[Action]) -> None:
    if sys.stdout.isatty():
        _say_in_groups(actions)
        return
    for action in actions:
        size = action.frees or action.facts.disk_bytes
        say(
            f"{action.step.value:<9} {format_size(size):>10}  {short_path(action.facts.path)}  "
            f"({action.reason})"
        )


def _say_in_groups(actions: Sequence[Action]) -> None:
    """A path and a reason do not fit on one row."""
    from rolloutd.cli.tables import say_table  # a hook has no terminal, and need not import rich

    groups = defaultdict(list)
    for each in actions:
        groups[each.facts.path.parent, each.step, each.reason].append(each)
    for (folder, step, reason), group in groups.items():
        say_paragraph(f"In {short_path(folder)}, {step}: {reason}.")
        rows = [
            (
                format_size(each.frees or each.facts.disk_bytes),
                local_time(each.facts.last_written),
                each.facts.path.name,
            )
            for each in group
        ]
        say_table(("SIZE", "LAST WRITTEN", "SESSION"), rows, right=[0])
