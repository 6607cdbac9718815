import os
from pathlib import Path

import click

from rolloutd.cli.options import chosen_path, config, dry_run_option, locations, socket_path
from rolloutd.cli.output import complain, say, write_bytes
from rolloutd.cli.protection import say_protection
from rolloutd.config import parse_config
from rolloutd.errors import ConfigError
from rolloutd.operations import enable
from rolloutd.operations import service as operation
from rolloutd.system.service import Role, ServiceManager, service_manager
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


@click.group()
@locations
def service() -> None:
    """Install or remove the background service.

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
    files = {daemon: operation.service_file(daemon, chosen)}
    plans = operation.describe_all(watches)
    if mount is not None:
        from rolloutd.mount.serve import check_for_service

        manager, point = service_manager(Role.MOUNT), Path(os.path.abspath(mount))
        check_for_service(point, watches)
        files[manager] = operation.service_file(manager, chosen, str(point))
        plans.append(f"{mount}: show the full files there")
    if dry_run:
        where = " and ".join(str(manager.path) for manager in files)
        complain(f"This would be written to {where}. The service would:", *plans)
        write_bytes(files.values())
        return
    say("The service will:")
    for plan in plans:
        say(f"  {plan}")
    if operation.may_confuse_readers(watches):
        say(
            "After a rotation, tools that keep byte offsets count lines twice or stall, and ZCode's exporter "
            "splits conversations. Point them at the mount (--mount DIR), "
            'or set method = "empty".'
        )
    if keeping.text:
        enable.apply(keeping, socket_path())
        say(f"Turned the vault on in {short_path(keeping.path)}. `rolloutd disable AGENT` leaves one out.")
    for manager, content in files.items():
        operation.write_service_file(manager, content)
        say(f"Wrote {short_path(manager.path)}.")
        manager.start()
    say(f"Started. `rolloutd status` shows how it is doing, and `{daemon.logs}` its log.")
    say()
    if (protection := operation.protection_once_started(socket_path)).is_running:
        say_protection(protection)
    else:
        say("Not protected yet: the service has not answered. `rolloutd doctor` says why.", fg="yellow")


def _remove(manager: ServiceManager, dry_run: bool) -> None:
    if dry_run:
        say(f"Would stop the service and remove {short_path(manager.path)}.")
    elif operation.remove_service(manager):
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
    for folder, sessions, size in operation.still_archived(watches):
        say(
            f"Still archived in {short_path(folder)}: {plural(sessions, 'session')}, "
            f"{format_size(size)} in full."
        )
    say("Keep the .delta.zst files: they hold the full histories. `rolloutd restore --all` brings them back.")
