"""Checks the configuration, the service, the daemon and each watched folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rolloutd import __version__
from rolloutd.config import load_config
from rolloutd.errors import ConfigError, NoDaemonError, RolloutdError, explain
from rolloutd.operations.folder_checks import check_folder
from rolloutd.planning.checks import ERROR, OK, WARNING, Check
from rolloutd.system.client import ask
from rolloutd.system.service import Role, service_manager
from rolloutd.text import plural, short_path


class DoctorReport(NamedTuple):
    checks: list[Check]
    bad_configuration: bool

    @property
    def ok(self) -> bool:
        return not any(check.level == ERROR for check in self.checks)

    def to_json(self) -> dict[str, object]:
        return {"ok": self.ok, "checks": [check.to_json() for check in self.checks]}


def examine(config_path: Path | None, socket: Path) -> DoctorReport:
    running = [_check_service(), *_check_mount(), *_check_daemon(socket)]
    try:
        config = load_config(config_path)
    except ConfigError as error:
        return DoctorReport([Check(ERROR, "configuration", "cannot be used", str(error)), *running], True)
    state = plural(len(config.watches), "folder") if config.exists else "absent, so the defaults apply"
    loaded = Check(OK, "configuration", f"{short_path(config.path)}: {state}")
    folders = (check for watch in config.watches for check in check_folder(watch))
    return DoctorReport([loaded, *running, *folders], False)


def _check_service() -> Check:
    manager = service_manager()
    if not manager.path.exists():
        return Check(
            WARNING,
            "service",
            "not installed",
            "`rolloutd service install` keeps the logs small from now on.",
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
