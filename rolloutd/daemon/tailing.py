"""Notices which logs have changed, and archives their new lines in the order in which they were noticed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rolloutd import clock
from rolloutd.catalog.paths import finder_for
from rolloutd.daemon.folder import Folder, Tracked
from rolloutd.daemon.steps import Steps, hold_off
from rolloutd.log.reading.log import Finder
from rolloutd.policy.actions import is_idle
from rolloutd.policy.plan import is_oversized, is_tailable
from rolloutd.policy.quotas import is_due_for_trim
from rolloutd.watch import Mode

POLL_EVERY = 1.0
_COLLECT_EVERY = 0.2  # lines that come closer together share a commit
_PLAN_AFTER_CHANGE = 10.0


@dataclass(slots=True)
class _Ticket:
    """A note that a log may have changed, and when to look at it."""

    due: float
    finder: Finder  # shared by the files that were noticed together, so that one listing serves them all
    replaced: int = 0


class Tailer:
    """Keeps a queue of the logs that may have changed, and archives their new lines."""

    def __init__(self, steps: Steps, beat: Callable[[], None]) -> None:
        self._steps, self._beat = steps, beat
        self._tickets: dict[tuple[Folder, str], _Ticket] = {}
        self._next_collect = self._next_poll = 0.0

    def next_due(self, folders: list[Folder]) -> float:
        """Return the monotonic time at which `run` will next have something to do."""
        noticed = [self._next_collect for folder in folders if folder.events.pending or folder.to_tail]
        return min([self._next_poll, *noticed, *(each.due for each in self._tickets.values())])

    def waiting_since(self) -> float | None:
        """Return the earliest monotonic time at which a queued log is due, or None if none is queued."""
        return min((each.due for each in list(self._tickets.values())), default=None)

    def run_urgent(self, folders: list[Folder]) -> None:
        """Archive at once the new lines of the logs that their agent is about to overwrite.

        They cannot wait for their turn, since the agent's next request would take their last line away.
        """
        for folder in folders:
            if folder.events.urgent:
                for path in folder.events.take_urgent():
                    self._look_at(folder, path, _Ticket(0, finder_for(Path(path).parent)))

    def run(self, folders: list[Folder], seconds: float) -> None:
        """Archive the due logs' new lines, for at most about `seconds`. The next run does the rest."""
        began = clock.monotonic()
        if began >= self._next_collect:
            self._collect(folders, began)
        for key in [key for key, ticket in self._tickets.items() if ticket.due <= began]:
            self.run_urgent(folders)
            if key[0] in folders:
                self._look_at(*key, self._tickets[key])
            if self._tickets[key].due <= began:
                del self._tickets[key]
            if clock.monotonic() - began > seconds:
                break

    def _collect(self, folders: list[Folder], now: float) -> None:
        if polling := now >= self._next_poll:
            self._next_poll = now + POLL_EVERY
        for folder in folders:
            if polling:
                folder.events.rearm()
            changed, planned = folder.events.take(), folder.to_tail
            folder.to_tail = []
            listings: dict[Path, Finder] = {}
            for path in (*changed, *planned, *(folder.changed_among_polled() if polling else ())):
                parent = Path(path).parent
                finder = listings.setdefault(parent, finder_for(parent))
                ticket = self._tickets.setdefault((folder, path), _Ticket(now, finder))
                ticket.finder = finder
                ticket.replaced += changed.get(path, 0)
            for path in changed:
                folder.poll_too(path)
            if changed or planned:
                self._next_collect = now + _COLLECT_EVERY

    def _look_at(self, folder: Folder, path: str, ticket: _Ticket) -> None:
        if path in self._steps.busy or folder.is_being_removed(path):
            return
        tracked = folder.refresh(path, finder=ticket.finder, replaced=ticket.replaced)
        ticket.replaced = 0
        if tracked is None or folder.watch.mode == Mode.OBSERVE or tracked.tailed_at == tracked.key:
            return
        live, seen = is_tailable(tracked.facts, folder.policy), tracked.key
        if live and (wait := hold_off(folder, tracked)):
            ticket.due = clock.monotonic() + wait
        elif not live or self._steps.tail(folder, path, lambda _: self._beat()):
            # Use the key from before tailing. A later one may include a line that came too late to be read.
            tracked.tailed_at = seen
        _plan_for(folder, tracked, backlog=not live and tracked.facts.lag > 0)


def _plan_for(folder: Folder, tracked: Tracked, backlog: bool) -> None:
    """Bring the folder's next plan forward after a change, to now if the log needs more than archiving."""
    facts, policy = tracked.facts, folder.policy
    idle_after = policy.limits.idle_after
    over = is_oversized(facts, policy) or is_due_for_trim(facts, policy)
    if over or (backlog and policy.terms.archives_live) or is_idle(facts, idle_after, clock.now()):
        folder.plan_soon()
    else:
        folder.plan_soon(min(idle_after or _PLAN_AFTER_CHANGE, _PLAN_AFTER_CHANGE))
