"""Controls rolloutd's services through the user's service manager: systemd on Linux, launchd on macOS."""

import os
import plistlib
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cached_property
from pathlib import Path

from rolloutd import clock
from rolloutd.errors import RolloutdError


class Role(Enum):
    """A service that rolloutd can run as. Each has its own unit, so that neither can take the other down."""

    DAEMON = ("rolloutd", "run")
    MOUNT = ("rolloutd-mount", "mount")

    def __init__(self, unit: str, command: str) -> None:
        self.unit, self.command = unit, command


def _template(name: str) -> bytes:
    package = Path(__file__).parents[1]
    shipped = package / "share" / name
    return (shipped if shipped.exists() else package.parent / name).read_bytes()


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def _require(*command: str) -> None:
    result = _call(*command)
    if result.returncode:
        raise RolloutdError(
            f"`{' '.join(command)}` failed: {' '.join(result.stderr.split()).rstrip('.')}. "
            "Run `rolloutd doctor`; "
            "where there is no service manager, start `rolloutd run` from your login scripts."
        )


def _quote(word: str) -> str:
    """Quote a string as one word of a systemd unit file, whatever bytes it holds."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\x%02x" % match[0][0], os.fsencode(word))
    return '"' + escaped.decode().replace("%", "%%") + '"'


def _command_line(words: Sequence[str]) -> str:
    if re.search(r"""[\x00-\x1f\x7f"'\\$]""", words[0]):  # systemd refuses these in an executable's path
        words = ["/bin/sh", "-c", 'exec "$0" "$@"', *words]
    return " ".join(_quote(word).replace("$", "$$") for word in words)


class Systemd:
    def __init__(self, role: Role = Role.DAEMON) -> None:
        self._unit, self.logs = f"{role.unit}.service", f"journalctl --user -u {role.unit}"

    @property
    def path(self) -> Path:
        return (
            Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / self._unit
        )

    def render(self, program: Sequence[str], environment: Mapping[str, str], *operands: str) -> bytes:
        """Return the unit file that runs `program` with this environment and these operands."""
        lines = []
        for line in _template(f"systemd/{self._unit}").decode().splitlines():
            key = line.partition("=")[0]
            if key in ("ExecStart", "ExecReload"):
                line = f"{key}={_command_line([*program, line.split()[-1], *operands])}"
            lines.append(line)
            if key == "ExecStart":
                lines += [f"Environment={_quote(f'{name}={value}')}" for name, value in environment.items()]
        return "\n".join([*lines, ""]).encode()

    def start(self) -> None:
        for words in (["daemon-reload"], ["enable", self._unit], ["restart", self._unit]):
            _require("systemctl", "--user", *words)

    def stop(self) -> bool:
        """Stop and disable the service. Return whether it is known to have stopped."""
        if self.state() == "unknown":
            (self.path.parent / "default.target.wants" / self._unit).unlink(missing_ok=True)
            return False
        _require("systemctl", "--user", "disable", "--now", self._unit)
        return True

    def removed(self) -> None:
        """Tell systemd that the unit file has been deleted."""
        _call("systemctl", "--user", "daemon-reload")

    def state(self) -> str:
        return _call("systemctl", "--user", "is-active", self._unit).stdout.strip() or "unknown"


class Launchd:
    logs = "tail ~/Library/Logs/rolloutd/rolloutd.log"

    def __init__(self, role: Role = Role.DAEMON) -> None:
        self._label, self._command = f"local.{role.unit}", role.command

    @property
    def path(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self._label}.plist"

    @property
    def _domains(self) -> tuple[str, str]:
        return f"gui/{os.getuid()}", f"user/{os.getuid()}"

    @cached_property
    def _domain(self) -> str:
        """Return the launchd domain to use: the user's GUI domain if it exists, or else the background one.

        The GUI domain exists only while the user is logged in at the screen, so not over SSH alone.
        """
        gui, background = self._domains
        return background if _call("launchctl", "print", gui).returncode else gui

    def render(self, program: Sequence[str], environment: Mapping[str, str], *operands: str) -> bytes:
        """Return the plist that runs `program` with this environment and these operands."""
        agent = plistlib.loads(_template(f"launchd/{self._label}.plist"))
        arguments = agent["ProgramArguments"]
        agent["ProgramArguments"] = [
            *program,
            *map(os.path.expanduser, arguments[arguments.index(self._command) :]),
            *operands,
        ]
        agent["EnvironmentVariables"] |= environment
        if "StandardErrorPath" in agent:
            agent["StandardErrorPath"] = os.path.expanduser(agent["StandardErrorPath"])
        if self._domain == self._domains[1]:
            agent["LimitLoadToSessionType"] = "Background"
        try:
            return plistlib.dumps(agent)
        except ValueError:
            raise RolloutdError(
                f"{program[0]}: a plist cannot hold a control character of this path or of a "
                "setting. Rename it."
            ) from None

    def start(self) -> None:
        self.stop()
        # launchd does not create the folder for the service's log.
        (Path.home() / "Library/Logs/rolloutd").mkdir(0o700, parents=True, exist_ok=True)
        _require("launchctl", "bootstrap", self._domain, str(self.path))

    def stop(self) -> bool:
        """Unload the service. Return whether it is known to have stopped."""
        for service in (f"{domain}/{self._label}" for domain in self._domains):
            _call("launchctl", "bootout", service)
            for _ in range(100):  # it returns before the job has gone, and a new one is refused until then
                if _call("launchctl", "print", service).returncode:
                    break
                clock.sleep(0.1)
        return not _call("launchctl", "print", self._domain).returncode and self.state() != "active"

    def removed(self) -> None:
        """Do nothing after the plist has been deleted, since launchd keeps no copy of it."""

    def state(self) -> str:
        reports = (_call("launchctl", "print", f"{domain}/{self._label}").stdout for domain in self._domains)
        return "active" if any("state = running" in each for each in reports) else "inactive"


ServiceManager = Systemd | Launchd


def service_manager(role: Role = Role.DAEMON) -> ServiceManager:
    return Launchd(role) if sys.platform == "darwin" else Systemd(role)
