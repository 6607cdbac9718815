import os
import sys
from pathlib import Path

import click

from rolloutd.cli.options import chosen_path, config, dry_run_option, locations
from rolloutd.cli.output import complain, say, short_path, write_bytes
from rolloutd.config import ARCHIVE, OBSERVE, Watch
from rolloutd.errors import ConfigError
from rolloutd.fs import disk
from rolloutd.planning.inventory import members, take_inventory
from rolloutd.profiles import PROFILES
from rolloutd.system.service import service_manager
from rolloutd.text import plural
from rolloutd.units import format_duration, format_size


@click.group()
@locations
def service() -> None:
    """Install or remove the background service.

    \b
    Examples:
      rolloutd service install --dry-run
      rolloutd service uninstall
    """


@service.command()
@dry_run_option
@locations
def install(dry_run: bool) -> None:
    """Install the systemd user unit or launchd agent, and start it."""
    manager, watches = service_manager(), config().watches
    content = manager.render(_program(), _environment())
    if dry_run:
        complain(f"This would be written to {manager.path}. The service would:", *map(_describe, watches))
        write_bytes([content])
        return
    say("The service will:")
    for watch in watches:
        say(f"  {_describe(watch)}")
    manager.path.parent.mkdir(parents=True, exist_ok=True)
    disk.write_atomically(manager.path, [content])
    say(f"Wrote {short_path(manager.path)}.")
    manager.start()
    say(f"Started. `rolloutd status` shows how it is doing, and `{manager.logs}` its log.", bold=True)


@service.command()
@dry_run_option
@locations
def uninstall(dry_run: bool) -> None:
    """Stop and remove the service. Archives stay."""
    manager = service_manager()
    if not manager.path.exists():
        say(f"The service is not installed ({short_path(manager.path)} does not exist).")
    elif dry_run:
        say(f"Would stop the service and remove {short_path(manager.path)}.")
    else:
        manager.stop()
        disk.unlink(manager.path)
        manager.removed()
        say(f"Stopped the service and removed {short_path(manager.path)}.")
    try:
        watches = config().watches
    except ConfigError as error:
        complain(error)
        watches = ()
    for watch in watches:
        sessions = take_inventory(members(watch)) if not watch.profile.observe_only else []
        if archived := [each for each in sessions if each.archive_bytes]:
            size = format_size(sum(each.history_size for each in archived))
            say(
                f"Still archived in {short_path(watch.path)}: {plural(len(archived), 'session')}, "
                f"{size} in full."
            )
    say(
        "Keep the .delta.zst files: they hold the full histories. `rolloutd restore SESSION` brings one back."
    )


def _program() -> list[str]:
    script = Path(sys.executable).with_name("rolloutd")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "rolloutd"]


def _environment() -> dict[str, str]:
    """The service gets no shell's variables, but must see the same folders as this command."""
    names = ["XDG_CONFIG_HOME", *(profile.home_variable for profile in PROFILES.values())]
    variables = {name: os.environ[name] for name in names if os.environ.get(name)}
    chosen = {f"ROLLOUTD_{name.upper()}": chosen_path(name) for name in ("config", "socket")}
    return variables | {name: str(path) for name, path in chosen.items() if path}


def _describe(watch: Watch) -> str:
    limits, where = watch.limits, short_path(watch.path)
    if watch.mode == OBSERVE:
        return f"{where}: only observe"
    if watch.mode == ARCHIVE:
        return f"{where}: archive, and never alter the logs"
    when = [f"over {format_size(limits.max_file_size)}"] if limits.max_file_size is not None else []
    when += [f"idle for {format_duration(limits.idle_after)}"] if limits.idle_after is not None else []
    past = [f"{format_size(limits.max_dir_size)} compacted"] if limits.max_dir_size is not None else []
    past += [f"{format_duration(limits.max_age)} of age"] if limits.max_age is not None else []
    shrink = f"shrink files {' or '.join(when)}" if when else "archive"
    return f"{where}: {shrink}; " + (
        f"delete the oldest sessions beyond {' or '.join(past)}" if past else "delete nothing"
    )
