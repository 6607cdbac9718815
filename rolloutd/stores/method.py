"""The shape of a method. The defaults suit one that archives a log and leaves a smaller file in its place."""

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
    name: str
    store = "beside"  # whose logs it changes
    by_request_only = False  # it has a command of its own, and no watch may choose it
    largest_in_parallel = float("inf")  # of the logs that other processes may work on meanwhile
    may_delete = True  # otherwise not even `rm` does

    @abstractmethod
    def suits(self, profile: Agent) -> bool: ...

    def terms(self, profile: Agent) -> Terms:
        """When a session is due."""
        return Terms()

    def obstacle(self, watch: Watch) -> str:
        """Why it can shrink nothing in that folder for now."""
        return ""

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
        from rolloutd.log.writing.redact import redact  # only that command needs it

        return redact(edit, redactor)

    def take_in(self, edit: Edit, incoming: "Incoming") -> None:
        from rolloutd.log.writing.take_in import take_in  # only that command needs it

        take_in(edit, incoming)

    def after_changing(self, watch: Watch, logs: list[Log]) -> None:  # noqa: B027
        """Bring up to date whatever is derived from these logs, once a command has changed them."""

    def settle(self, edit: Edit) -> float:
        """Finish what `shrink` or `undo` began. Returns how long to wait before trying again, or 0."""
        return settle(edit)
