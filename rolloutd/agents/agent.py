"""What rolloutd knows about an agent. The fields hold the facts, and a subclass overrides the methods."""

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
    """None is `off`."""

    max_file_size: int | None = None
    idle_after: float | None = HOUR
    max_dir_size: int | None = None
    max_age: float | None = None
    keep_last: int = 3
    max_archive_size: int | None = None


class Writing(NamedTuple):
    """How the agent changes a log, and what a smaller one must look like."""

    lean: Callable[[Spool], LeanForm] | None = None  # None keeps the last `keep_lines` lines
    idle_only: bool = False  # it may rename or merge a file until that is idle and closed
    only_with: bytes = b""  # a file without these bytes has nothing to gain
    has_growing_text: bool = False  # each streamed event repeats its item's text so far
    names_its_project: bool = True  # otherwise no line is read in search of one
    reset_size: int | None = None  # it overwrites a log with the first line after it has reached this size
    is_bounded: Callable[[bytes], bool] | None = None  # whether it does so to a log with this last line
    size_before_reset: Callable[[bytes], int | None] | None = None  # from the end of a file's first line


@dataclass(frozen=True, eq=False, kw_only=True)
class Agent(Layout, Reader):
    """An agent's places, layout and reader, together with what rolloutd may do to its files."""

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
        return "lean" if self.use in (Use.DIAGNOSTIC, Use.SHOWN) else None

    @property
    def uses_vault(self) -> bool:
        """Whether its sessions are kept by copying them to the vault, once that is turned on."""
        return self.offered_method == "vault"

    @property
    def is_synced(self) -> bool:
        """Whether `sync` carries its sessions, which it does for every agent that can resume them."""
        return bool(self.offered_method)

    @property
    def can_be_kept(self) -> bool:
        """Whether rolloutd can hold a copy of its sessions, in the vault or in archives beside them."""
        return self.uses_vault or self.default_method is not None
