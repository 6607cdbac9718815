"""Makes a session of its own out of turns that an agent would not go on from, so that they can be resumed.

Those are the turns on a branch that the agent has left, and the other copy of a session that went on
differently on two machines. The fork is a copy under a new id. The session that it comes from stays as it is.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from rolloutd import stores
from rolloutd.actions.show import messages_of
from rolloutd.agents.layout import IMPORT_CONFLICT
from rolloutd.archive.diff import split_lines
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.keys import agent_of
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.log.spots import marks_of
from rolloutd.platform import disk
from rolloutd.platform.scratch import write_atomically

_CHANGED = 8  # A fork's id differs from its origin's in so many digits at its start.


class Stranded(NamedTuple):
    """A conversation that the agent cannot resume where it is: the first so many lines of a log, or all."""

    log: Log
    lines: int | None = None


def stranded_with(session: Session, words: Sequence[str]) -> Stranded | None:
    """Return the turns that have these words, if resuming the session as it is would leave them out."""
    agent = agent_of(session.members[0])
    if not agent.resume_id(agent.trunk_of(session.log.source)):
        return None
    if IMPORT_CONFLICT in session.log.source.name:
        return Stranded(session.log)
    sides = [
        each.log
        for each in session.members[1:]
        if not each.is_side_file and each.log in session.other_sides()
    ]
    missing = set[str]()
    with suppress(OSError, RolloutdError), session.log.history() as history:
        if not (words and (sides or history.profile().abandoned_lines(history.lines()))):
            return None
        said = [(each.line, each.is_abandoned, _words_in(each.text, words)) for each in messages_of(history)]
        missing = set(words).difference(
            _words_in(session.title(), words), *(found for _, left, found in said if not left)
        )
        if lines := [line for line, _, found in said if found & missing]:
            return Stranded(session.log, _end_of_branch(history, lines[-1], [line for line, _, _ in said]))
    for side in sides:
        with side.history() as history:
            if any(_words_in(each.text, words) & missing for each in history.messages()):
                return Stranded(side)
    return None


def _words_in(text: str, words: Sequence[str]) -> set[str]:
    folded = text.casefold()
    return {each for each in words if each.casefold() in folded}


def _end_of_branch(history: History, line: int, messages: list[int]) -> int:
    """Return the last line at which the log could end with `line` still part of the conversation.

    A line stops being so when the conversation goes on from an earlier point. `messages` has the numbers of
    the lines that hold messages.
    """
    later, agent = sorted({each for each in messages if each >= line}), history.profile()

    def is_left(last: int) -> bool:
        return line in agent.abandoned_lines(islice(history.lines(), last))

    return later[max(0, bisect_left(later, True, key=is_left) - 1)]


def fork(catalog: Catalog, session: Session, stranded: Stranded) -> Session:
    """Copy turns that cannot be resumed into a new session in the agent's folder, and return that session.

    A copy that is there from an earlier time is not written again.
    """
    agent = agent_of(session.members[0])
    trunk = agent.trunk_of(stranded.log.source) if stranded.lines is None else stranded.log.source
    if agent is not session.watch.profile:  # It lies outside the agent's folder.
        trunk = agent.default_folders()[0] / agent.folder_for(trunk.name) / trunk.name
    old = agent.resume_id(trunk)
    with stranded.log.history() as history:

        def lines() -> Iterator[bytes]:
            kept = islice(split_lines(history.conversation(), LONGEST_PARSED_LINE), stranded.lines)
            return (each for each in kept if each != b"\n")

        new = xxh3_64_hexdigest((old + marks_of(lines())).encode())[:_CHANGED] + old[_CHANGED:]
        path = trunk.parents[1].joinpath(*(part.replace(old, new) for part in trunk.parts[-2:]))
        if not stores.log_for(path).exists():
            own_id = re.compile(rb'("(?:sessionId|session_id|thread_id|id)": ?")' + re.escape(old.encode()))
            disk.make_folders(path.parent)
            if agent.title_file and (about := trunk.with_name(agent.title_file)).is_file():
                write_atomically(
                    path.with_name(about.name), [about.read_bytes().replace(old.encode(), new.encode())]
                )
            write_atomically(
                path, (own_id.sub(lambda found: found[1] + new.encode(), each) for each in lines())
            )
    catalog.refresh()
    return catalog.session_at(path)
