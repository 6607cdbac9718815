"""Arguments and options that several commands share."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rolloutd.errors import RolloutdError
from rolloutd.text import printable
from rolloutd.units import Amount, parse_duration, parse_size

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from rolloutd.catalog.catalog import Catalog
    from rolloutd.config import Config
    from rolloutd.log.reading.log import Log


_Command = TypeVar("_Command", bound=Callable[..., Any])


def _remember(ctx: click.Context, parameter: click.Parameter, value: str | None) -> None:
    """Keep an option's value in the click context, where any code of the command can find it."""
    if value:
        ctx.meta[f"rolloutd.{parameter.name}"] = value


def locations(command: _Command) -> _Command:
    """Add --config and --socket to a command or group, so that they work before or after a command's name."""
    for name, what in (("socket", "The daemon's socket"), ("config", "The configuration file")):
        help_text = f"{what} (or ROLLOUTD_{name.upper()})."
        option = click.option(
            f"--{name}", type=click.Path(), expose_value=False, callback=_remember, help=help_text
        )
        command = option(command)
    return command


show_all_option = click.option(
    "--show-all",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="At a terminal, print every line, not one screenful.",
)


def chosen_path(name: str) -> Path | None:
    """Return the path given for "config" or "socket", by its option or else its variable, or None."""
    ctx = click.get_current_context(silent=True)
    value = (ctx and ctx.meta.get(f"rolloutd.{name}")) or os.environ.get(f"ROLLOUTD_{name.upper()}")
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def config() -> "Config":
    """Load the configuration file that the user chose, or else the default one."""
    from rolloutd.config import load_config

    return load_config(chosen_path("config"))


def socket_path() -> Path:
    from rolloutd.platform.sockets import usual_socket

    return chosen_path("socket") or usual_socket()


def catalog() -> "Catalog":
    """Return a new catalog of the sessions in the configured watches."""
    from rolloutd.catalog.catalog import Catalog

    return Catalog(config().watches)


def log_named(session: str) -> "Log":
    """Return the log of a SESSION argument. A path needs no catalog, which keeps a hook quick."""
    from rolloutd.catalog.paths import log_with_path

    return log_with_path(session) or catalog().find(session).log


def complete_session(_ctx: click.Context, _parameter: click.Parameter, typed: str) -> "list[CompletionItem]":
    from click.shell_completion import CompletionItem

    from rolloutd.catalog.sessions import ids_of

    with suppress(OSError, RolloutdError):
        known = catalog()
        ids = list(ids_of(each for each in known.sessions_in(known.watches) if each.is_conversation).values())
        ids += [
            match[0] for each in ids if typed and (match := re.search(r"[0-9a-f]{8}-[0-9a-f-]{27}$", each))
        ]
        ids += [each.removeprefix("sess_") for each in ids if typed and each.startswith("sess_")]
        if found := [
            CompletionItem(each)
            for each in dict.fromkeys(ids)
            if each.startswith(typed) and printable(each) == each
        ]:
            return found
    return [CompletionItem(typed, type="file")]


def _amount(
    parse: Callable[[str], float | None],
) -> Callable[[click.Context, click.Parameter, str | None], Amount | None]:
    def convert(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> Amount | None:
        try:
            return None if text is None else Amount(parse(text), text.strip())
        except ValueError as error:
            raise click.BadParameter(f'"{printable(text)}": {error}') from None

    return convert


def size_option(name: str, help_text: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="SIZE", callback=_amount(parse_size), help=help_text)


def duration_option(name: str, help_text: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="DURATION", callback=_amount(parse_duration), help=help_text)


def profile_option(command: _Command) -> _Command:
    from rolloutd.agents import AGENTS

    return click.option(
        "--profile",
        type=click.Choice(list(AGENTS)),
        callback=lambda _ctx, _parameter, name: AGENTS.get(name),
        help="Which agent wrote the files, where their names do not tell.",
    )(command)


def _several(name: str, metavar: str) -> Callable[[Any], Any]:
    path = click.Path(path_type=Path, readable=False)
    return click.argument(name, metavar=metavar, nargs=-1, type=path, shell_complete=complete_session)


session_argument = click.argument("session", shell_complete=complete_session)
sessions_argument = _several("session", "[SESSION]...")
paths_argument = _several("paths", "[PATH]...")
recursive_option = click.option("--recursive", is_flag=True, help="Also look in each PATH's subfolders.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option(
    "-n", "--dry-run", is_flag=True, help="Say what would be done, and change nothing."
)


Range = tuple[int, int | None]


def _parse_range(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> Range | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d{0,18})(:?)(\d{0,18})", text, re.ASCII):
        first = int(match[1] or 1)
        last = (int(match[3]) if match[3] else None) if match[2] else first
        if text and first >= 1 and (last is None or last >= first) and (match[2] or not match[3]):
            return first, last
    raise click.BadParameter(
        f'"{printable(text)}": not a range of lines. Write it like 500, 10:20, 10: or :20, '
        "counting up from 1."
    )


lines_option = click.option(
    "--lines", metavar="A:B", callback=_parse_range, help="Only these lines: N, A:B, A: or :B."
)
