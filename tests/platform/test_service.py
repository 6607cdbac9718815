import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rolloutd.platform.service import Launchd, Role, Systemd, service_manager
from tests.support.acts import cli
from tests.support.logs import conversation, write_log
from tests.support.mounting import needs_fuse

ROOT = Path(__file__).parents[2]
ODD_FOLDERS = ["plain", "my tools 100%", "a$b 'c' \"d\" \\e", "汉字 <&>"]


def program_in(folder):
    folder.mkdir()
    (folder / "rolloutd").write_text("#!/bin/sh\n")
    (folder / "rolloutd").chmod(0o755)
    return [str(folder / "rolloutd")]


@pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("systemd-analyze") or os.environ.get("CI")),
    reason="needs systemd",
)
@pytest.mark.parametrize("name", [None, *ODD_FOLDERS, "new\nline"])
def test_systemd_accepts_the_unit(tmp_path, name):
    unit = tmp_path / "rolloutd.service"
    if name:
        unit.write_bytes(
            Systemd().render(program_in(tmp_path / name), {"ROLLOUTD_CONFIG": f"/{name}/c.toml"})
        )
    else:
        shutil.copy(ROOT / "systemd/rolloutd.service", unit)
    mount = tmp_path / "rolloutd-mount.service"
    mount.write_bytes(Systemd(Role.MOUNT).render(["/usr/bin/env"], {}, f"/{name}"))
    command = ["systemd-analyze", "--user", "--recursive-errors=no", "verify", unit, mount]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name", ODD_FOLDERS)
def test_plistlib_reads_the_agent(home, name, manager_calls):
    agent = plistlib.loads(Launchd().render([f"/{name}/rolloutd"], {"ROLLOUTD_CONFIG": name}))
    log = str(home / "Library/Logs/rolloutd/rolloutd.log")
    assert agent["ProgramArguments"] == [f"/{name}/rolloutd", "run", "--log-file", log]
    assert agent["EnvironmentVariables"] == {"ROLLOUTD_CONFIG": name, "ROLLOUTD_LAUNCHD": "1"}
    assert agent["RunAtLoad"] and agent["KeepAlive"] and agent["ProcessType"] == "Background"


def test_install_says_what_it_will_do_and_uninstall_what_is_left(folder, manager_calls):
    path, dry = service_manager().path, cli("service", "install", "--dry-run")
    assert not path.exists() and not (manager_calls.exists() and "bootstrap" in manager_calls.read_text())
    assert sys.platform == "darwin" or not manager_calls.exists()
    said = cli("service", "install").stdout
    assert path.read_bytes() == dry.stdout_bytes and os.environ["ROLLOUTD_SOCKET"] in dry.stdout
    assert "delete the oldest sessions beyond 2.0 GiB" in said and "Copilot CLI too, once installed" in said
    assert "restart" in manager_calls.read_text() or "bootstrap" in manager_calls.read_text()
    write_log(folder / "model-io-a.jsonl", conversation(20))
    cli("compact")
    said = cli("service", "uninstall").stdout
    assert not path.exists() and "1 session" in said and "rolloutd restore" in said


@pytest.mark.parametrize("domain", ["gui", "user"])
def test_launchd_gets_the_domain_that_exists(manager_calls, monkeypatch, domain):
    monkeypatch.setenv("DOMAIN", f"{domain}/{os.getuid()}")
    manager = Launchd()
    agent = plistlib.loads(manager.render(["/rolloutd"], {}))
    manager.start()
    assert f"bootstrap {domain}/{os.getuid()} " in manager_calls.read_text()
    assert agent.get("LimitLoadToSessionType") == {"gui": None, "user": "Background"}[domain]


@needs_fuse
def test_the_mount_gets_a_unit_of_its_own(home, folder, manager_calls):
    said = cli("service", "install", "--mount", home / "full logs").stdout
    unit = service_manager(Role.MOUNT).path
    assert str(home / "full logs") in unit.read_text() and "rolloutd-mount" in manager_calls.read_text()
    assert "would misread a shrunk log" in said and "mount" not in service_manager().path.read_text().replace(
        str(home), ""
    )
    assert plistlib.loads(Launchd(Role.MOUNT).render(["/r"], {}, "/<&>"))["ProgramArguments"] == [
        "/r",
        "mount",
        "/<&>",
    ]
    assert "not empty" in cli("service", "install", "--mount", unit.parent, expect=1).stderr
    cli("service", "uninstall")
    assert not unit.exists() and not service_manager().path.exists()
