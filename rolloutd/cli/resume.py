import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from rolloutd.cli.options import config, socket_path
from rolloutd.cli.output import complain, progress_if_slow, say
from rolloutd.cli.search import say_matches
from rolloutd.errors import AmbiguousError, RolloutdError
from rolloutd.index.ranking import Match
from rolloutd.operations import resume as operation
from rolloutd.operations.targets import session_at
from rolloutd.sessions.resumption import Resumption
from rolloutd.system.process import replace_this_process
from rolloutd.text import local_time


class _PassingOn(click.Command):
    """click would take what follows `--` for more of the words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["rolloutd.for_the_agent"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.command(cls=_PassingOn)
@click.argument("words", nargs=-1, metavar="WORDS... | ID [-- AGENT'S ARGUMENTS]")
@click.option("--print", "only_print", is_flag=True, help="Restore it, and print the shell command instead.")
@click.option(
    "--in", "folder", metavar="DIR", type=click.Path(path_type=Path), help="Where its project is now."
)
@click.pass_context
def resume(ctx: click.Context, words: tuple[str, ...], only_print: bool, folder: Path | None) -> None:
    """Find a session, restore it, and go on with it in its agent.

    \b
    Examples:
      rolloutd resume swiss invoice
      rolloutd resume 3f2a1111 --in ~/code/shop -- --model opus
    """
    watches = config().watches
    found = operation.candidates(words, watches, socket_path(), progress_if_slow)
    session = session_at(found if isinstance(found, Path) else _choose(words, found), watches)
    way = operation.plan_resuming(session, folder, must_run=not only_print)
    way = way._replace(command=[*way.command, *ctx.meta["rolloutd.for_the_agent"]])
    for warning in operation.make_ready(session, progress_if_slow):
        complain(f"{session.log.source}: {warning}.")
    if only_print:
        say(way.for_shell())
    else:
        _run(way)


def _choose(words: tuple[str, ...], matches: list[Match]) -> Path:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        rows = [f"{each.id}  {local_time(each.summary.mtime)}  {each.summary.title}" for each in matches]
        raise AmbiguousError(" ".join(words), rows, len(rows), "Give more words, or one of these ids:")
    with redirect_stdout(sys.stderr):  # the output of --print may be captured
        say_matches(matches, numbered=True)
    try:
        number: int = click.prompt("Which one?", default=1, type=click.IntRange(1, len(matches)), err=True)
    except click.Abort:
        raise RolloutdError("Nothing was changed.") from None
    return matches[number - 1].path


def _run(way: Resumption) -> None:
    environment = os.environ | way.variables
    if (
        way.first
        and subprocess.run(way.first, env=environment, cwd=way.folder or None, check=False).returncode
    ):
        raise RolloutdError(f"`{' '.join(way.first)}` failed, so the session was not resumed.")
    replace_this_process(way.command, way.folder, environment)
