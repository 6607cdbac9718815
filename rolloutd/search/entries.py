"""Lists the logs that the index is to cover, and says what a listing shows of each."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from rolloutd import stores
from rolloutd.agents.places import Use
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import Belonging, ListedFolder, belonging_of, covers
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.sessions import Member, Session
from rolloutd.errors import RolloutdError
from rolloutd.log.reading.glance import has_messages, project_of, prompts_in, title_of
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.policy.facts import Facts
from rolloutd.watch import Watch


def hash_of(text: str | bytes) -> int:
    """Return the number by which the index knows a path, a session or a state of a log's files."""
    return xxhash.xxh3_64_intdigest(os.fsdecode(text).encode(errors="surrogatepass")) >> 1


class Entry:
    """One log that the index is to cover.

    Every query makes an entry for every file, so this class avoids `Path`, which is slow.
    """

    __slots__ = (
        "_belonging",
        "_folder",
        "_history",
        "_key",
        "_log",
        "_owner",
        "is_conversation",
        "path",
        "watch",
    )

    def __init__(
        self, path: str, watch: Watch, folder: ListedFolder | None, member: Member | None = None
    ) -> None:
        self.path, self.watch, self._folder, self._key = path, watch, folder, 0
        self._log: Log | None = member.log if member else None
        self._belonging: Belonging | None = None
        self._history: History | None = None
        if folder:
            self._owner = folder.owner or watch.profile.log_owning_file(folder.path, os.path.basename(path))
        else:
            self._owner = self.belonging.owner if self.belonging.is_side_file else None
        # A side file that holds a tool's result is not a conversation.
        self.is_conversation = self._owner is None or path.endswith(".jsonl")

    @property
    def key(self) -> int:
        """Return a number that changes whenever the log's files do.

        It is worked out once, and must be asked for before the log is read.
        """
        if not self._key:
            agent, listing = self.watch.profile, self._folder.listing if self._folder else None
            files = stores.change_key(self.path, self.watch, listing)
            self._key = hash_of(repr((files, agent.name, self.watch.method, agent.title_outside(self.path))))
        return self._key

    @property
    def belonging(self) -> Belonging:
        if self._belonging is None:
            folder = self._folder
            self._belonging = (
                folder.belonging_of(self.log) if folder else belonging_of(self.watch, self.log.source)
            )
        return self._belonging

    @property
    def log(self) -> Log:
        if self._log is None:
            folder = self._folder
            self._log = (
                folder.log(os.path.basename(self.path)) if folder else log_at(Path(self.path), self.watch)
            )
        return self._log

    def history(self) -> History:
        """Return the log's history, which stays open until `close`, so that one opening serves every read."""
        if self._history is None:
            self._history = self.log.history()
        return self._history

    def close(self) -> None:
        """Close the log, and drop the objects that were needed to read it.

        If every entry kept them, they would add up to much memory.
        """
        if self._history:
            self._history.close()
        self._log = self._belonging = self._history = None


def entries_of(session: Session) -> list[Entry]:
    """Return a search index entry for each of a session's logs, starting with the session's own log."""
    return [Entry(str(each.log.source), each.watch, each.folder, each) for each in session.members]


def entries_in(catalog: Catalog, watches: Iterable[Watch]) -> Iterator[Entry]:
    for watch in watches:
        for folder in catalog.folders(watch):
            for name in folder.names:
                yield Entry(f"{folder.path}/{name}", watch, folder)


def entries_at(paths: Iterable[str], watches: Sequence[Watch]) -> Iterator[Entry]:
    """Yield index entries for changed files, and for their sessions' logs, whose titles they may hold."""
    found: dict[Path, Watch] = {}
    for path in map(Path, paths):
        for watch in watches:
            if path.is_relative_to(watch.path) and covers(watch, path):
                found |= {path: watch, belonging_of(watch, path).owner: watch}
    return (Entry(os.fspath(path), watch, None) for path, watch in found.items())


class Summary(NamedTuple):
    """The facts that a listing shows of one log."""

    state: str
    mtime: float
    history_size: int
    source_size: int
    archive_size: int
    part_size: int  # The archive's parts take so much of `archive_size`.
    is_in_place: bool
    pinned: bool
    generations: int
    unfinished: bool
    diverted: bool
    problem: str
    was_deleted: bool
    profile: str
    # The remaining fields are known only once the log has been read.
    title: str = ""
    project: str = ""
    lines: int | None = None
    unarchived: int = 0  # the bytes that must be read to count its lines
    first_line: int = 1
    gap: bool = False
    missing_size: int = 0
    unexplained_lean: bool = False
    older_version: bool = False
    has_messages: bool = True
    has_conversation: bool = True  # The user asked something of the model, beyond a greeting.

    @property
    def may_be_cached(self) -> bool:
        """Return whether the summary depends only on the log and its archive.

        Only then does every change to it show in the entry's key, so that it can be cached.
        """
        return not (self.unfinished or self.problem or self.part_size)

    def encode(self) -> str:
        """Return the summary as a JSON list, less the fields at its end that have their default values."""
        values = list(self)
        while values[-1] == self._field_defaults.get(self._fields[len(values) - 1], ()):
            values.pop()
        return json.dumps(
            [int(each) if isinstance(each, bool) else each for each in values], separators=(",", ":")
        )

    @classmethod
    def decode(cls, text: str) -> Self:
        values = json.loads(text)
        for at in _FLAGS:
            if at < len(values):
                values[at] = bool(values[at])
        return cls(*values)


_FLAGS = [at for at, kind in enumerate(Summary.__annotations__.values()) if kind is bool]


def summarise(entry: Entry, count_up_to: float, *, only_facts: bool = False) -> Summary | None:
    """Return the summary of a log, or None if the log does not exist.

    Its lines are counted only if that takes reading at most `count_up_to` bytes. With `only_facts`, the
    fields that take reading the log, such as the title, keep their defaults.
    """
    log, summary = entry.log, None
    if entry.is_conversation and not only_facts:
        with suppress(OSError, RolloutdError):
            history = entry.history()
            facts, gaps = log.facts_of(history.view), history.gaps()
            unarchived, unexplained_lean = (
                0 if facts.archive.is_packed else sum(tail.size for tail in history.tails),
                history.has_unexplained_lean(),
            )
            summary = _of_facts(facts)._replace(
                profile=history.profile().name,
                unarchived=unarchived,
                first_line=history.first.lines + 1,
                gap=gaps.any or unexplained_lean,
                missing_size=gaps.missing,
                unexplained_lean=unexplained_lean,
            )
            summary = summary._replace(
                title=title_of(history), project=project_of(history), older_version=history.has_older_version
            )
            if entry.watch.profile.use == Use.RESUMED and not entry.belonging.is_side_file:
                asked = any(prompts_in(history))
                summary = summary._replace(
                    has_conversation=asked, has_messages=asked or has_messages(history)
                )
            if unarchived <= count_up_to and not facts.damaged:
                summary = summary._replace(lines=history.count_lines() - history.first.lines)
    return summary or (_of_facts(found) if (found := log.listed_facts()) else None)


def _of_facts(facts: Facts) -> Summary:
    return Summary(
        state=facts.condition.value,
        mtime=facts.last_written,
        history_size=facts.history_size,
        source_size=facts.source_bytes,
        archive_size=facts.archive.allocated,
        part_size=facts.archive.in_parts,
        is_in_place=facts.stamp is not None,
        pinned=facts.pinned,
        generations=facts.archive.generation,
        unfinished=facts.change is not None,
        diverted=facts.diverted,
        problem=facts.problem.message if facts.problem else "",
        was_deleted=facts.was_deleted,
        profile=facts.archive.profile,
    )
