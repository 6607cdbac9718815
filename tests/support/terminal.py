"""Runs a command on a terminal of 24 lines and 80 columns."""

import fcntl
import os
import pty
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
