from typing import Any

import click

from rolloutd import clock
from rolloutd.agents import AGENTS
from rolloutd.cli.options import json_option, socket_path
from rolloutd.cli.output import say, say_json
from rolloutd.cli.protection import say_protection
from rolloutd.errors import NoDaemonError
from rolloutd.operations.protection import assess
from rolloutd.system.client import ask
from rolloutd.text import local_time, plural, short_path
from rolloutd.units import format_duration, format_size


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether your sessions are protected, and how the service is doing.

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
    if check := reply.get("check"):  # a daemon of an earlier release makes none
        say(_last_check(check))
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
    if folder.get("free_above") is not None:  # a daemon of an earlier release has no such fields
        in_place, limit = format_size(folder["source_size"]), format_size(folder["free_above"])
        say(f"  in the agent's folder: {in_place} of {limit}")
    if freed := folder.get("freed_sessions"):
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
