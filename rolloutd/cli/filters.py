"""The options that `ls`, `search`, `grep` and `usage` share."""

import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

import click

from rolloutd import clock
from rolloutd.agents import AGENTS
from rolloutd.text import printable
from rolloutd.units import parse_duration


def moment(_ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """Parse a date, a date and time, or an age such as `30d` into a timestamp.

    `--until` takes in the whole of a date.
    """
    if text is None:
        return None
    try:
        if re.match(r"\d+-", text := text.strip()):
            whole_day = parameter.name == "until" and re.fullmatch(r"[\d-]+", text)
            return (datetime.fromisoformat(text) + timedelta(1 if whole_day else 0)).timestamp()
        if (span := parse_duration(text)) is not None:
            return clock.now() - span
        cause = "not a moment."
    except (ValueError, OverflowError) as error:
        cause = "no such date." if "-" in text else f"{error}".partition(". ")[0].rstrip(".") + "."
    raise click.BadParameter(f'"{printable(text)}": {printable(cause)} Write it like 30d or 2026-11-01.')


def _project(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    is_path = text is not None and ("/" in text or text in (".", "..", "~"))
    return os.path.abspath(os.path.expanduser(text)) if text and is_path else text


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --agent, --project, --since and --until to a command, which gets them as one argument, `wanted`."""

    @click.option("--agent", type=click.Choice(list(AGENTS)), help="Only this agent's sessions.")
    @click.option(
        "--project",
        metavar="DIR",
        callback=_project,
        help="Only those begun in this folder, such as ., or in one with this in its name.",
    )
    @click.option("--since", metavar="WHEN", callback=moment, help="Only from then on: 7d or 2026-11-01.")
    @click.option("--until", metavar="WHEN", callback=moment, help="Only up to then.")
    @wraps(command)
    def with_filter(*arguments: Any, **options: Any) -> Any:
        from rolloutd.search.filters import Filter

        return command(*arguments, wanted=Filter(*map(options.pop, Filter._fields)), **options)

    return with_filter


def limit_option(default: int = 0) -> Callable[[Any], Any]:
    return click.option(
        "--limit",
        type=click.IntRange(0, 10**9),
        default=default,
        metavar="N",
        show_default=bool(default),
        callback=lambda _ctx, _parameter, value: value or None,
        help="At most so many rows; 0 is all.",
    )


ids_option = click.option(
    "--ids", "only_ids", is_flag=True, help="Print only the sessions' whole ids, one a line."
)
