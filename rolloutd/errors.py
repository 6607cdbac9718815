"""One error type per condition, each with its exit code.

A message names the file, the cause and the next step, and never quotes a log's content.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_PARTIAL = 3
EXIT_NO_DAEMON = 4


class RolloutdError(Exception):
    """The base of every error that rolloutd expects and can explain."""

    exit_code = EXIT_FAILED


class UsageError(RolloutdError):
    """A bad argument."""

    exit_code = EXIT_USAGE


class AmbiguousError(UsageError):
    """A part of an id that several sessions have."""

    def __init__(self, argument: str, candidates: list[str], total: int, advice: str = "") -> None:
        advice = advice or "Give more of the id or title, or one of these paths:"
        super().__init__(f"{argument}: {total} sessions match. {advice}")
        self.candidates = candidates


class ConfigError(RolloutdError):
    """A bad configuration file."""

    exit_code = EXIT_USAGE


class NoDaemonError(RolloutdError):
    """Nothing answers on the socket."""

    exit_code = EXIT_NO_DAEMON


class NotFoundError(RolloutdError, FileNotFoundError):
    """No such session. Scripts that catch what the built-in `open` raises catch this too."""


class RefusedError(RolloutdError):
    """Doing this would be unsafe. Nothing was changed."""


class BusyError(RolloutdError):
    """The agent is using the file. Trying again later may work."""


class LockedError(BusyError):
    """Another rolloutd process is changing the folder."""


class UnknownVersionError(RolloutdError):
    """An archive in a format that this release does not know."""


class DamagedError(RolloutdError):
    """An archive that cannot give its history from `line` on."""

    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause

    def __str__(self) -> str:
        return (
            f"{self.path}: damaged from line {self.line} on ({self.cause}). Put back a copy from a backup, "
            "or run `rolloutd repair` on it to keep the damaged file and carry on."
        )


class DamagedCompressedError(DamagedError):
    """A `.jsonl.zst`. Its checksum is at its end, so no line of it can be vouched for."""

    def __str__(self) -> str:
        return (
            f"{self.path}: damaged ({self.cause}). Put back a copy from a backup; "
            "`zstd -dc` on it gives whatever can still be read."
        )


DamagedPackedError = DamagedCompressedError  # its released name


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


_NEXT_STEPS = {
    errno.ENOSPC: "Free a little space, then try again.",
    errno.EDQUOT: "Free a little space, then try again.",
    errno.EACCES: "Check the owner and permissions of the file and its folder.",
    errno.EPERM: "Check the owner and permissions of the file and its folder.",
    errno.EROFS: "Mount it for writing, or work on a copy.",
    errno.ENOMEM: "Nothing is lost. Close other programs or raise the limit (ulimit -v), then try again.",
    errno.EIO: "Check the disk, then run `rolloutd verify`.",
}


@contextmanager
def about(path: Path | None) -> Iterator[None]:
    """A lack of memory or space is told of this file, not of a temporary one."""
    try:
        yield
    except MemoryError:
        raise OSError(errno.ENOMEM, "Out of memory", path) from None
    except OSError as error:
        if path and is_disk_full(error):
            error.filename = str(path)
        raise


def explain(error: Exception) -> str:
    """Word an expected error for a person."""
    if isinstance(error, RolloutdError) or not isinstance(error, OSError):
        return str(error)
    where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | Path) else ""
    next_step = _NEXT_STEPS.get(error.errno or 0, "Check the path, then try again.")
    return f"{where}{error.strerror or error}. {next_step}"
