"""The real daemon, as a process."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from rolloutd.config import default_config_path
from rolloutd.errors import RolloutdError
from rolloutd.platform.sockets import ask
from rolloutd.text import to_json
from tests.support.acts import COMMAND, history, state_of
from tests.support.waiting import eventually


def configure(*watches):
    path = default_config_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    tables = ("[[watch]]\n" + "".join(f"{k} = {to_json(v)}\n" for k, v in watch.items()) for watch in watches)
    path.write_text("\n".join(tables))
    return path


def patched(code):
    """The command, with something about the machine changed first."""
    return [sys.executable, "-c", f"{code}\nfrom rolloutd.__main__ import main\nmain()"]


def is_archived(source, data):
    return state_of(source).end.size == len(data) and history(source) == data


def is_rotated(source):
    return (state := state_of(source)).source.lean_size and not state.swap


class Running:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        self.socket = Path(os.environ["ROLLOUTD_SOCKET"])

    @property
    def log(self):
        return self._log_path.read_text()

    def status(self):
        assert self.process.poll() is None, self.log
        try:
            return ask(self.socket, "status")
        except RolloutdError:
            return None

    def folder(self, index=0):
        return self.status()["folders"][index]


@contextmanager
def daemon(command=COMMAND, **options):
    log_path = Path.home() / "daemon.log"
    with log_path.open("ab") as log:
        running = Running(subprocess.Popen([*command, "run"], stderr=log, **options), log_path)
    try:
        eventually(running.status)
        yield running
        if running.process.poll() is None:
            running.process.terminate()
            assert running.process.wait(60) == 0
        assert "Traceback" not in running.log and "This is a bug" not in running.log, running.log
    finally:
        running.process.kill()
        running.process.wait()
