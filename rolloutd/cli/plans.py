"""How `compact` and `prune` show a plan: the same lines whether or not they go on to carry it out."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence

from rolloutd.cli.output import room_for_lines, say, say_how_many_more, say_paragraph
from rolloutd.planning.actions import Action, Step
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import format_size


def _size(action: Action) -> int:
    return action.frees or action.facts.disk_bytes


def say_actions(actions: Sequence[Action], title_of: Callable[[Action], str] | None = None) -> None:
    if sys.stdout.isatty():
        _say_in_groups(actions, title_of)
        return
    for each in actions:
        size, path = format_size(_size(each)), short_path(each.facts.path)
        line = f"{each.step.value:<9} {size:>10}  {path}  ({each.reason})"
        say(f"{line}  {title_of(each)}".rstrip() if title_of else line)


def _say_in_groups(actions: Sequence[Action], title_of: Callable[[Action], str] | None) -> None:
    """A line for each step and reason, and then the files: the largest of them, if they do not all fit."""
    from rolloutd.cli.tables import say_table  # a hook has no terminal, and need not import rich

    groups = defaultdict(list)
    for each in actions:
        groups[each.step, each.reason].append(each)
    for (step, reason), group in groups.items():
        size, noun = format_size(sum(map(_size, group))), "session" if step == Step.FREE else "file"
        say_paragraph(f"{step.capitalize()} {plural(len(group), noun)}, {size}: {reason}.")
    shown = sorted(actions, key=_size, reverse=True)[: room_for_lines()]
    rows = [
        (
            each.step,
            format_size(_size(each)),
            local_time(each.facts.last_written),
            short_path(each.facts.path),
            title_of(each) if title_of else "",
        )
        for each in shown
    ]
    if rows:
        say_table(
            ("STEP", "SIZE", "LAST WRITTEN", "FILE", "TITLE"),
            rows,
            right=[1],
            optional=[0],
            hidden=[] if title_of else [4],
        )
    say_how_many_more(len(actions) - len(shown))
