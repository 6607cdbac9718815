"""The shape of a method. The defaults suit one that archives a log and leaves a smaller file in its place."""

from abc import ABC, abstractmethod

from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import ingest
from rolloutd.changes.restore import restore_in_place
from rolloutd.changes.settle import settle
from rolloutd.changes.swap import Rewrite
from rolloutd.planning.policy import Pace, Terms
from rolloutd.profiles.profile import Profile
from rolloutd.watch import Watch


class Method(ABC):
    name: str
    by_request_only = False  # it has a command of its own, and no watch may choose it
    runs_in_parallel = True

    # For a method that the user must opt in to.
    offer = ""  # in a line, with {} for what it would free
    promise = ""  # what will happen, and what it costs
    way_back = ""

    @abstractmethod
    def suits(self, profile: Profile) -> bool: ...

    def terms(self, profile: Profile) -> Terms:
        """When a session is due."""
        return Terms()

    def warning(self, watch: Watch) -> str:
        """What to tell the user before it shrinks anything."""
        return ""

    def obstacle(self, watch: Watch) -> str:
        """Why it can shrink nothing in that folder for now."""
        return ""

    def archive(self, edit: Edit, *, to_end: bool) -> None:
        ingest(edit, to_end=to_end)

    def check(self, edit: Edit) -> None:  # noqa: B027
        """Raise unless all that must hold for a change does."""

    @abstractmethod
    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        """None where the source was left as it is."""

    def undo(self, edit: Edit) -> Rewrite | None:
        return restore_in_place(edit)

    def settle(self, edit: Edit) -> float:
        """Finish what `shrink` or `undo` began. Returns how long to wait before trying again, or 0."""
        return settle(edit)
