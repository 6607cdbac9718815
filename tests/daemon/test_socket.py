import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolloutd.daemon.server import answer
from tests.support import acts
from tests.support.acts import cli
from tests.support.daemon import daemon
from tests.support.waiting import eventually


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(str(path))
    return connection


def test_it_is_private_single_and_speaks_json_lines(folder):
    with daemon() as running:
        assert (
            running.socket.stat().st_mode & 0o777 == 0o600
            and running.socket.parent.stat().st_mode & 0o777 == 0o700
        )
        second = acts.process("run")
        assert second.returncode == 1 and b"already running" in second.stderr
        with connect(running.socket) as connection:
            connection.sendall(b'{"command":"ping"}\r\nstatus\n{"command":"explode"}\n{"command":"status"}')
            connection.shutdown(socket.SHUT_WR)
            replies = [json.loads(line) for line in connection.makefile("rb")]
    assert [each.get("code") for each in replies] == [None, "bad_request", "unknown_command", None]
    assert not running.socket.exists()
    manual = (Path(__file__).parents[2] / "docs/json.md").read_text()
    assert {key for key in re.findall(r'"(\w+)": ', json.dumps(replies)) if f"`{key}`" not in manual} == set()


def test_slow_silent_and_oversized_clients_block_nobody():
    with daemon() as running, ExitStack() as stack:
        silent = [stack.enter_context(connect(running.socket)) for _ in range(100)]
        silent[-1].sendall(b'{"comm')
        deaf, greedy = (stack.enter_context(connect(running.socket)) for _ in range(2))
        deaf.sendall(b'{"command":"status"}\n' * 300)
        with suppress(OSError):
            greedy.sendall(b"x" * 30_000)
        assert json.loads(greedy.makefile("rb").readline())["code"] == "too_long"
        assert running.status()["ok"]


def test_without_a_daemon_status_says_how_to_start_one():
    assert "rolloutd service install" in cli("status", expect=4).stderr
    assert acts.cli_json("status", expect=4)["code"] == "not_running"
    cli("reload", expect=4)


def test_a_bad_socket_path_gets_a_clear_error(tmp_path):
    result = acts.process("run", "--socket", tmp_path / ("x" * 120))
    assert result.returncode == 2 and b"shorter" in result.stderr
    mine = Path(os.environ["ROLLOUTD_SOCKET"]).parents[1] / "notes"
    mine.write_text("mine")
    assert b"not a socket" in acts.process("--socket", mine, "run").stderr and mine.read_text() == "mine"


@given(
    st.binary() | st.sampled_from([b"[" * 16_000, b'{"command":[]}', b'{"command":"\\ud800"}', b"1" * 16_000])
)
def test_any_request_gets_one_json_line(line):
    reply = answer(line, {"ping": dict})
    assert reply.count(b"\n") == 1 and json.loads(reply)["ok"] is False


@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_deleted_socket_is_made_again_and_still_keeps_a_second_daemon_out(whole_folder):
    with daemon() as running:
        shutil.rmtree(running.socket.parent) if whole_folder else running.socket.unlink()
        eventually(running.status)
        assert b"already running" in acts.process("run").stderr


def test_a_shell_finds_a_service_that_has_other_variables(monkeypatch):
    places = Path(os.environ["ROLLOUTD_SOCKET"]).parents[1]
    monkeypatch.delenv("ROLLOUTD_SOCKET")
    for name in ("service", "shell"):
        (places / name).mkdir(0o700)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(places / "service"))
    with subprocess.Popen([*acts.COMMAND, "run"], stderr=subprocess.DEVNULL) as service:
        try:
            monkeypatch.setenv("XDG_RUNTIME_DIR", str(places / "shell"))
            eventually(lambda: cli("status", expect=None).exit_code == 0)
            assert b"already running" in acts.process("run").stderr
        finally:
            service.terminate()


def test_without_a_login_session_the_socket_has_a_folder_that_can_be_made():
    code = (
        "import os; os.getuid = os.geteuid = lambda: 3_999_999\n"
        "from rolloutd.platform.sockets import default_socket; print(default_socket())"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).startswith(b"/run/user")
