"""Queues the actions that are planned for a folder.

Each kind of action has a queue of its own, so that no kind can crowd out another.
"""

from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

from rolloutd import clock
from rolloutd.policy.actions import REMOVALS, Action, Step

_REMOVALS_A_SCAN = 250  # With this limit, no removal is carried out long after the scan that it rests on.


class Queue(Enum):
    """The kinds of action that take turns. `LIVE` and `IDLE` are lossless steps on live and idle logs."""

    LIVE = auto()
    IDLE = auto()
    TRIMS = auto()
    REMOVALS = auto()


def _queue_for(action: Action) -> Queue:
    if action.step in REMOVALS:
        return Queue.REMOVALS
    if action.step == Step.TRIM:
        return Queue.TRIMS
    return Queue.IDLE if action.idle else Queue.LIVE


class Agenda:
    """The actions that are due in one watched folder and have not been started."""

    def __init__(self) -> None:
        self._queues: dict[Queue, deque[Action]] = {queue: deque() for queue in Queue}
        self._due_since: dict[tuple[Queue, Path], float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def has(self, queue: Queue) -> bool:
        return bool(self._queues[queue])

    def waiting_since(self) -> float | None:
        """Return the monotonic time at which the longest-waiting action became due, or None if none waits."""
        return min(list(self._due_since.values()), default=None)

    def renew(self, actions: Iterable[Action]) -> None:
        """Replace the queued actions with these, putting first whatever has waited longest.

        Removals that are already queued stay as they were planned.
        """
        now, before = clock.monotonic(), self._due_since
        actions = [*self._queues[Queue.REMOVALS], *actions]
        self._queues, self._due_since = {queue: deque() for queue in Queue}, {}
        for action in sorted(actions, key=lambda each: before.get((_queue_for(each), each.facts.path), now)):
            key = queue, _ = _queue_for(action), action.facts.path
            if queue != Queue.REMOVALS or len(self._queues[queue]) < _REMOVALS_A_SCAN:
                self._queues[queue].append(action)
                self._due_since[key] = before.get(key, now)

    def take(self, queue: Queue) -> Action:
        action = self._queues[queue].popleft()
        self._due_since.pop((queue, action.facts.path), None)
        return action

    def clear(self) -> None:
        self._queues, self._due_since = {queue: deque() for queue in Queue}, {}
