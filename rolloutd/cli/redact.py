"""The `redact` command, which asks for secrets or finds them, and overwrites them."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from rolloutd.actions import redact as action
from rolloutd.actions.secrets import (
    MOST_BYTES,
    Findings,
    find_secrets,
    is_inside_a_block,
    redactor_for,
    redactor_of,
    secrets_in,
)
from rolloutd.catalog.sessions import ids_of
from rolloutd.cli.options import (
    catalog,
    dry_run_option,
    json_option,
    recursive_option,
    sessions_argument,
    yes_option,
)
from rolloutd.cli.output import (
    complain,
    complain_of,
    exit_for,
    progress_if_slow,
    require_consent,
    say,
    say_json,
    say_paragraph,
    say_table,
    short_ids,
)
from rolloutd.errors import EXIT_PARTIAL, UsageError, explain
from rolloutd.platform.process import read_unseen
from rolloutd.search.detector import Likely
from rolloutd.text import plural, short_path


@click.command()
@sessions_argument
@click.option(
    "--secrets-from",
    metavar="FILE",
    type=click.Path(allow_dash=True, readable=False),
    help="Read the secrets from this file, one a line, or with - from standard input.",
)
@click.option("--find", is_flag=True, help="List likely secrets, masked, and offer to redact them.")
@recursive_option
@yes_option
@dry_run_option
@json_option
def redact(
    session: tuple[Path, ...],
    secrets_from: str | None,
    find: bool,
    recursive: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Overwrite a secret in sessions, prompt histories and logs.

    It asks for the secret, which is never an argument: shells and agents record those. Without SESSION, it
    searches every one. Exits 3 if a copy is left, and says where.

    \b
    Examples:
      rolloutd redact
      rolloutd redact --find
      rolloutd redact 3f2a --secrets-from key.pem --dry-run
    """
    if find and secrets_from:
        raise click.UsageError("Give --find or --secrets-from, not both.")
    known = catalog()
    targets = action.targets_to_search(known, session, recursive=recursive)
    report: dict[str, object] = {"dry_run": dry_run}
    if find:
        findings = find_secrets(known.sessions(targets), progress_if_slow)
        report |= {"searched": findings.searched, "findings": findings.to_json()}
        secrets = [each.value for each in _choose(findings, yes=yes, dry_run=dry_run, as_json=as_json)]
        if not secrets:
            if as_json:
                say_json(report)
            complain_of(map(explain, findings.errors))
            exit_for(len(findings.errors), findings.searched)
            return
    else:
        secrets = _read_secrets(secrets_from)
    plan = action.plan_redaction(known, targets, redactor_for(secrets), progress_if_slow)
    if not as_json:
        _say_plan(plan)
    if not dry_run:
        if plan.exposures or plan.records or plan.other_files:
            require_consent(yes)
        action.carry_out_redaction(plan, progress_if_slow)
    if as_json:
        say_json(report | plan.to_json())
    else:
        _say_outcome(plan, dry_run=dry_run)
    if plan.left:
        click.get_current_context().exit(EXIT_PARTIAL)


def _read_secrets(path: str | None) -> list[str]:
    if path:
        with click.open_file(path, "rb") as file:
            return secrets_in(file.read(MOST_BYTES + 1), "Standard input" if path == "-" else path)
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask for the secret on. Give --secrets-from FILE, or -.")
    return secrets_in(read_unseen("Paste the secret (it is not shown): ", is_inside_a_block), "Your answer")


def _choose(findings: Findings, *, yes: bool, dry_run: bool, as_json: bool) -> list[Likely]:
    """Show the likely secrets, and return those to redact, asking the user where that is possible."""
    found = list(findings.sessions)
    if not as_json:
        _say_findings(findings)
    if yes or not found or dry_run:
        return [] if dry_run else found
    if as_json or not sys.stdin.isatty():
        complain(
            "Nothing was changed. At a terminal it asks which to redact, and with --yes it takes them all."
        )
        return []

    def chosen(answer: str) -> list[Likely]:
        words = answer.lower().replace(",", " ").split()
        if words in (["all"], ["none"]):
            return found if words == ["all"] else []
        by_number = {str(number): each for number, each in enumerate(found, 1)}
        if not set(words) <= by_number.keys():
            raise click.BadParameter(f"Give numbers from 1 to {len(found)}, all or none.")
        return [by_number[each] for each in words]

    with suppress(click.Abort):
        return list(click.prompt("Redact which? Numbers, all or none", "none", value_proc=chosen, err=True))
    return []


def _say_findings(findings: Findings) -> None:
    if not findings.sessions:
        say(f"Found no likely secret in {plural(findings.searched, 'session')}. No rule knows every kind.")
        return
    ids, redactor = (
        ids_of(each for some in findings.sessions.values() for each in some),
        redactor_of(findings.sessions),
    )
    names = dict(zip(ids, short_ids(list(ids.values())), strict=True))
    rows = [
        (str(number), each.kind, each.masked, names[one.log.source], redactor.hidden_in_title(one.title()))
        for number, (each, sessions) in enumerate(findings.sessions.items(), 1)
        for one in sessions
    ]
    say_table(("", "KIND", "SECRET", "SESSION", "TITLE"), rows, right=[0], optional=[4], is_long=True)
    say(f"{plural(len(findings.sessions), 'likely secret')} in {plural(len(ids), 'session')}.", bold=True)


def _say_plan(plan: action.Redaction) -> None:
    if not (plan.exposures or plan.other_files):
        return
    names = short_ids(list(ids_of(each.session for each in plan.exposures).values()))
    rows = [
        (name, f"{count:,}", short_path(path), plan.title_of(each))
        for name, each in zip(names, plan.exposures, strict=True)
        for path, count in each.counts.items()
    ]
    rows += [("-", f"{count:,}", short_path(path), "") for path, count in plan.other_files.items()]
    say_table(("SESSION", "TIMES", "FILE", "TITLE"), rows, right=[1], optional=[3], is_long=True)
    if signed := [
        name for name, each in zip(names, plan.exposures, strict=True) if each.is_in_signed_thinking
    ]:
        say_paragraph(
            f"In {', '.join(signed)}, the secret is inside a signed thinking block. Once that is changed, "
            "the model's provider may refuse to resume the session.",
            fg="yellow",
        )
    if any(each.has_damaged_copy for each in plan.exposures):
        say_paragraph(
            "Of a damaged copy that `repair` has kept, only the text that can still be decoded stays."
        )
    others = f" and {plural(len(plan.other_files), 'other file')}" if plan.other_files else ""
    say_paragraph(
        f"This overwrites it in {plural(len(plan.exposures), 'session')}{others} for good. All else stays."
    )


def _say_outcome(plan: action.Redaction, *, dry_run: bool) -> None:
    searched = plural(plan.searched, "session")
    if (plan.exposures or plan.other_files) and dry_run:
        say("Dry run, nothing was changed.")
    elif plan.exposures or plan.other_files:
        done = len(plan.other_files.keys() - plan.left.keys())
        others = f" and {plural(done, 'other file')}" if plan.other_files else ""
        sessions = f"{len(plan.done):,} of {plural(len(plan.exposures), 'session')}"
        say(f"Redacted {sessions}{others}, and searched again.", bold=True)
    else:
        say(f"Found nothing to overwrite in {searched}.", bold=True)
    complain_of(f"Left in {path}: {why}" for path, why in plan.left.items())
    say_paragraph(action.REMINDER, fg="yellow")
