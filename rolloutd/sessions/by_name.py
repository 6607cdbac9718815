"""Finds a session by its id, or by a part of its id or title."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rolloutd.agents.agent import IMPORT_CONFLICT, Agent
from rolloutd.errors import AmbiguousError, NotFoundError
from rolloutd.history.deletions import RECORD_NAME, read_deletions, read_renames
from rolloutd.history.listing import Listing
from rolloutd.sessions.inventory import listings, unwatched
from rolloutd.sessions.session import Session, ids_of, sessions_among
from rolloutd.watch import Watch

_CANDIDATES_SHOWN = 20


def find_by_name(argument: str, watches: Sequence[Watch], *, by_title: bool, destroys: bool) -> Session:
    if not destroys:
        watches = [*watches, *unwatched(watches)]
    folders = [(watch, list(listings(watch))) for watch in watches]
    every = sessions_among(folders)
    sessions = [each for each in every if each.is_conversation]
    ids, gone = ids_of(sessions), list(_gone(folders))
    last_part = argument.rpartition("/")[2]
    others = ((each, member) for each in every for member in each.members[1 if each.is_conversation else 0 :])
    single = [each.named_by(member) for each, member in others if last_part in member.log.source.name]
    is_path = ".jsonl" in argument or argument.startswith(("/", "./", "../", "~"))

    def candidates() -> Iterator[list[Session]]:
        """Best first."""
        yield [each for each in sessions if argument == ids[each.log.source]]
        for group in (sessions, single):
            yield [each for each in group if _is_whole_name(argument, each.log.source, each.watch.profile)]
        for path, agent, fate in gone:
            if _is_whole_name(argument, path, agent):
                raise NotFoundError(f"{argument}: this session was {fate}. See `rolloutd ls --deleted`.")
        if not (destroys and is_path):
            found = [
                each
                for each in sessions
                if argument in each.log.source.name or argument in ids[each.log.source]
            ]
            # A branch's name holds all of its trunk's id.
            yield [each for each in found if destroys or IMPORT_CONFLICT not in each.log.source.name] or found
            yield [
                each for each in single if argument == last_part and each.watch.matches(each.log.source.name)
            ]
        # A missing file, or a session that is gone, must not come to mean another whose title mentions it.
        if by_title and not is_path and not any(argument in path.name for path, _, _ in gone):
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


def _is_whole_name(argument: str, source: Path, agent: Agent) -> bool:
    """It may have some of its folders before it, as in `run-7/events`."""
    folder, _, name = argument.rpartition("/")
    return (
        bool(name)
        and agent.answers_to(source, name)
        and str(source.parent).endswith(f"/{folder.lstrip('/')}" if folder else "")
    )


def _gone(folders: list[tuple[Watch, list[Listing]]]) -> Iterator[tuple[Path, Agent, str]]:
    """The logs that the records know of, each with what became of it."""
    for watch, found in folders:
        for each in (each for each in found if each.archive_folder / RECORD_NAME in each.own):
            for old, new in read_renames(each.archive_folder).items():
                yield each.folder / old, watch.profile, f"renamed to {new}"
            for deletion in read_deletions(each.folder, each.archive_folder):
                yield deletion.path, watch.profile, "deleted"
