"""Defines `Method`, the base class of every way of archiving or shrinking a log."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd.agents.agent import Agent
from rolloutd.archive.names import Names
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import Rewrite, settle
from rolloutd.log.writing.ingest import ingest
from rolloutd.log.writing.rotate import restore_in_place
from rolloutd.platform.lock import folder_lock
from rolloutd.policy.actions import Pace, Terms
from rolloutd.watch import Watch

if TYPE_CHECKING:
    from rolloutd.log.redactor import Redactor
    from rolloutd.log.writing.take_in import Incoming


class Method(ABC):
    """A way of archiving or shrinking a log, and of bringing it back.

    The defaults suit a method that archives a log and leaves a smaller file in its place.
    """

    name: str
    store = "beside"  # the store whose logs it changes
    by_request_only = False  # If true, it has a command of its own, and no watch may choose it.
    # Logs up to this size, in bytes, may be worked on by several processes at once.
    largest_in_parallel = float("inf")
    may_delete = True  # If false, not even `rm` deletes its logs.

    @abstractmethod
    def suits(self, profile: Agent) -> bool: ...

    def terms(self, profile: Agent) -> Terms:
        """Return the rules for when this storage method may archive or shrink this agent's logs."""
        return Terms()

    def obstacle(self, watch: Watch) -> str:
        """Return why this method can shrink nothing in the watch's folder for now, or an empty string."""
        return ""

    def lock_folder(self, names: Names) -> Path:
        """Return the folder whose lock covers this log."""
        return names.archive_folder

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        return folder_lock(self.lock_folder(names), wait=wait)

    def archive(self, edit: Edit, *, to_end: bool) -> None:
        """Archive the log's new lines.

        With `to_end`, include an unfinished last line unless it is being written.
        """
        ingest(edit, to_end=to_end)

    def check(self, edit: Edit) -> None:  # noqa: B027
        """Raise if a precondition for changing this log does not hold. By default there are none."""

    @abstractmethod
    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        """Shrink the log. Return None if it was left unchanged."""

    def undo(self, edit: Edit) -> Rewrite | None:
        """Bring back the log's full file, reversing `shrink`.

        Return None if there was nothing to bring back.
        """
        return restore_in_place(edit)

    def closed(self, edit: Edit) -> AbstractContextManager[None]:
        """Return a context in which the agent cannot open the log, if the agent has a lock for that."""
        return nullcontext()

    def redact(self, edit: Edit, redactor: "Redactor") -> bool:
        """Overwrite the secrets in the log, and return whether there was anything to overwrite."""
        from rolloutd.log.writing.redact import redact  # only that command needs it

        return redact(edit, redactor)

    def take_in(self, edit: Edit, incoming: "Incoming") -> None:
        """Import another machine's copy of the log."""
        from rolloutd.log.writing.take_in import take_in  # only that command needs it

        take_in(edit, incoming)

    def after_changing(self, watch: Watch, logs: list[Log]) -> None:  # noqa: B027
        """Bring up to date whatever is derived from these logs, once a command has changed them."""

    def settle(self, edit: Edit) -> float:
        """Finish what `shrink` or `undo` began.

        Return the seconds to wait before trying again, or 0 when done.
        """
        return settle(edit)
