"""Defines `Agent`, which holds all that rolloutd knows about one coding agent.

The fields hold the facts, and an agent's subclass overrides the methods.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rolloutd.agents.layout import Layout
from rolloutd.agents.lean_form import LeanForm, Spool
from rolloutd.agents.places import Use
from rolloutd.agents.reader import Reader
from rolloutd.units import HOUR

__all__ = ["Agent", "Limits", "Use", "Writing"]


@dataclass(frozen=True)
class Limits:
    """The sizes and ages at which logs are due to be shrunk or deleted.

    A limit of None is turned off, which the configuration writes as `off`.
    """

    max_file_size: int | None = None
    idle_after: float | None = HOUR
    max_dir_size: int | None = None
    max_age: float | None = None
    keep_last: int = 3
    max_archive_size: int | None = None


class Writing(NamedTuple):
    """How the agent changes a log, and what a shrunk version of that log must look like."""

    # This makes the lean form. If it is None, the lean file is the last `keep_lines` lines.
    lean: Callable[[Spool], LeanForm] | None = None
    idle_only: bool = False  # The agent may rename or merge a file until that is idle and closed.
    only_with: bytes = b""  # A file without these bytes has nothing to gain from shrinking.
    has_growing_text: bool = False  # Each streamed event repeats its item's text so far.
    names_its_project: bool = True  # If false, no line is read in search of a session's project.
    # Once a log has reached this size, the agent overwrites it with the next line.
    reset_size: int | None = None
    # Given a log's last line, this says whether the agent will overwrite that log at `reset_size`.
    is_bounded: Callable[[bytes], bool] | None = None
    # Given the end of a file's first line, this returns the size of the log that the line overwrote, if any.
    size_before_reset: Callable[[bytes], int | None] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Agent(Layout, Reader):
    """All that is known of a coding agent: its folders, files and format, and what rolloutd may do."""

    limits: Limits = field(default_factory=Limits)
    warn_at: tuple[int, ...] = ()  # The agent gets into trouble when a log reaches one of these sizes.
    remedy: str = ""  # This tells the user what to do about a file that rolloutd will not shrink by itself.
    writing: Writing = field(default_factory=Writing)
    rewinds_by_cutting: bool = False  # A log that is shorter than it was is then no accident.
    offered_method: str = ""  # This is the method that `enable` chooses.
    cleanup: str = ""  # This says what the agent deletes by default, in words that follow "it".
    may_be_freed: bool = False  # The real program has resumed a session that was freed and restored.
    # These patterns name the histories, caches and logs in its home that `redact` may overwrite.
    quoted_in: tuple[str, ...] = ()  # A * crosses folders.
    temporary_files: tuple[str, ...] = ()  # These globs do the same for its entries in a temporary folder.
    temporary_variable: str = ""  # This variable names another temporary folder than the system's.
    settings_outside: tuple[str, ...] = ()  # `redact` searches these files beside its home, and changes none.
    how_to_delete: str = "Delete it in the app."  # This is said of a session that rolloutd will not delete.
    left_by_rm: str = ""  # This says where a session's text stays, out of rolloutd's reach.

    @property
    def default_method(self) -> str | None:
        """The method that shrinks this agent's logs by default, or None if they stay as they are."""
        return "lean" if self.use in (Use.DIAGNOSTIC, Use.SHOWN) else None

    @property
    def uses_vault(self) -> bool:
        """Whether this agent's sessions are copied to the vault (the backup folder), once that is on."""
        return self.offered_method == "vault"

    @property
    def is_synced(self) -> bool:
        """Whether `sync` carries this agent's sessions, as it does if the agent has an `offered_method`."""
        return bool(self.offered_method)

    @property
    def can_be_kept(self) -> bool:
        """Whether rolloutd can hold a copy of the sessions, in its backup folder or beside the logs."""
        return self.uses_vault or self.default_method is not None
