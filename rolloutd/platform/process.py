"""Sets how this process uses memory, the processor and its terminal."""

import os
import select
import signal
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from rolloutd.errors import EXIT_USAGE

UNDER_LAUNCHD = "ROLLOUTD_LAUNCHD"
_REST_OF_A_PASTE = 0.1  # seconds
_LOCAL_MODES = 3


@cache
def reuse_large_buffers() -> None:
    """Have the allocator recycle buffers of several megabytes, which spares their page faults.

    glibc maps each large block afresh until it has once freed a larger one. The first time, these pages
    are never touched; a second time, they would all be cleared.
    """
    bytes(24 << 20)


def release_memory() -> None:
    """Hand freed memory back to the system. Only glibc needs telling."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def lower_priority() -> None:
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, max(10, os.getpriority(os.PRIO_PROCESS, 0)))


def exit_status(code: int) -> int:
    """Return the status to exit with, which under launchd is 0 for a usage or configuration error.

    launchd restarts a job after any failure, and no restart mends a bad configuration.
    """
    return 0 if code == EXIT_USAGE and os.environ.get(UNDER_LAUNCHD) else code


def replace_this_process(command: list[str], folder: str, environment: dict[str, str]) -> None:
    """Run `command` in place of this process, in `folder` if one is given.

    The program is looked up first, so that nothing in that folder can stand in for it.
    """
    import shutil

    program = os.path.abspath(shutil.which(command[0]) or command[0])
    if folder:
        os.chdir(folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.flush()
    os.execve(program, command, environment | {"PWD": os.getcwd()})


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Terminated(BaseException):
    pass


@contextmanager
def tidy_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind this block before they end the process.

    That gives it the chance to clear away its temporary files.
    """

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise _Terminated(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # An ignored signal, as under nohup, stays ignored.
            signal.signal(number, unwind)
    try:
        yield
    except _Terminated as terminated:
        signal.raise_signal(terminated.args[0])


def read_unseen(prompt: str, is_unfinished: Callable[[str], bool]) -> bytes:
    """Prompt for a line on the terminal without echo, and return it with any lines pasted along with it.

    `getpass` would leave those for the shell to record. Reading goes on while `is_unfinished` says so.
    """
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
