from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from rolloutd.cli.options import config, json_option, locations, paths_argument, socket_path
from rolloutd.cli.output import bar, quoted, say, say_json, say_table, short_path
from rolloutd.config import MANAGE, Watch, known_watches
from rolloutd.errors import RolloutdError
from rolloutd.operations.targets import Target, session_id, targets_to_read
from rolloutd.planning.estimate import IMAGES
from rolloutd.planning.inventory import take_inventory
from rolloutd.planning.survey import Finding, survey
from rolloutd.profiles import GENERIC, generic
from rolloutd.system.client import ask
from rolloutd.text import plural
from rolloutd.units import MiB, format_size

Report = dict[str, Any]
_LARGEST_SHOWN = 8
_WORTH_MENTIONING = MiB


@click.command()
@paths_argument
@json_option
@locations
def scan(paths: tuple[Path, ...], as_json: bool) -> None:
    """See what takes the space, and what compacting would free.

    It reads samples and changes nothing. Without PATH it looks in every known agent's folder.

    \b
    Examples:
      rolloutd scan
      rolloutd scan ~/traces --json
    """
    watches = config().watches
    targets = targets_to_read(paths, watches) + ([] if paths else _unwatched(watches))
    rewrites = _rewrites()
    folders = [_report(target, watches, rewrites) for target in targets]
    found = [each for each in folders if each["sessions"]]
    if as_json:
        totals = {
            key: sum(each[key] for each in found) for key in ("sessions", "disk_size", "estimated_savings")
        }
        say_json({"folders": found, "totals": totals, "looked_in": [each["path"] for each in folders]})
    elif found:
        _say_folders(found)
        _say_largest(found)
        _say_next_steps(found)
    else:
        say("No agent logs found. Looked in:")
        say_table(("AGENT", "FOLDER"), [(each["agent"], short_path(each["path"])) for each in folders])
        say("Name another place with `rolloutd scan PATH`, or see what rolloutd does with `rolloutd demo`.")


def _unwatched(watches: tuple[Watch, ...]) -> list[Target]:
    openclaw = Watch.with_defaults(generic.OPENCLAW.default_folder() or Path(), generic.OPENCLAW)
    others = [
        each
        for each in (*known_watches(), openclaw)
        if not any(watch.reaches(each.path) for watch in watches)
    ]
    return [Target(each, known=each is not openclaw) for each in others]


def _rewrites() -> dict[str, Report]:
    """Only a running daemon can have counted them."""
    with suppress(OSError, RolloutdError):
        return {each["path"]: each for each in ask(socket_path(), "status")["folders"]}
    return {}


def _report(target: Target, watches: tuple[Watch, ...], rewrites: dict[str, Report]) -> Report:
    watch = target.watch
    sessions = take_inventory(target.members())
    if target.only and not watch.profile.idle_only:
        watch = replace(watch, limits=replace(watch.limits, idle_after=0))  # as `compact` treats a named file
    findings = survey(sessions, watch)
    now, later = (sum(each.frees for each in findings if each.due == due) for due in (True, False))
    counted = rewrites.get(str(watch.path), {})
    return {
        "agent": watch.profile.label,
        "profile": watch.profile.name,
        "path": watch.path,
        "mode": watch.mode,
        "sessions": len(sessions),
        "disk_size": sum(each.disk_bytes for each in sessions),
        "history_size": sum(each.history_size for each in sessions),
        "estimated_savings": now,
        "estimated_savings_when_idle": later,
        "rewrites": counted.get("rewrites"),
        "rewritten_size": counted.get("rewritten_size"),
        "largest": [
            {
                "path": each.session.path,
                "id": session_id(each.session.path),
                "disk_size": each.session.disk_bytes,
                "state": each.session.state,
                "cause": each.cause or None,
                "estimated_savings": each.frees,
            }
            for each in findings[:_LARGEST_SHOWN]
        ],
        "warnings": [
            f"{each.path.name} is {format_size(each.size)}. {watch.profile.remedy}".strip()
            for each in sessions
            if watch.warn_at and each.size >= watch.warn_at[0]
        ],
        "next": _commands(target, watches, findings, now, later),
    }


def _commands(
    target: Target, watches: tuple[Watch, ...], findings: list[Finding], now: int, later: int
) -> list[str]:
    watch = target.watch
    if watch.profile.name == "pi-desktop":
        heavy = [
            each.session
            for each in findings
            if each.cause == IMAGES and each.session.size > _WORTH_MENTIONING
        ]
        return [f"rolloutd offload {quoted(each.path)}" for each in heavy[:3]]
    if watch.mode != MANAGE or max(now, later) < _WORTH_MENTIONING:
        return []
    words = ["rolloutd compact"]
    if target.only or watch not in watches:
        words += map(quoted, sorted(target.only or [watch.path]))
    words += [] if target.known else [f"--profile {GENERIC.name}"]
    words += ["--idle-after 0s"] if now < _WORTH_MENTIONING else []
    return [" ".join(words)]


def _savings(folder: Report) -> str:
    now, later = folder["estimated_savings"], folder["estimated_savings_when_idle"]
    return f"~{format_size(now + later)}{' once idle' if later > now else ''}"


def _why(session: Report) -> str:
    return "restored" if session["state"] == "restored" else session["cause"] or "already compacted"


def _say_folders(folders: list[Report]) -> None:
    most = max(each["disk_size"] for each in folders) or 1
    rows = [
        (
            each["agent"],
            f"{each['sessions']:,}",
            format_size(each["disk_size"]),
            bar(each["disk_size"] / most),
            _savings(each) if each["mode"] == MANAGE else f"({each['mode']} only)",
            short_path(each["path"]),
        )
        for each in sorted(folders, key=lambda each: -each["disk_size"])
    ]
    say_table(("AGENT", "SESSIONS", "ON DISK", "", "CAN FREE", "FOLDER"), rows, right=(1, 2, 4))


def _say_largest(folders: list[Report]) -> None:
    largest = sorted(
        (each for folder in folders for each in folder["largest"]), key=lambda each: -each["disk_size"]
    )
    most = largest[0]["disk_size"] or 1
    rows = [
        (
            format_size(each["disk_size"]),
            bar(each["disk_size"] / most),
            _why(each),
            each["id"],
        )
        for each in largest[:_LARGEST_SHOWN]
    ]
    say()
    say_table(("LARGEST", "", "WHY", "SESSION"), rows, right=[0])


def _say_next_steps(folders: list[Report]) -> None:
    say()
    now, later = (
        sum(each[key] for each in folders) for key in ("estimated_savings", "estimated_savings_when_idle")
    )
    more = (
        f", and {format_size(later)} more once recent sessions are idle" if later >= _WORTH_MENTIONING else ""
    )
    say(
        f"Estimated from samples: compacting would free about {format_size(now)}{more}. It loses nothing.",
        bold=True,
    )
    for folder in folders:
        if folder["rewrites"]:
            cost = format_size(folder["rewritten_size"])
            say(
                f"{folder['agent']}: {plural(folder['rewrites'], 'whole-file rewrite')} have cost {cost}.",
                fg="yellow",
            )
        for warning in folder["warnings"]:
            say(warning, fg="yellow")
    commands = dict.fromkeys(command for folder in folders for command in folder["next"])
    for command in commands:
        if f"{command} --idle-after 0s" not in commands:
            say(f"Next: {command}", fg="green")
    if any(f"--profile {GENERIC.name}" in command for command in commands):
        say("A generic log keeps only its last line in place. `rolloutd cat` and `restore` give them all.")
