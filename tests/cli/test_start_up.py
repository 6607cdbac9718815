"""What a command imports, which is most of the time that a short one takes."""

import subprocess
import sys

import pytest

from tests.support.acts import cli
from tests.support.logs import workload, write_log

_LIST_MODULES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from rolloutd.__main__ import main
main()
"""
SLOW_TO_IMPORT = {"ctypes", "hashlib", "statistics", "subprocess"}


@pytest.fixture
def source(folder):
    path = folder / "model-io-a.jsonl"
    write_log(path, workload("zcode", 5))
    cli("compact", path)
    return path


def modules_loaded_by(*arguments):
    command = [sys.executable, "-c", _LIST_MODULES_AT_EXIT, *map(str, arguments)]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stderr.split())


@pytest.mark.parametrize("command", ["cat", "tail"])
def test_printing_a_log_loads_no_agent(source, command):
    loaded = modules_loaded_by(command, source)
    assert "rolloutd.archive.reader" in loaded
    assert not loaded & {"rolloutd.agents", "rolloutd.log.writing", *SLOW_TO_IMPORT}


@pytest.mark.parametrize("command", [["ls"], ["grep", "role"], ["usage"], ["verify"]], ids=" ".join)
def test_reading_sessions_loads_nothing_that_writes(source, command):
    loaded = modules_loaded_by(*command, source)
    assert "rolloutd.agents" in loaded
    assert not loaded & {"rolloutd.log.writing", *SLOW_TO_IMPORT}


def test_checking_a_configured_method_loads_no_slow_library(source, home):
    cli("enable", "claude-code", "--yes")
    loaded = modules_loaded_by("ls")
    assert "rolloutd.stores.methods" in loaded
    assert not loaded & SLOW_TO_IMPORT
