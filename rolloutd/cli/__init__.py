"""The command line. Each group of commands has a module, which is imported only when one of them runs."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from rolloutd import __version__
from rolloutd.cli.options import locations, show_all_option
from rolloutd.cli.output import complain
from rolloutd.errors import EXIT_FAILED, AmbiguousError, HealedWarning, RolloutdError, about, explain
from rolloutd.platform.process import exit_status, reuse_large_buffers

_EVERY_DAY = ("service", "status", "resume", "search", "ls", "show", "sync", "scan")
_OTHERS = {
    "Read": ("grep", "usage", "cat", "tail", "diff", "mount", "mcp"),
    "Free space": ("compact", "prune", "rm", "pin", "unpin", "offload"),
    "Look after data": ("restore", "redact", "import", "verify", "repair"),
    "Set up": ("enable", "disable", "doctor", "reload", "run", "index", "completion", "demo"),
}
_LISTING = (
    "ls",
    "search",
    "grep",
    "usage",
    "compact",
    "restore",
    "prune",
    "rm",
    "redact",
    "import",
    "sync",
    "verify",
)
# These modules have several commands each. Any other command has a module with its own name.
_MODULES = {
    "cat": ("cat", "tail"),
    "enable": ("enable", "disable"),
    "finding": ("ls", "search", "index"),
    "importing": ("import", "sync"),
    "inspecting": ("grep", "usage", "diff", "verify"),
    "removing": ("rm", "pin", "unpin"),
    "restoring": ("restore", "resume", "repair"),
    "service": ("service", "status", "reload", "doctor"),
    "serving": ("run", "mount"),
    "shrinking": ("compact", "offload", "prune"),
}


@cache
def _load(name: str) -> click.Command:
    group = next((group for group, commands in _MODULES.items() if name in commands), name)
    module = import_module(f"{__name__}.{group}")
    command: click.Command = getattr(module, f"{name}_" if iskeyword(name) else name)
    if name in _LISTING:
        show_all_option(command)
    return command if name in ("demo", "completion", "service") else locations(command)


@contextmanager
def _warning_of_healing() -> Iterator[None]:
    """Print a warning, once for each file, when a command has had to use parity to read it."""
    with warnings.catch_warnings(action="default", category=HealedWarning):
        warnings.showwarning = lambda message, *_: complain(message)
        yield


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in (_EVERY_DAY, *_OTHERS.values()) for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return _load(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (
            args[0] not in self.list_commands(ctx)
            and not ctx.resilient_parsing
            and not args[0].startswith("-")
        ):
            from difflib import get_close_matches

            close = get_close_matches(args[0], self.list_commands(ctx), n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Every day"):
            formatter.write_dl([(name, _load(name).get_short_help_str(70)) for name in _EVERY_DAY])
        with formatter.section("More, each with its own --help"):
            formatter.write_dl([(title, ", ".join(names)) for title, names in _OTHERS.items()])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        reuse_large_buffers()
        try:
            try:
                with about(None), _warning_of_healing():
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Without this, Python complains at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except (OSError, RolloutdError) as error:
            complain(explain(error), *(error.candidates if isinstance(error, AmbiguousError) else ()))
            ctx.exit(exit_status(error.exit_code if isinstance(error, RolloutdError) else EXIT_FAILED))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@locations
def cli() -> None:
    """Shrink, keep and find the sessions of AI coding agents.

    \b
    To begin:
      rolloutd service install    keep every agent's sessions from now on
      rolloutd resume             pick a conversation, and go on with it
    """
