"""The commands that give sessions back: `restore`, `resume` and `repair`."""

import os
import subprocess
from pathlib import Path

import click

from rolloutd.actions.forking import fork, stranded_with
from rolloutd.actions.repair import RepairReport, repair_packs, repair_session
from rolloutd.actions.restore import RestoreReport, copy_out, restore_sessions
from rolloutd.actions.resume import (
    Resumption,
    can_resume,
    make_ready,
    plan_resuming,
    remember_project,
    resumption_of,
)
from rolloutd.cli.choosing import choose_session
from rolloutd.cli.filters import filter_options
from rolloutd.cli.options import (
    catalog,
    dry_run_option,
    json_option,
    recursive_option,
    session_argument,
    sessions_argument,
)
from rolloutd.cli.output import (
    complain,
    complain_of,
    exit_for,
    progress,
    progress_if_slow,
    say,
    say_json,
    screenful,
)
from rolloutd.errors import RolloutdError, explain
from rolloutd.platform.process import replace_this_process
from rolloutd.search.filters import Filter
from rolloutd.stores.mending import Mending
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.command()
@sessions_argument
@click.option("--all", "everything", is_flag=True, help="Every session in every watched folder.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write a new file instead."
)
@recursive_option
@dry_run_option
@json_option
def restore(
    session: tuple[Path, ...],
    everything: bool,
    output: Path | None,
    recursive: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Bring full files back, in place or elsewhere.

    SESSION may also be a folder. A session restored in place stays so until `compact` names its file.

    \b
    Examples:
      rolloutd restore 3f2a
      rolloutd restore 3f2a -o /tmp/full.jsonl
      rolloutd restore --all --dry-run
    """
    if not (session or everything):
        raise click.UsageError("Name a session or a folder, or give --all.")
    if output == Path("-"):
        raise click.BadParameter("`rolloutd cat` writes to standard output.", param_hint="-o")
    if output and (everything or len(session) > 1):
        raise click.BadParameter("it takes one session.", param_hint="-o")
    known = catalog()
    if output:
        report = copy_out(known.find(str(session[0])), output.absolute(), progress, dry_run=dry_run)
    else:
        targets = known.targets_to_read(session, recursive=recursive)
        report = restore_sessions(known, targets, progress, dry_run=dry_run)
    failed = [each.error for each in report.restorations if each.error]
    warnings = [f"{each.source}: {warning}." for each in report.restorations for warning in each.warnings]
    passed_over = (f"{path}: passed over, since {why}." for path, why in report.passed_over.items())
    complain_of([*warnings, *passed_over])
    if as_json:
        say_json(report.to_json())
    else:
        _say_restored(report)
    complain_of(map(explain, failed))
    exit_for(len(failed), len(report.restorations) - len(failed))


def _say_restored(report: RestoreReport) -> None:
    verb, done = (
        "Would restore" if report.dry_run else "Restored",
        [e for e in report.restorations if not e.error],
    )
    for each in screenful(done):
        more = f", with {plural(len(each.other_jobs), 'other file')}" if each.other_jobs else ""
        if each.was_whole:
            say(f"{short_path(each.source)} already is the full file.")
        else:
            say(f"{verb} {format_size(each.size)} to {short_path(report.output or each.source)}{more}.")
    if not report.restorations:
        which = "every other" if report.passed_over else "every"
        say(f"Nothing to restore: {which} session is in place, and whole.")
    elif len(report.restorations) > 1:
        say(
            f"{verb} {plural(len(done), 'session')}, {format_size(sum(each.size for each in done))}.",
            bold=True,
        )
    if not report.dry_run and (staying := [each for each in done if each.stays_whole]):
        one = f"It stays so until you run `rolloutd compact {staying[0].session.id}`."
        say(one if len(done) == 1 else "Each stays so until `rolloutd compact` names its file.")
    if len(done) == 1 and not (report.dry_run or report.output) and (way := resumption_of(done[0].session)):
        say(f"Next: {way.for_shell()}", fg="green")


class _PassingOn(click.Command):
    """A command that keeps what follows `--` for the agent, where click would take it for more words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["rolloutd.for_the_agent"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.command(cls=_PassingOn)
@click.argument("words", nargs=-1, metavar="[WORDS... | ID] [-- AGENT'S ARGUMENTS]")
@click.option("--print", "only_print", is_flag=True, help="Restore it, and print the shell command instead.")
@click.option(
    "--in",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Where its project is now. That is remembered.",
)
@filter_options
@click.pass_context
def resume(
    ctx: click.Context, words: tuple[str, ...], only_print: bool, folder: Path | None, wanted: Filter
) -> None:
    """Find a session, restore it, and go on with it in its agent.

    With no words, or if several sessions have them, a terminal gets a list to choose from.

    \b
    Examples:
      rolloutd resume
      rolloutd resume swiss invoice --since 30d
      rolloutd resume 3f2a1111 --in ~/code/shop -- --model opus
    """
    known = catalog()
    session, words_used = choose_session(
        known, words, lambda each: can_resume(each) and wanted.takes(each), "resume"
    )
    if stranded := stranded_with(session, words_used):
        whose = (
            "on a branch that the agent has left" if stranded.lines else "on the other side of a divergence"
        )
        session = fork(known, session, stranded)
        complain(f"Those turns are {whose}, so they go on as a fork, {session.resume_id}.")
    way = plan_resuming(session, folder, must_run=not only_print)
    if folder:
        remember_project(session, way.folder)
    way = way._replace(command=[*way.command, *ctx.meta["rolloutd.for_the_agent"]])
    for warning in make_ready(session, progress_if_slow):
        complain(f"{session.log.source}: {warning}.")
    if only_print:
        say(way.for_shell())
    else:
        _run(way)


def _run(way: Resumption) -> None:
    environment = os.environ | way.variables
    if (
        way.first
        and subprocess.run(way.first, env=environment, cwd=way.folder or None, check=False).returncode
    ):
        raise RolloutdError(f"`{' '.join(way.first)}` failed, so the session was not resumed.")
    replace_this_process(way.command, way.folder, environment)


@click.command()
@session_argument
@dry_run_option
def repair(session: str, dry_run: bool) -> None:
    """Heal a damaged session, or carry on with what is left of it.

    Parity heals an archive to the byte. Beyond that, the damaged file is kept, and a new archive gets the
    lines that can still be read, and then the source as it stands. If you have a backup,
    `rolloutd import` that instead.

    \b
    Example:
      rolloutd repair 3f2a
    """
    found = catalog().find(session)
    if packs := repair_packs(found, progress, dry_run=dry_run):
        for each in packs:
            _say_mending(each, dry_run=dry_run)
        return
    for report in repair_session(found, progress, dry_run=dry_run):
        _say_report(report)


def _say_mending(mending: Mending, *, dry_run: bool) -> None:
    name, will = short_path(mending.pack), "would be" if dry_run else "was"
    if mending.is_only_parity:
        say(f"{name} is not damaged, but its parity {will} written anew.")
    elif mending.mended is None:
        say(f"{name} {will} healed from its parity. No line is lost.")
    else:
        say(f"{name} {will} written anew, with {plural(mending.mended, 'file')} from copies elsewhere.")
    if mending.lost:
        say(f"These files are lost, and the damaged pack {will} kept as {name}.damaged:")
        for each in screenful(mending.lost):
            say(f"  {each}")


def _say_report(report: RepairReport) -> None:
    verdict, result = report
    first_bad_line, name = verdict.first_bad_line, short_path(verdict.path)
    if verdict.parity_damaged:
        say(f"{name} is not damaged, but its parity {'was written' if result else 'would be written'} anew.")
    elif verdict.ok:
        say(f"{name} is not damaged.")
    elif (result and result.kept_as is None) or (not result and verdict.healable):
        say(f"{'Healed' if result else 'Would heal'} {name} from its parity. No line is lost.")
    elif result is None:
        say(
            f"Would start a new archive of {name} with "
            f"{plural((first_bad_line or 1) - 1, 'good line')}, "
            "and keep the damaged one. Later lines would survive where they do not copy from the damage, "
            "or as far as the source has them: in lean form, if it was rotated."
        )
    elif result.kept_as:
        rest = (
            "No line is lost."
            if result.complete
            else "Any others survive only as far as the log has them. It is archived again as it stands, "
            "so its lines may appear twice."
        )
        say(f"The new archive has {plural(result.good_lines, 'good line')}. {rest}")
        say(f"The damaged archive is kept as {short_path(result.kept_as)}.")
