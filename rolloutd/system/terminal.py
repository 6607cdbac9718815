"""Reads from a terminal without showing what is typed."""

import os
import select
import sys
import termios
from collections.abc import Callable

_REST_OF_A_PASTE = 0.1  # seconds
_LOCAL_MODES = 3


def read_unseen(prompt: str, is_unfinished: Callable[[str], bool]) -> bytes:
    """A line, and any that were pasted with it. `getpass` would leave those for the shell to record."""
    fd, data = sys.stdin.fileno(), b""
    before, quiet = termios.tcgetattr(fd), termios.tcgetattr(fd)
    quiet[_LOCAL_MODES] &= ~termios.ECHO
    termios.tcsetattr(fd, termios.TCSAFLUSH, quiet)
    try:
        print(prompt, end="", file=sys.stderr, flush=True)
        while line := os.read(fd, 1 << 16):
            data += line
            has_more = select.select([fd], [], [], _REST_OF_A_PASTE)[0]
            if not (has_more or is_unfinished(data.decode(errors="replace"))):
                break
    finally:
        termios.tcsetattr(fd, termios.TCSAFLUSH, before)
        print(file=sys.stderr)
    return data
