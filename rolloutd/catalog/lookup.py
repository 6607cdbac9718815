"""Finds a session by its id, or by a part of its id or title.

Sessions that are gone take part in the search. So a name that has meant one of them is an error, and never
comes to mean whichever session is the next best match.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents import GENERIC
from rolloutd.agents.agent import Agent
from rolloutd.agents.layout import IMPORT_CONFLICT
from rolloutd.catalog.folders import ListedFolder
from rolloutd.catalog.sessions import (
    Session,
    distinct_ids,
    has_other_lines,
    ids_of,
    link_twins,
    recency_of,
    sessions_among,
)
from rolloutd.errors import AmbiguousError, NoSuchNameError, NotFoundError, RolloutdError
from rolloutd.log.reading.listing import read_deletions, read_renames
from rolloutd.log.reading.log import Log

_CANDIDATES_SHOWN = 20
_Matches = Iterator[list[Session]]


class Twins(Enum):
    """Says what a name stands for when it fits copies of one chat in several projects."""

    ALL = auto()  # The name stands for all the copies.
    LATEST = auto()  # It stands for the latest copy, if that has every line.
    NONE = auto()  # It is refused, since a command that deletes or overwrites needs the path of each.


class _Gone(NamedTuple):
    path: Path
    agent: Agent
    fate: str

    def error(self, argument: str) -> NotFoundError:
        kept = stores.log_for(self.path).copies_of_archive()
        return NotFoundError(
            f"{argument}: this session was {self.fate}. See `rolloutd ls --deleted`."
            + "".join(f" A copy of its archive stays until you delete {each}." for each in kept)
        )


def refuse_if_gone(argument: str, source: Path) -> None:
    """Raise NotFoundError if the log at `source` is on record as deleted or renamed.

    `source` is the argument taken as a path. A log with the same name in another folder is not what was
    meant, so the search must not go on to find one.
    """
    gone = list[_Gone]()
    with suppress(OSError, RolloutdError):
        gone += _recorded_in(source.parent, stores.records_of(source.parent), GENERIC, {})
    if fates := [each for each in gone if each.path == source]:
        raise fates[-1].error(argument)


def find_by_name(
    argument: str, known: "Known", *, by_title: bool, twins: Twins, destroys: bool
) -> list[Session]:
    """Return the one session that a name means, or all its copies in other projects too if wanted."""
    matches = chain(
        known.with_whole_name(argument, takes_latest=twins == Twins.LATEST, destroys=destroys),
        known.with_part_of_name(argument, by_title=by_title, destroys=destroys),
    )
    found = next(filter(None, matches), None)
    if found is None:
        raise NoSuchNameError(
            f"{argument}: no such file or folder, and no session's {'id or title' if by_title else 'id'} "
            "contains it. See `rolloutd ls`, or `rolloutd ls --deleted`."
        )
    if len(found) > 1 and not (twins == Twins.ALL and _are_twins(found)):
        shown = [f"{each.log.source}  {each.title()}".rstrip() for each in found[:_CANDIDATES_SHOWN]]
        advice = (
            "They are one chat's copies. Give the path of each that you mean:" if _are_twins(found) else ""
        )
        raise AmbiguousError(argument, shown, len(found), advice)
    return found


class Known:
    """Holds every session that exists or has gone, and searches them by name.

    Each search yields lists of matches, the best list first.
    """

    def __init__(self, folders: list[ListedFolder]) -> None:
        self._with_notes = sessions_among(folders)
        self._sessions = [each for each in self._with_notes if each.is_conversation]
        link_twins(self._sessions)
        self._ids = ids_of(self._sessions)
        self._gone = [
            entry
            for each in folders
            for entry in _recorded_in(each.path, each.listing.records, each.watch.profile, each.old_names)
        ]

    def with_whole_name(self, argument: str, *, takes_latest: bool, destroys: bool) -> _Matches:
        """Yield lists of the sessions that have the argument as a whole id or file name, the best list first.

        After the last list, raise NotFoundError if a session that is gone had that name.
        """
        name = _without_folders(argument)
        yield [each for each in self._sessions if argument == self._ids[each.log.source]]
        gone = [each for each in self._gone if _is_whole_name(argument, each.path, each.agent)]
        found = [each for each in self._sessions if _answers_to(each, argument)]
        if destroys and any(name == each.agent.id_at(each.path) for each in gone):
            # A name that was once a session's id is never taken as another file's stem.
            found = [each for each in found if name == each.id]
        yield _latest_copy(found) if takes_latest else found
        if not (gone and destroys):
            yield [each for each in self._single_files(name) if _answers_to(each, argument)]
        if gone:
            raise gone[-1].error(argument)

    def with_part_of_name(self, argument: str, *, by_title: bool, destroys: bool) -> _Matches:
        """Yield lists of the sessions whose id, file name or title contains the argument, best first.

        Titles are searched last, and only with `by_title`. Before that, raise NotFoundError if the argument
        fits a session that is gone.
        """
        is_path = ".jsonl" in argument or argument.startswith(("/", "./", "../", "~"))
        if destroys and is_path:
            return
        found = [
            each
            for each in self._sessions
            if argument in each.log.source.name or argument in self._ids[each.log.source]
        ]
        # A branch's name holds all of its trunk's id.
        yield [each for each in found if destroys or IMPORT_CONFLICT not in each.log.source.name] or found
        gone = self._gone_with_part(argument)
        if gone and destroys:
            raise gone.error(argument)
        yield [each for each in self._single_files(argument) if each.watch.matches(each.log.source.name)]
        if gone:
            raise gone.error(argument)
        if by_title and not is_path:
            yield [each for each in self._sessions if argument.casefold() in each.title().casefold()]

    def _single_files(self, part: str) -> list[Session]:
        """Return the subagent logs, copies, notes and such with `part` in their names, each as a session."""
        return [
            each.named_by(member)
            for each in self._with_notes
            for member in (each.members[1:] if each.is_conversation else each.members)
            if part in member.log.source.name
        ]

    def _gone_with_part(self, part: str) -> _Gone | None:
        """Return the last session on record as gone that had `part` in its file name or its id, or None.

        Its id is the one that it would have among the sessions that are left, which may include folders.
        """
        ids = distinct_ids(
            {each.path: each.agent.id_at(each.path) for each in self._gone}
            | {each.log.source: each.id for each in self._sessions}
        )
        latest_first = reversed(self._gone)
        return next((each for each in latest_first if part in each.path.name or part in ids[each.path]), None)


def _without_folders(argument: str) -> str:
    return argument.rpartition("/")[2]


def _are_twins(found: list[Session]) -> bool:
    return len(found) > 1 and all(each in found[0].twins for each in found[1:])


def _latest_copy(found: list[Session]) -> list[Session]:
    """Return only the latest of these sessions, if they are copies of one chat and it has every line.

    Otherwise return them all.
    """
    if not _are_twins(found):
        return found
    ranks = [recency_of(each.log) for each in found]
    latest = [each for each, rank in zip(found, ranks, strict=True) if rank == max(ranks)]
    has_all = all(_continues(latest[0], each.log) for each in found if each not in latest)
    return latest if has_all else found


def _continues(session: Session, copy: Log) -> bool:
    """Return whether the session has every line of this copy of its chat.

    If the chat has gone on in another format, the copy is compared with the file that it went on from, and
    must be no more recent than that file.
    """
    own = next((log for log in session.logs if log.source.name == copy.source.name), None)
    if own is None or has_other_lines(copy, own):
        return False
    return own is session.log or recency_of(copy) <= recency_of(own)


def _answers_to(session: Session, argument: str) -> bool:
    agent, log = session.watch.profile, session.log

    def read_head() -> bytes:
        with suppress(OSError, RolloutdError), log.history() as history:
            return next(history.glimpse(), b"")
        return b""

    name = _without_folders(argument)
    return _is_whole_name(argument, log.source, agent) and not agent.disowns(name, read_head)


def _is_whole_name(argument: str, source: Path, agent: Agent) -> bool:
    """Return whether the argument is a whole name of the log at `source`.

    The name may have some of the log's folders before it, as in `run-7/events`.
    """
    folder, _, name = argument.rpartition("/")
    return (
        bool(name)
        and agent.answers_to(source, name)
        and str(source.parent).endswith(f"/{folder.lstrip('/')}" if folder else "")
    )


def _recorded_in(folder: Path, records: list[Path], agent: Agent, renamed: dict[str, str]) -> Iterator[_Gone]:
    """Yield the logs of this folder that are known to have been renamed or deleted."""
    for old, new in (read_renames(records) | renamed).items():
        yield _Gone(folder / old, agent, f"renamed to {new}")
    for deletion in read_deletions(folder, records):
        yield _Gone(deletion.path, agent, "deleted")
