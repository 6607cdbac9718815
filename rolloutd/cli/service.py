"""The commands that set up the service and report on it: `service`, `status`, `reload` and `doctor`."""

import os
from pathlib import Path
from typing import Any

import click

from rolloutd import clock
from rolloutd.actions import enable
from rolloutd.actions import service as action
from rolloutd.actions.advice import describe_all
from rolloutd.actions.doctor import Level, examine
from rolloutd.actions.protection import Protection, assess
from rolloutd.agents import AGENTS
from rolloutd.cli.options import chosen_path, config, dry_run_option, json_option, locations, socket_path
from rolloutd.cli.output import complain, emit, say, say_json, say_paragraph, screenful, styled, write_bytes
from rolloutd.config import parse_config
from rolloutd.errors import EXIT_FAILED, EXIT_USAGE, ConfigError, NoDaemonError
from rolloutd.platform.service import Role, ServiceManager, service_manager
from rolloutd.platform.sockets import ask
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import format_duration, format_size

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "red"}


def say_protection(protection: Protection) -> None:
    """Print whether the user's sessions are protected, with a line for each installed agent."""
    say_paragraph(protection.answer, bold=True, fg="green" if protection.is_protected else "yellow")
    for each in protection.standings:
        line = f"{each.agent.label}: {each.finding}. {each.remedy}".rstrip()
        say_paragraph(line, indent="  ", fg="yellow" if each.is_at_risk else None)
    if protection.about_the_others:
        say_paragraph(protection.about_the_others, indent="  ", dim=True)
    backup = protection.backup
    say_paragraph(backup.finding, fg=None if backup.is_recent else "yellow")
    for line in screenful([*backup.problems, *backup.notes]):
        say_paragraph(line, indent="  ", fg="yellow")
    say()


@click.group()
@locations
def service() -> None:
    """Install or remove the service, which keeps your sessions.

    \b
    Examples:
      rolloutd service install --dry-run
      rolloutd service install --mount ~/agent-logs
      rolloutd service uninstall
    """


@service.command()
@click.option(
    "--mount", metavar="DIR", type=click.Path(readable=False), help="Also keep `rolloutd mount DIR` running."
)
@dry_run_option
@locations
def install(mount: str | None, dry_run: bool) -> None:
    """Keep every agent's sessions from now on.

    It turns the vault on for each agent that you have not disabled, also for those that you install later.
    Then it installs the systemd user unit or launchd agent, starts it, and says what is protected.
    """
    daemon, keeping = service_manager(), enable.plan_keeping(chosen_path("config"))
    watches = (parse_config(keeping.path, keeping.text) if keeping.text else config()).watches
    chosen = {name: chosen_path(name) for name in ("config", "socket")}
    files = {daemon: action.service_file(daemon, chosen)}
    plans = describe_all(watches)
    if mount is not None:
        from rolloutd.mount.serve import check_for_service

        manager, point = service_manager(Role.MOUNT), Path(os.path.abspath(mount))
        check_for_service(point, watches)
        files[manager] = action.service_file(manager, chosen, str(point))
        plans.append(f"{mount}: show the full files there")
    if dry_run:
        where = " and ".join(str(manager.path) for manager in files)
        complain(f"This would be written to {where}. The service would:", *plans)
        write_bytes(files.values())
        return
    say("The service will:")
    for plan in plans:
        say(f"  {plan}")
    if action.may_confuse_readers(watches):
        say(
            "If you use ZCode's exporter, or a tool that keeps byte offsets into those logs, point it at "
            'the full files (--mount DIR), or set method = "empty". It would misread a shrunk log.'
        )
    if keeping.text:
        enable.apply(keeping, socket_path())
        say(f"Turned the vault on in {short_path(keeping.path)}. `rolloutd disable AGENT` leaves one out.")
    for manager, content in files.items():
        action.write_service_file(manager, content)
        say(f"Wrote {short_path(manager.path)}.")
        manager.start()
    say(f"Started. `rolloutd status` shows how it is doing, and `{daemon.logs}` its log.")
    say()
    if (protection := action.protection_once_started(socket_path)).is_running:
        say_protection(protection)
    else:
        say("Not protected yet: the service has not answered. `rolloutd doctor` says why.", fg="yellow")


def _remove(manager: ServiceManager, dry_run: bool) -> None:
    if dry_run:
        say(f"Would stop the service and remove {short_path(manager.path)}.")
    elif action.remove_service(manager):
        say(f"Stopped the service and removed {short_path(manager.path)}.")
    else:
        say(f"Removed {short_path(manager.path)}, so the service will not start again.")
        complain(
            "The service manager could not be reached, so it may still be running. "
            "`rolloutd status` tells, and gives the process to end."
        )


@service.command()
@dry_run_option
@locations
def uninstall(dry_run: bool) -> None:
    """Stop and remove the service, and the mount's. Archives stay."""
    installed = [manager for manager in map(service_manager, Role) if manager.path.exists()]
    if not installed:
        say(f"The service is not installed ({short_path(service_manager().path)} does not exist).")
    for manager in installed:
        _remove(manager, dry_run)
    try:
        watches = config().watches
    except ConfigError as error:
        complain(error)
        watches = ()
    for folder, sessions, size in action.still_archived(watches):
        say(
            f"Still archived in {short_path(folder)}: {plural(sessions, 'session')}, "
            f"{format_size(size)} in full."
        )
    say("Keep the .delta.zst files: they hold the full histories. `rolloutd restore --all` brings them back.")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether your sessions are protected and backed up.

    Exits 4 if it is not running, and otherwise 0: scripts can read `protected` and `healthy` from --json.

    \b
    Examples:
      rolloutd status
      rolloutd status --json | jq .healthy
    """
    try:
        reply = ask(socket_path(), "status")
    except NoDaemonError as error:
        if as_json:
            say_json({"ok": False, "code": "not_running", "error": str(error)} | assess(None).to_json())
        else:
            say_protection(assess(None))
        raise
    if as_json:
        say_json(reply | assess(reply).to_json())
        return
    say_protection(assess(reply))
    uptime = format_duration(clock.now() - reply["started"])
    health = "running" if reply["healthy"] else "running, but needs attention"
    say(f"rolloutd {reply['version']} is {health} (pid {reply['pid']}, up {uptime}).", bold=True)
    for problem in reply["problems"]:
        say(problem, fg="red")
    if doing := reply["activity"]:
        say(f"Now: {doing['operation']} {short_path(doing['path'])}")
    say(_last_check(reply["check"]))
    usual = {str(folder) for agent in AGENTS.values() for folder in agent.default_folders()}
    for folder in sorted(reply["folders"], key=lambda each: each["watching"] != "missing"):
        if folder["watching"] != "missing" or folder["sessions"]:
            _say_folder(folder)
        elif folder["path"] not in usual:
            say(f"{short_path(folder['path'])} does not exist yet ({folder['profile']}).", dim=True)


def _last_check(check: dict[str, Any]) -> str:
    now = " A check is under way." if check["under_way"] else ""
    if not check["last"]:
        return f"Every archive is checked monthly.{now or ' The first check is yet to come.'}"
    found = f"{check['damaged_count']:,} damaged" if check["damaged_count"] else "none damaged"
    checked = plural(check["archives"], "archive")
    return f"Last monthly check, {local_time(check['last'])}: {checked}, {found}.{now}"


def _say_folder(folder: dict[str, Any]) -> None:
    say()
    say(f"{short_path(folder['path'])} ({folder['profile']}, {folder['mode']})", bold=True)
    sizes = f"{format_size(folder['history_size'])} of history in {format_size(folder['disk_size'])} on disk"
    quota = (
        f", {folder['quota_used']:.0%} of {format_size(folder['max_dir_size'])}"
        if folder["max_dir_size"]
        else ""
    )
    say(f"  {plural(folder['sessions'], 'session')}{'' if folder['scanned'] else ' so far'}: {sizes}{quota}")
    if folder["free_above"] is not None:
        in_place, limit = format_size(folder["source_size"]), format_size(folder["free_above"])
        say(f"  in the agent's folder: {in_place} of {limit}")
    if freed := folder["freed_sessions"]:
        say(f"  freed: {plural(freed, 'session')} ({format_size(folder['freed_size'])}), in the vault")
    if folder["lag_size"]:
        say(
            f"  not archived yet: {format_size(folder['lag_size'])}, "
            f"for up to {format_duration(folder['lag_seconds'])}"
        )
    elif folder["mode"] != "observe" and folder["scanned"] and not folder["skipped"]:
        say("  archiving is up to date")
    if folder["rewrites"]:
        say(
            f"  {plural(folder['rewrites'], 'whole-file rewrite')}, "
            f"{format_size(folder['rewritten_size'])} written"
        )
    for each in folder["skipped"]:
        say(f"  skipped: {each['reason']}", fg="yellow")
    if unlisted := folder["skipped_count"] - len(folder["skipped"]):
        say(f"  skipped: {unlisted:,} more", fg="yellow")
    for warning in folder["warnings"]:
        say(f"  warning: {warning}", fg="yellow")
    if error := folder["last_error"]:
        say(f"  last error, {local_time(error['time'])}: {error['message']}", fg="red")
    for each in folder["deletions"]:
        say(
            f"  {each['action']}, {local_time(each['time'])}: "
            f"{each['session']} ({format_size(each['size'])}, {each['rule']})"
        )


@click.command()
def reload() -> None:
    """Have the daemon read its configuration again.

    If the file is bad, the daemon keeps the old one and this says why.

    \b
    Example:
      rolloutd reload
    """
    reply = ask(socket_path(), "reload")
    say(f"Reloaded {reply['config'] or 'the defaults'}: {plural(reply['watches'], 'folder')}.")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong.

    \b
    Example:
      rolloutd doctor
    """
    report = examine(chosen_path("config"), socket_path())
    if as_json:
        say_json(report.to_json())
    else:
        say_protection(report.protection)
        for check in report.checks:
            level = styled(f"{check.level:<7}", fg=_COLOURS[check.level])
            emit(f"{level} {styled(short_path(check.subject))}: {styled(check.finding)}")
            if check.remedy:
                say(f"        {check.remedy}")
    if not report.ok:
        click.get_current_context().exit(EXIT_USAGE if report.bad_configuration else EXIT_FAILED)
