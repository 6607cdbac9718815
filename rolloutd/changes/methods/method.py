"""The shape of a method. The defaults suit one that archives a log and leaves a smaller file in its place."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.agents.agent import Agent
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest
from rolloutd.changes.restore import restore_in_place
from rolloutd.changes.settle import settle
from rolloutd.changes.swap import Rewrite
from rolloutd.fs.lock import folder_lock
from rolloutd.history.facts import Facts
from rolloutd.history.log import Log
from rolloutd.history.names import Names
from rolloutd.planning.checks import Check
from rolloutd.planning.estimate import Sample, in_blocks, sample
from rolloutd.planning.policy import Pace, Terms
from rolloutd.watch import Watch

if TYPE_CHECKING:
    from rolloutd.changes.take_in import Incoming
    from rolloutd.redaction.redactor import Redactor

_EMPTY_ARCHIVE = 600  # its header and its state


class Method(ABC):
    name: str
    store = "beside"  # whose logs it changes
    by_request_only = False  # it has a command of its own, and no watch may choose it
    largest_in_parallel = float("inf")  # of the logs that other processes may work on meanwhile
    may_delete = True  # otherwise not even `rm` does

    # For a method that the user must opt in to.
    offer = ""  # in a line, with {size} for what it would free or take
    promise = ""  # what will happen, and what it costs
    way_back = "The archives stay. `rolloutd restore {folders}` puts the full logs back."

    def place(self) -> str:
        """Where it keeps logs, for `{place}` in those texts."""
        return ""

    @abstractmethod
    def suits(self, profile: Agent) -> bool: ...

    def terms(self, profile: Agent) -> Terms:
        """When a session is due."""
        return Terms()

    def warning(self, watch: Watch) -> str:
        """What to tell the user before it shrinks anything."""
        return ""

    def obstacle(self, watch: Watch) -> str:
        """Why it can shrink nothing in that folder for now."""
        return ""

    def describe(self, watch: Watch) -> str:
        """What the service does with it, unless the watch's limits say all."""
        return ""

    def examine(self, watch: Watch, logs: list[Facts]) -> Iterator[Check]:
        """What `doctor` has to say about it, also where it is not enabled."""
        return iter(())

    def sample(self, facts: Facts, points: int) -> Sample | None:
        """At so many points of the bytes that it has yet to look at."""
        return sample(facts.path, max(0, facts.size - max(facts.unexamined, facts.lag)), points)

    def would_add(self, facts: Facts, found: Sample) -> int:
        """To the disk, by archiving a log like the one that was sampled."""
        size = facts.lag * found.kept
        return round(size) if facts.is_stored else in_blocks(size + _EMPTY_ARCHIVE)

    def would_add_once(self, logs: list[Facts]) -> int:
        """Beyond that, for all of these."""
        return 0

    def would_leave(self, facts: Facts, found: Sample, profile: Agent) -> float:
        """Of the bytes that it has yet to look at."""
        size = facts.unexamined
        left = min(size, found.last_line + (size * found.novelty if profile.writing.lean else 0))
        return left if 4 * left <= 3 * size else size

    def lock_folder(self, names: Names) -> Path:
        """Return the folder whose lock covers this log."""
        return names.archive_folder

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        return folder_lock(self.lock_folder(names), wait=wait)

    def archive(self, edit: Edit, *, to_end: bool) -> None:
        ingest(edit, to_end=to_end)

    def check(self, edit: Edit) -> None:  # noqa: B027
        """Raise unless all that must hold for a change does."""

    @abstractmethod
    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        """None where the source was left as it is."""

    def undo(self, edit: Edit) -> Rewrite | None:
        return restore_in_place(edit)

    def closed(self, edit: Edit) -> AbstractContextManager[None]:
        """Meanwhile the agent cannot open the log, if it has a lock for that."""
        return nullcontext()

    def redact(self, edit: Edit, redactor: "Redactor") -> bool:
        """Returns whether it has overwritten anything."""
        from rolloutd.changes.redact import redact  # only that command needs it

        return redact(edit, redactor)

    def take_in(self, edit: Edit, incoming: "Incoming") -> None:
        from rolloutd.changes.take_in import take_in  # only that command needs it

        take_in(edit, incoming)

    def after_changing(self, watch: Watch, logs: list[Log]) -> None:  # noqa: B027
        """Bring up to date whatever is derived from these logs, once a command has changed them."""

    def settle(self, edit: Edit) -> float:
        """Finish what `shrink` or `undo` began. Returns how long to wait before trying again, or 0."""
        return settle(edit)
