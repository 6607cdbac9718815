"""Checks the configuration, the service, the daemon and each watched folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rolloutd import __version__, stores
from rolloutd.config import load_config
from rolloutd.errors import ConfigError, NoDaemonError, RolloutdError, VaultMissingError, explain
from rolloutd.operations.folder_checks import check_folder
from rolloutd.operations.protection import Protection, assess
from rolloutd.planning.checks import ERROR, OK, WARNING, Check
from rolloutd.system.client import ask, status_of
from rolloutd.system.service import Role, service_manager
from rolloutd.text import plural, short_path


class DoctorReport(NamedTuple):
    protection: Protection
    checks: list[Check]
    bad_configuration: bool

    @property
    def ok(self) -> bool:
        return not any(check.level == ERROR for check in self.checks)

    def to_json(self) -> dict[str, object]:
        at_risk = [
            Check(WARNING, each.agent.label, each.finding, each.remedy)
            for each in self.protection.standings
            if each.is_at_risk
        ]
        checks = [check.to_json() for check in (*at_risk, *self.checks)]
        return {"ok": self.ok, **self.protection.to_json(), "checks": checks}


def examine(config_path: Path | None, socket: Path) -> DoctorReport:
    protection = assess(status_of(socket))
    running = [_check_service(), *_check_mount(), *_check_daemon(socket)]
    try:
        config = load_config(config_path)
    except ConfigError as error:
        unusable = Check(ERROR, "configuration", "cannot be used", str(error))
        return DoctorReport(protection, [unusable, *running], True)
    state = plural(len(config.listed), "folder") if config.exists else "absent, so the defaults apply"
    loaded = Check(OK, "configuration", f"{short_path(config.path)}: {state}")
    folders = [check for watch in config.watches for check in check_folder(watch)]
    return DoctorReport(protection, [loaded, *running, *_check_vault(), *folders], False)


def _check_vault() -> Iterator[Check]:
    try:
        stores.require_vault()
    except VaultMissingError as error:
        yield Check(ERROR, "vault", "missing", str(error))


def _check_service() -> Check:
    manager = service_manager()
    if not manager.path.exists():
        return Check(
            WARNING,
            "service",
            "not installed",
            "`rolloutd service install` keeps your sessions from now on.",
        )
    if (state := manager.state()) != "active":
        return Check(
            ERROR,
            "service",
            f"installed, but {state}",
            f"See `{manager.logs}`, then run `rolloutd service install` again.",
        )
    return Check(OK, "service", "installed and active")


def _check_mount() -> Iterator[Check]:
    manager = service_manager(Role.MOUNT)
    if manager.path.exists() and (state := manager.state()) != "active":
        yield Check(ERROR, "mount", f"installed, but {state}", "Run `rolloutd mount DIR` by hand to see why.")
    elif manager.path.exists():
        yield Check(OK, "mount", "installed and active")


def _check_daemon(path: Path) -> Iterator[Check]:
    try:
        status = ask(path, "status")
    except NoDaemonError:
        yield Check(
            WARNING,
            "socket",
            f"no daemon listens on {path}",
            "Run `rolloutd service install` or `rolloutd run`.",
        )
        return
    except (OSError, RolloutdError) as error:
        yield Check(ERROR, "socket", "cannot be used", explain(error))
        return
    yield Check(OK, "socket", f"the daemon answers on {path}")
    if status["version"] != __version__:
        yield Check(
            WARNING,
            "daemon",
            f"it still runs version {status['version']}",
            "Run `rolloutd service install` again.",
        )
    for problem in status["problems"]:
        yield Check(ERROR, "daemon", problem, "`rolloutd status` has the details.")
