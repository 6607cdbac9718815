import compileall
import gc
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import rolloutd
from rolloutd.agents import AGENTS
from rolloutd.agents.others import OTHERS
from rolloutd.platform import disk, writers
from rolloutd.search.detector import Detector
from tests.support.clock import skip_waits

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(100_000)  # as the command does


def pytest_sessionstart(session):
    """The detector's rules take seconds to compile, so every test's home shares them."""
    os.environ["KF_RULE_CACHE_DIR"] = str(session.config.cache.mkdir("rules"))
    if not hasattr(session.config, "workerinput"):
        Detector()
        # With PYTHONDONTWRITEBYTECODE, every subprocess would compile the package: twice the suite's time.
        compileall.compile_dir(Path(rolloutd.__file__).parent, quiet=1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in (each for each in items if each.get_closest_marker("sweep")):
        if item.function in seen:
            item.add_marker(pytest.mark.long)
        seen.add(item.function)


def pytest_terminal_summary(terminalreporter):
    """One line says why tests were skipped."""
    skipped = terminalreporter.stats.get("skipped", ())
    if reasons := Counter(each.longrepr[2].removeprefix("Skipped: ") for each in skipped):
        terminalreporter.write_line(f"Skipped: {'; '.join(f'{why} ({n})' for why, n in reasons.items())}.")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a HOME and a socket of its own."""
    for name in list(os.environ):
        if name.startswith(
            ("XDG_", "ROLLOUTD_", "NOTIFY_", "WATCHDOG_", "JOURNAL_", "DBUS_", "ZCODE_", "NO_COLOR")
        ):
            monkeypatch.delenv(name)
    for agent in (*AGENTS.values(), *OTHERS):
        for name in agent.variables():
            monkeypatch.delenv(name, raising=False)
    folders = os.environ["PATH"].split(os.pathsep)
    monkeypatch.setenv(
        "PATH", os.pathsep.join(each for each in folders if not os.path.exists(f"{each}/codex"))
    )
    home = tmp_path / "home"
    home.mkdir()
    short = tempfile.mkdtemp(prefix="rd", dir="/tmp")  # a socket's path must be short
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path(short, "cache")))  # so that a look changes nothing in HOME
    monkeypatch.setenv("TMPDIR", short)
    monkeypatch.setenv("ROLLOUTD_SOCKET", str(Path(short, "run", "s")))
    yield home
    shutil.rmtree(short)


@pytest.fixture(autouse=True)
def fast_clock(monkeypatch):
    """Grace periods pass at once in this process. Subprocesses keep real time."""
    return skip_waits(monkeypatch)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Power cuts are played out from the calls to `sync`, so only subprocesses need make the real one."""
    monkeypatch.setattr(disk, "_flush", lambda fd: None)
    monkeypatch.setattr(disk.File, "forget", lambda file: None)


@pytest.fixture
def folder(home):
    path = home / ".zcode/cli/rollout"
    path.mkdir(parents=True)
    return path


@pytest.fixture
def no_leases(monkeypatch):
    """The path that macOS takes."""
    monkeypatch.setattr(writers, "lease_probe", lambda file, readers_too=False: None)


@pytest.fixture
def manager_calls(tmp_path, monkeypatch):
    """Stand-ins for the service managers, which must not be touched on the machine that runs the tests."""
    for name in ("systemctl", "launchctl"):
        (tmp_path / name).write_text(
            f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\necho active\n'
            '[ "$1" != print ] || [ "$2" = "$DOMAIN" ]\n'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "calls"
