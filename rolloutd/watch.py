"""Defines a watch: a folder of logs, with the settings that say how rolloutd treats it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from rolloutd.agents import guardian_of
from rolloutd.agents.agent import Agent, Limits
from rolloutd.errors import RefusedError
from rolloutd.units import DAY

SUGGESTED_FREE_AFTER = "14d"


class Mode(StrEnum):
    """How far rolloutd may go with a folder's logs: only read them, archive them, or also shrink them."""

    OBSERVE = "observe"
    ARCHIVE = "archive"
    MANAGE = "manage"


class HeldOpen(StrEnum):
    """What to do about a log that its writer keeps open: wait for it to close, or shrink it anyway."""

    WAIT = "wait"
    DIVERT = "divert"


class ArchiveDir(NamedTuple):
    """Where the configuration says that one folder's archives belong."""

    of_logs_in: Path
    path: Path


@dataclass(frozen=True)
class Watch:
    """A folder of logs, the agent that writes them, and the settings that apply to them."""

    path: Path
    profile: Agent
    mode: Mode
    method: str | None  # None where the agent needs its files as they are
    pattern: str
    recursive: bool
    limits: Limits
    warn_at: tuple[int, ...]
    keep_lines: int = 1
    held_open: HeldOpen = HeldOpen.WAIT
    free_after: float | None = None
    free_above: int | None = None
    pack_after: float | None = 2 * DAY
    parity: bool = True
    archive_dir: ArchiveDir | None = None

    @classmethod
    def with_defaults(cls, path: Path, profile: Agent) -> Self:
        method = profile.default_method
        mode = Mode.MANAGE if method else Mode.OBSERVE
        return cls(
            path, profile, mode, method, profile.pattern, profile.recursive, profile.limits, profile.warn_at
        )

    def with_method(self, method: str) -> Self:
        """Return a copy of the watch that shrinks or keeps its logs by this method.

        A watch that had no method starts to manage its logs.
        """
        return replace(self, method=method, mode=self.mode if self.method else Mode.MANAGE)

    @property
    def diverts(self) -> bool:
        """Return whether a log may be swapped for a smaller file while its writer keeps it open."""
        return self.mode == Mode.MANAGE and self.held_open == HeldOpen.DIVERT

    @property
    def frees(self) -> bool:
        """Return whether sessions are removed from the folder once they are archived."""
        is_asked = self.free_after is not None or self.free_above is not None
        return is_asked and self.mode == Mode.MANAGE and self.method is not None and self.profile.may_be_freed

    @property
    def packs(self) -> bool:
        """Return whether idle sessions move into packs, which compress many archived logs into one file."""
        return self.method == "vault" and self.mode != Mode.OBSERVE and self.pack_after is not None

    @property
    def how_to_delete(self) -> str:
        """Return advice for a user who wants to delete sessions that no rule deletes."""
        if not self.profile.uses_vault:
            return self.profile.how_to_delete
        first = "" if self.method else f"After `rolloutd enable {self.profile.name}`, "
        return f"{first}`rolloutd rm` deletes those that you name."

    def matches(self, name: str) -> bool:
        ignored = self.profile.ignore and fnmatchcase(name, self.profile.ignore)
        return fnmatchcase(name, self.pattern) and not ignored

    def reaches(self, folder: Path, resolve: Callable[[Path], str] = os.path.realpath) -> bool:
        """Return whether `folder` is the watched folder, or one of the other folders that it covers."""
        root, real = resolve(self.path), resolve(folder)
        if not self.recursive or _lies_in(real, root):
            return self.recursive or real == root
        # A known agent writes through links in its folder, and so a path may lie in it by name alone.
        return bool(self.profile.home) and any(
            _lies_in(folder, each) for each in (self.path, *self.side_folders)
        )

    @cached_property
    def side_folders(self) -> list[Path]:
        """Return the folders outside `path` in which the agent keeps more files of these sessions."""
        is_whole = self.recursive and self.path.name == self.profile.folder
        return self.profile.side_folders_of(self.path) if is_whole else []


def _lies_in(folder: Path | str, root: Path | str) -> bool:
    """Return whether a path is the root or lies under it.

    Every command asks this of every pair of watches.
    """
    return f"{folder}/".startswith(os.path.join(root, ""))


def fingerprint(watches: Iterable[Watch]) -> str:
    """Return a string that is equal for any two lists that cover the same logs in the same way."""
    return repr(
        [(str(each.path), each.profile.name, each.method, each.pattern, each.recursive) for each in watches]
    )


def refuse_guarded(path: Path, folder: Path, watch: Watch) -> None:
    """Raise RefusedError if this watch may not alter `path`, which lies in `folder`.

    A watch without a method (a way to shrink or keep logs) alters nothing. Files that an agent needs as they
    are may be altered only by a method of that agent's own.
    """
    guardian = guardian_of(folder, watch.profile)
    if guardian and not (watch.method and watch.profile is guardian):
        raise RefusedError(
            f"{path}: rolloutd only observes {guardian.label}'s files, which the app needs as they are. "
            + (
                f"`rolloutd enable {guardian.name}` offers a safe way."
                if guardian.offered_method
                else "`rolloutd scan` shows what takes the space, and what can be done about it."
            )
        )
    if watch.method is None:
        raise RefusedError(f"{path}: the {watch.profile.name} profile only observes, so nothing was changed.")
