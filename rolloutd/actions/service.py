"""Installs and removes the background service, and says what it does and what it leaves."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd import clock, stores
from rolloutd.actions.protection import Protection, assess
from rolloutd.agents import AGENTS
from rolloutd.catalog.catalog import Catalog
from rolloutd.log.reading.log import facts_about
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically
from rolloutd.platform.service import ServiceManager
from rolloutd.platform.sockets import status_of
from rolloutd.stores.methods import terms_for
from rolloutd.watch import Mode, Watch

_STARTS_WITHIN = 5.0  # seconds


class Archived(NamedTuple):
    """How many sessions of one watched folder are archived, and their size in full."""

    folder: Path
    sessions: int
    history_size: int


def service_file(manager: ServiceManager, chosen: Mapping[str, Path | None], *operands: str) -> bytes:
    """Return the content of the systemd unit or launchd agent that runs rolloutd.

    `chosen` has the paths that were given for --config and --socket.
    """
    return manager.render(_program(), _environment(chosen), *operands)


def write_service_file(manager: ServiceManager, content: bytes) -> None:
    manager.path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(manager.path, [content])


def remove_service(manager: ServiceManager) -> bool:
    """Stop the service and delete its file. Return whether it is known to have stopped."""
    stopped = manager.stop()
    disk.unlink(manager.path)
    manager.removed()
    return stopped


def still_archived(watches: Sequence[Watch]) -> list[Archived]:
    """Return a summary for each watch that has archived sessions, which uninstalling leaves in place."""
    found = []
    for watch in watches:
        sessions = facts_about(
            each.log for each in Catalog(watches).sessions_in([watch]) if each.is_conversation
        )
        if archived := [each for each in sessions if each.is_stored]:
            found.append(Archived(watch.path, len(archived), sum(each.history_size for each in archived)))
    return found


def _program() -> list[str]:
    script = Path(sys.executable).with_name("rolloutd")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "rolloutd"]


def _environment(chosen: Mapping[str, Path | None]) -> dict[str, str]:
    """Return the environment variables to write into the service's file.

    The service inherits no shell's variables, but must see the same folders as this command.
    """
    names = [
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "XDG_CACHE_HOME",
        *(["PATH"] if shutil.which("codex") else []),  # to check its version
        *(name for each in AGENTS.values() for name in each.variables()),
    ]
    variables = {name: os.environ[name] for name in names if os.environ.get(name)}
    return variables | {f"ROLLOUTD_{name.upper()}": str(path) for name, path in chosen.items() if path}


def may_confuse_readers(watches: Sequence[Watch]) -> bool:
    """Return whether any existing folder has its logs shrunk while in use, which can confuse other tools."""
    rotated = (each for each in watches if each.mode == Mode.MANAGE and terms_for(each).rotates_live)
    return any(each.path.is_dir() for each in rotated)


def protection_once_started(socket: Callable[[], Path]) -> Protection:
    """Wait a little for the daemon's first scan of its folders, and return what it then protects."""
    stores.remember_vault()
    deadline = clock.monotonic() + _STARTS_WITHIN
    while True:
        status = status_of(socket())
        has_looked = status and all(each["scanned"] or each["failing"] for each in status["folders"])
        if has_looked or clock.monotonic() > deadline:
            return assess(status)
        clock.sleep(0.1)
