"""The logs that the index is to cover, each with a key that differs whenever what is cached of it may."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rolloutd import stores
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.sessions.inventory import covers, listings, log_served_by, names_in, owner_of_file
from rolloutd.sessions.session import Session
from rolloutd.watch import Watch


class Entry:
    """Every query makes one for every file, so it avoids `Path`."""

    __slots__ = ("_key", "_known_log", "_listing", "_owner", "is_conversation", "path", "watch")

    def __init__(
        self, path: str, watch: Watch, listing: Listing | None, known_log: Log | stores.Siblings | None = None
    ) -> None:
        """`known_log` may also be the means to make that without another listing."""
        self.path, self.watch, self._listing, self._known_log, self._key = path, watch, listing, known_log, ""
        if listing:
            self._owner = listing.owner or watch.profile.log_owning_file(
                listing.folder, os.path.basename(path)
            )
        else:
            self._owner = log_served_by(watch, Path(path))
        self.is_conversation = self._owner is None or path.endswith(".jsonl")  # not a tool's result, say

    @property
    def key(self) -> str:
        """As of the first time that it is asked for, which must be before the log is read."""
        if not self._key:
            agent, files = self.watch.profile, stores.change_key(self.path, self.watch, self._listing)
            title = "" if self._owner else agent.title_outside(self.path)
            self._key = repr((files, agent.name, self.watch.method, str(self._owner), title))
        return self._key

    def log(self) -> Log:
        if isinstance(self._known_log, Log):
            return self._known_log
        return stores.log_for(Path(self.path), self.watch, self._known_log)


def entries_of(session: Session) -> list[Entry]:
    """Its own log's comes first."""
    return [Entry(str(each.log.source), each.watch, each.listing, each.log) for each in session.members]


def entries_in(watches: Iterable[Watch]) -> Iterator[Entry]:
    for watch in watches:
        for listing in listings(watch):
            siblings = stores.Siblings(listing.folder, listing)
            for name in names_in(watch, listing):
                yield Entry(f"{listing.folder}/{name}", watch, listing, siblings)


def entries_at(paths: Iterable[str], watches: Sequence[Watch]) -> Iterator[Entry]:
    """For files that have changed. A side file may hold its session's title, so that is looked at too."""
    found: dict[Path, Watch] = {}
    for path in map(Path, paths):
        for watch in watches:
            if path.is_relative_to(watch.path) and covers(watch, path):
                found |= {path: watch, owner_of_file(watch, path): watch}
    return (Entry(os.fspath(path), watch, None) for path, watch in found.items())
