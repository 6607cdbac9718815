"""One error type per condition, each with its exit code.

A message names the file, the cause and the next step, and never quotes a log's content.
"""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_PARTIAL = 3
EXIT_NO_DAEMON = 4
_LISTED = 8
_NEXT_STEPS = {
    errno.ENOSPC: "Free a little space, then try again.",
    errno.EDQUOT: "Free a little space, then try again.",
    errno.EACCES: "Check the owner and permissions of the file and its folder.",
    errno.EPERM: "Check the owner and permissions of the file and its folder.",
    errno.EROFS: "Mount it for writing, or work on a copy.",
    errno.ENOMEM: "Nothing is lost. Close other programs or raise the limit (ulimit -v), then try again.",
    errno.EIO: "Check the disk, then run `rolloutd verify`.",
}


class RolloutdError(Exception):
    """The base of every error that rolloutd expects and can explain."""

    exit_code = EXIT_FAILED


class UsageError(RolloutdError):
    """A bad argument."""

    exit_code = EXIT_USAGE


class AmbiguousError(UsageError):
    """The given part of an id or title matches several sessions."""

    def __init__(self, argument: str, candidates: list[str], total: int, advice: str = "") -> None:
        advice = advice or "Give more of the id or title, or one of these paths:"
        super().__init__(f"{argument}: {total} sessions match. {advice}")
        self.candidates = candidates


class ConfigError(RolloutdError):
    """A bad configuration file."""

    exit_code = EXIT_USAGE


class NoDaemonError(RolloutdError):
    """No daemon answers on the socket."""

    exit_code = EXIT_NO_DAEMON


class NotFoundError(RolloutdError, FileNotFoundError):
    """There is no such session. Scripts that catch what the built-in `open` raises catch this too."""


class NoSuchNameError(NotFoundError):
    """No session has that name, and no deleted session had it."""


class RefusedError(RolloutdError):
    """The operation was refused because it would be unsafe. Nothing was changed."""


class VaultMissingError(RolloutdError):
    """The vault (the central folder of archives) is not where it was, most often as its disk is unmounted."""


class BusyError(RolloutdError):
    """The agent is using the file. Trying again later may work."""


class LockedError(BusyError):
    """Another rolloutd process is changing the folder."""


class UnknownVersionError(RolloutdError):
    """An archive is in a format that this release does not know."""


class DamagedError(RolloutdError):
    """An archive is damaged, and cannot give its history from `line` on."""

    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause
        # Once a reader has looked, this holds the first and last line of each stretch that is lost.
        # A last line of None means that the loss runs to the end.
        self.missing: list[tuple[int, int | None]] | None = None

    def __str__(self) -> str:
        return (
            f"{self.path}: damaged from line {self.line} on ({self.cause}). {self._loss()}"
            "Run `rolloutd import` on a backup, or `rolloutd repair` on this to keep it and carry on."
        )

    def _loss(self) -> str:
        if self.missing is None:
            return ""
        if not self.missing:
            return "No line is missing. "
        stretches = [
            str(first) if first == last else f"{first} to {last or 'the end'}" for first, last in self.missing
        ]
        more = f" and {len(stretches) - _LISTED} more stretches" if len(stretches) > _LISTED else ""
        return f"Lines missing from it: {', '.join(stretches[:_LISTED])}{more}. "


class HealableError(DamagedError):
    """An archive is damaged on the disk, but its parity can rebuild it."""

    def __init__(self, path: Path, line: int = 1, cause: str = "its parity can heal it") -> None:
        super().__init__(path, line, cause)

    def __str__(self) -> str:
        return f"{self.path}: damaged, but healable from its parity. Run `rolloutd repair` on it."


class HealedWarning(UserWarning):
    """An archive is damaged. What was read from it is right, because its parity rebuilt it in memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: damaged, and healed in memory from its parity. Run `rolloutd repair` on it."
        )


class MissingExtraError(RefusedError):
    """A feature needs an optional extra that is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} is an optional extra. In rolloutd's clone, run "
            f"`{sys.executable} -m pip install '.[{extra}]'`, or `pipx install --force '.[{extra}]'`."
        )


class DamagedCompressedError(DamagedError):
    """A `.jsonl.zst` file is damaged. Its checksum is at its end, so none of its lines can be trusted."""

    def __str__(self) -> str:
        return (
            f"{self.path}: damaged ({self.cause}). Run `rolloutd import` on a backup; "
            "`zstd -dc` on it gives whatever can still be read."
        )


class DamagedPackError(DamagedError):
    """A pack (many logs in one compressed file) is damaged beyond what its parity heals.

    `cause` names the sessions that cannot be read.
    """

    def __str__(self) -> str:
        loss = (
            f"These sessions cannot be read: {self.cause}."
            if self.cause
            else "Its sessions can still be read."
        )
        return (
            f"{self.path}: this pack is damaged. {loss} Run `rolloutd import` on a backup if you have one, "
            "and then `rolloutd repair` on one of its sessions."
        )


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def about(path: Path | None) -> Iterator[None]:
    """Make out-of-memory and disk-full errors in this block name `path`, and not a temporary file.

    A MemoryError is raised again as an OSError.
    """
    try:
        yield
    except MemoryError:
        raise OSError(errno.ENOMEM, "Out of memory", path) from None
    except OSError as error:
        if path and is_disk_full(error):
            error.filename = str(path)
        raise


def explain(error: Exception) -> str:
    """Return the message to show for an expected error. An OSError gains advice on what to do next."""
    if isinstance(error, RolloutdError) or not isinstance(error, OSError):
        return str(error)
    where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | Path) else ""
    next_step = _NEXT_STEPS.get(error.errno or 0, "Check the path, then try again.")
    return f"{where}{error.strerror or error}. {next_step}"
