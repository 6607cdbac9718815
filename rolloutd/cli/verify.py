import sys
from pathlib import Path

import click

from rolloutd.cli.options import config, json_option, paths_argument, recursive_option
from rolloutd.cli.output import complain_of, progress, say, say_json, screenful
from rolloutd.errors import EXIT_FAILED
from rolloutd.operations.targets import targets_to_read
from rolloutd.operations.verify import VerifyReport, verify_all
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.command()
@paths_argument
@json_option
@recursive_option
def verify(paths: tuple[Path, ...], recursive: bool, as_json: bool) -> None:
    """Check archives end to end.

    Every line is rebuilt and checked, and each source is compared with its archive.

    \b
    Examples:
      rolloutd verify
      rolloutd verify ~/.zcode/cli/rollout --json
    """
    report = verify_all(targets_to_read(paths, config().watches, recursive=recursive), progress)
    if as_json:
        say_json(report.to_json())
    else:
        _say_verdicts(report)
    if report.failed:
        click.get_current_context().exit(EXIT_FAILED)


def _say_verdicts(report: VerifyReport) -> None:
    sound = [each for each in report.verdicts if each.ok]
    for each in screenful(sorted(sound, key=lambda each: not each.notes) if sys.stdout.isatty() else sound):
        size = f"{plural(each.lines, 'line')}, {format_size(each.history_size)}"
        details = [size if each.archived else "no archive yet", *each.notes]
        say(f"{'gap' if each.may_lack_lines else 'ok '} {short_path(each.path)}  ({'; '.join(details)})")
    complain_of(each.error for each in report.verdicts if not each.ok)
    summary = f"{plural(report.checked, 'archive')} checked: {_outcome(report)}."
    say(summary if report.checked else "No archives to check.", bold=True)


def _outcome(report: VerifyReport) -> str:
    sound = f"{report.failed:,} failed" if report.failed else "none is damaged"
    if healable := sum(each.healable for each in report.verdicts):
        sound += f" ({healable:,} healable by `rolloutd repair`)"
    if missing := sum(each.missing_size for each in report.verdicts):
        return f"{sound}, but {missing:,} bytes were overwritten before they were archived"
    if gaps := sum(each.may_lack_lines for each in report.verdicts):
        return f"{sound}, but {plural(gaps, 'session')} may lack lines"
    return sound if report.failed else "all good"
