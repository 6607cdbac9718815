"""Finds a session by its id, or by a part of its id or title.

Sessions that are gone take part in the search. So a name that has meant one of them is an error, and never
comes to mean whichever session is the next best match.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents import GENERIC
from rolloutd.agents.agent import IMPORT_CONFLICT, Agent
from rolloutd.errors import AmbiguousError, NotFoundError, RolloutdError
from rolloutd.history.contents import is_archive_conflict
from rolloutd.history.deletions import RECORD_NAME, read_deletions, read_renames
from rolloutd.history.names import distinct_ids
from rolloutd.sessions.inventory import listings, unwatched
from rolloutd.sessions.session import Session, has_other_lines, ids_of, recency_of, sessions_among
from rolloutd.watch import Watch

_CANDIDATES_SHOWN = 20


class _Gone(NamedTuple):
    path: Path
    agent: Agent
    fate: str

    def error(self, argument: str) -> NotFoundError:
        log = stores.log_for(self.path)
        damaged = log.names.damaged_prefix
        kept = (
            each for each in log.leftovers() if each.name.startswith(damaged) or is_archive_conflict(each)
        )
        return NotFoundError(
            f"{argument}: this session was {self.fate}. See `rolloutd ls --deleted`."
            + "".join(f" A copy of its archive stays until you delete {each}." for each in kept)
        )


def refuse_if_gone(argument: str, source: Path) -> None:
    """For an argument that may be a path. A namesake in another folder is not what was meant."""
    gone = list[_Gone]()
    with suppress(OSError, RolloutdError):
        gone += _recorded_in(source.parent, stores.archive_folder_of(source.parent), GENERIC)
    if fates := [each for each in gone if each.path == source]:
        raise fates[-1].error(argument)


def find_by_name(
    argument: str, watches: Sequence[Watch], *, by_title: bool, whole: bool, destroys: bool
) -> Session:
    """Only where a command neither takes the `whole` session nor `destroys` does it choose among copies."""
    folders = [(watch, list(listings(watch))) for watch in (*watches, *unwatched(watches))]
    every = sessions_among(folders)
    sessions = [each for each in every if each.is_conversation]
    gone = [
        entry
        for watch, found in folders
        for each in found
        if each.archive_folder / RECORD_NAME in each.own
        for entry in _recorded_in(each.folder, each.archive_folder, watch.profile)
    ]
    ids, last_part = ids_of(sessions), argument.rpartition("/")[2]
    others = ((each, member) for each in every for member in each.members[1 if each.is_conversation else 0 :])
    single = [each.named_by(member) for each, member in others if last_part in member.log.source.name]
    is_path = ".jsonl" in argument or argument.startswith(("/", "./", "../", "~"))

    def candidates() -> Iterator[list[Session]]:
        """Best first."""
        yield [each for each in sessions if argument == ids[each.log.source]]
        named = [each for each in gone if _is_whole_name(argument, each.path, each.agent)]
        was_an_id = destroys and any(last_part == each.agent.id_at(each.path) for each in named)
        found = [each for each in sessions if _answers_to(each, argument)]
        if was_an_id:
            found = [each for each in found if last_part == each.id]
        yield found if whole or destroys else _latest_copy(found)
        if not (named and destroys):
            yield [each for each in single if _answers_to(each, argument)]
        if named:
            raise named[-1].error(argument)
        if destroys and is_path:
            return
        found = [
            each for each in sessions if argument in each.log.source.name or argument in ids[each.log.source]
        ]
        # A branch's name holds all of its trunk's id.
        yield [each for each in found if destroys or IMPORT_CONFLICT not in each.log.source.name] or found
        meant = _gone_with_part(argument, gone, sessions)
        if meant and destroys:
            raise meant.error(argument)
        yield [each for each in single if argument == last_part and each.watch.matches(each.log.source.name)]
        if by_title and not (is_path or meant):
            yield [each for each in sessions if argument.casefold() in each.title().casefold()]

    found = next(filter(None, candidates()), None)
    if found is None:
        raise NotFoundError(
            f"{argument}: no such file or folder, and no session's {'id or title' if by_title else 'id'} "
            "contains it. See `rolloutd ls`, or `rolloutd ls --deleted`."
        )
    if len(found) > 1:
        shown = [f"{each.log.source}  {each.title()}".rstrip() for each in found[:_CANDIDATES_SHOWN]]
        raise AmbiguousError(argument, shown, len(found))
    return found[0]


def _latest_copy(found: list[Session]) -> list[Session]:
    """Of one chat's copies in several projects, the latest, if it has every line. Otherwise all of them."""
    alike = {(each.watch, each.resume_id, each.log.source.name) for each in found}
    if len(found) < 2 or len(alike) > 1 or not found[0].resume_id:
        return found
    ranks = [recency_of(each.log) for each in found]
    latest = [each for each, rank in zip(found, ranks, strict=True) if rank == max(ranks)]
    has_all = not any(has_other_lines(each.log, latest[0].log) for each in found if each not in latest)
    return latest if has_all else found


def _answers_to(session: Session, argument: str) -> bool:
    agent, log = session.watch.profile, session.log

    def read_head() -> bytes:
        with suppress(OSError, RolloutdError), log.history() as history:
            return next(history.glimpse(), b"")
        return b""

    return _is_whole_name(argument, log.source, agent) and not agent.disowns(
        argument.rpartition("/")[2], read_head
    )


def _is_whole_name(argument: str, source: Path, agent: Agent) -> bool:
    """It may have some of its folders before it, as in `run-7/events`."""
    folder, _, name = argument.rpartition("/")
    return (
        bool(name)
        and agent.answers_to(source, name)
        and str(source.parent).endswith(f"/{folder.lstrip('/')}" if folder else "")
    )


def _gone_with_part(argument: str, gone: list[_Gone], sessions: list[Session]) -> _Gone | None:
    """Going by the ids that they had among the sessions that are left, which may include folders."""
    ids = distinct_ids(
        {each.path: each.agent.id_at(each.path) for each in gone}
        | {each.log.source: each.id for each in sessions}
    )
    return next(
        (each for each in reversed(gone) if argument in each.path.name or argument in ids[each.path]), None
    )


def _recorded_in(folder: Path, archive_folder: Path, agent: Agent) -> Iterator[_Gone]:
    for old, new in read_renames(archive_folder).items():
        yield _Gone(folder / old, agent, f"renamed to {new}")
    for deletion in read_deletions(folder, archive_folder):
        yield _Gone(deletion.path, agent, "deleted")
