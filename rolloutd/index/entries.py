"""The logs that the index is to cover, each with a key that differs whenever what is cached of it may."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.history.listing import Listing
from rolloutd.history.log import Log
from rolloutd.sessions.inventory import covers, listings, log_served_by, names_in, owner_of_file
from rolloutd.sessions.session import Session
from rolloutd.watch import Watch


class Entry(NamedTuple):
    path: str
    key: str
    watch: Watch
    is_conversation: bool  # as opposed to a tool's result, say
    known_log: Log | stores.Siblings | None  # or the means to make it without another listing

    def log(self) -> Log:
        return (
            self.known_log
            if isinstance(self.known_log, Log)
            else stores.log_for(Path(self.path), self.watch, self.known_log)
        )


def entry_for(
    path: str, watch: Watch, listing: Listing | None, known_log: Log | stores.Siblings | None = None
) -> Entry:
    if listing:  # every query comes here for every file, so it makes no `Path`
        owner = listing.owner or watch.profile.log_owning_file(listing.folder, os.path.basename(path))
    else:
        owner = log_served_by(watch, Path(path))
    title = "" if owner else watch.profile.title_outside(path)
    key = repr((stores.change_key(path, watch, listing), watch.profile.name, watch.method, str(owner), title))
    return Entry(path, key, watch, owner is None or path.endswith(".jsonl"), known_log)


def entries_of(session: Session) -> list[Entry]:
    """Its own log's comes first."""
    return [entry_for(str(each.log.source), each.watch, each.listing, each.log) for each in session.members]


def entries_in(watches: Iterable[Watch]) -> Iterator[Entry]:
    for watch in watches:
        for listing in listings(watch):
            siblings = stores.Siblings(listing.folder, listing)
            for name in names_in(watch, listing):
                yield entry_for(f"{listing.folder}/{name}", watch, listing, siblings)


def entries_at(paths: Iterable[str], watches: Sequence[Watch]) -> Iterator[Entry]:
    """For files that have changed. A side file may hold its session's title, so that is looked at too."""
    found: dict[Path, Watch] = {}
    for path in map(Path, paths):
        for watch in watches:
            if path.is_relative_to(watch.path) and covers(watch, path):
                found |= {path: watch, owner_of_file(watch, path): watch}
    return (entry_for(os.fspath(path), watch, None) for path, watch in found.items())
