from pathlib import Path

import click

from rolloutd.cli.options import config, json_option, locations, paths_argument
from rolloutd.cli.output import complain, progress, say, say_json, short_path
from rolloutd.errors import EXIT_FAILED
from rolloutd.history.verify import verify as verify_session
from rolloutd.operations.targets import targets_to_read
from rolloutd.planning.inventory import take_inventory
from rolloutd.text import plural
from rolloutd.units import format_size


@click.command()
@paths_argument
@json_option
@locations
def verify(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check archives end to end.

    Every line is rebuilt and checked, and each source is compared with its archive.

    \b
    Examples:
      rolloutd verify
      rolloutd verify ~/.zcode/cli/rollout --json
    """
    targets = targets_to_read(paths, config().watches)
    named = {path for target in targets for path in target.only or ()}
    members = {path: orphans for target in targets for path, orphans in target.members()}
    sessions = [
        each
        for each in take_inventory(members.items())
        if each.archive_bytes or each.unreadable or not each.problem
    ]
    with progress("Verifying", sum(each.history_size for each in sessions if each.archive_bytes)) as advance:
        verdicts = [verify_session(each.path, members[each.path], advance) for each in sessions]
    verdicts = [each for each in verdicts if each.archived or each.notes or not each.ok or each.path in named]
    bad = sum(not each.ok for each in verdicts)
    if as_json:
        say_json({"ok": not bad, "sessions": [vars(each) for each in verdicts]})
    else:
        for each in verdicts:
            if each.ok:
                size = (
                    f"{plural(each.lines, 'line')}, {format_size(each.history_size)}"
                    if each.archived
                    else "no archive yet"
                )
                say(f"ok  {short_path(each.path)}  ({'; '.join([size, *each.notes])})")
            else:
                complain(each.error)
        checked = sum(each.archived or not each.ok for each in verdicts)
        say(
            f"{plural(checked, 'archive')} checked: {f'{bad:,} failed' if bad else 'all good'}."
            if checked
            else "No archives to check.",
            bold=True,
        )
    if bad:
        click.get_current_context().exit(EXIT_FAILED)
