"""Runs a command on a terminal of 24 lines and 80 columns."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.support.acts import COMMAND


def at_a_terminal(*arguments):
    """The lines of its standard output."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {name: value for name, value in os.environ.items() if name not in ("LINES", "COLUMNS")}
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, env=environment | {"NO_COLOR": "1"}):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode().splitlines()


class Terminal:
    """A command in a terminal of 80 by 24, into which a test can type."""

    def __init__(self, *arguments, cwd=None, rows=24, **variables):
        self._ours, self._theirs = pty.openpty()
        fcntl.ioctl(self._theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, 80, 0, 0))
        self._modes, self._shown = termios.tcgetattr(self._theirs), b""
        environment = os.environ | {
            "NO_COLOR": "1",
            "TERM": "xterm",
            "PROMPT_TOOLKIT_NO_CPR": "1",
            **variables,
        }
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self._process = subprocess.Popen([*COMMAND, *arguments], cwd=cwd, env=environment, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self._ours], [], [], 30)[0], self.shown
            self._shown += os.read(self._ours, 65536)

    def wait_until_still(self):
        while select.select([self._ours], [], [], 2)[0]:
            self._shown += os.read(self._ours, 65536)

    def wait(self):
        """Wait for the command to end well, and meanwhile take what it shows."""
        while self._process.poll() is None:
            if select.select([self._ours], [], [], 0.1)[0]:
                self._shown += os.read(self._ours, 65536)
        assert self._process.returncode == 0, self.shown

    def is_as_it_was(self):
        return termios.tcgetattr(self._theirs) == self._modes
