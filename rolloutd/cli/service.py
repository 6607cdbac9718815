import click

from rolloutd.cli.options import chosen_path, config, dry_run_option, locations
from rolloutd.cli.output import complain, say, write_bytes
from rolloutd.errors import ConfigError
from rolloutd.operations import service as operation
from rolloutd.system.service import service_manager
from rolloutd.text import plural, short_path
from rolloutd.units import format_size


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
    content = operation.service_file(manager, {name: chosen_path(name) for name in ("config", "socket")})
    if dry_run:
        complain(
            f"This would be written to {manager.path}. The service would:", *map(operation.describe, watches)
        )
        write_bytes([content])
        return
    say("The service will:")
    for watch in watches:
        say(f"  {operation.describe(watch)}")
    operation.write_service_file(manager, content)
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
        operation.remove_service(manager)
        say(f"Stopped the service and removed {short_path(manager.path)}.")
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
    say(
        "Keep the .delta.zst files: they hold the full histories. `rolloutd restore SESSION` brings one back."
    )
