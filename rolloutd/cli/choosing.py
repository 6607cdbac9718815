"""Turns the words given to `resume` or `show` into one session, with the picker's help at a terminal."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from rolloutd.actions.search import open_searcher, session_meant
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.sessions import Session
from rolloutd.cli.options import socket_path
from rolloutd.cli.output import DeclinedError, progress_if_slow
from rolloutd.errors import AmbiguousError, NotFoundError, UsageError
from rolloutd.search.query import split_query
from rolloutd.search.ranking import Wanted
from rolloutd.text import local_time


class Choice(NamedTuple):
    session: Session
    words: Sequence[str]  # It was found by these.


def choose_session(catalog: Catalog, words: Sequence[str], wanted: Wanted, command: str) -> Choice:
    """Return the one session that the words mean. Failing that, let a user at a terminal pick from a list."""
    found = session_meant(catalog, words, wanted, socket_path(), progress_if_slow) if words else []
    if isinstance(found, Session):
        return Choice(found, words)
    query = " ".join(f'"{each}"' if " " in each and '"' not in each else each for each in words)
    if sys.stdin.isatty() and sys.stderr.isatty():
        from rolloutd.cli.picker import pick  # Its library takes a tenth of a second to load.

        if picked := pick(
            open_searcher(catalog, socket_path(), progress_if_slow), wanted, query, f"{command}s"
        ):
            return Choice(catalog.session_at(picked[0].path), split_query(picked[1]))
        raise DeclinedError("Nothing was changed.")
    if not words:
        raise UsageError(f"There is no terminal to choose on. Give `rolloutd {command}` an id or some words.")
    if found:
        rows = [f"{each.id}  {local_time(each.summary.mtime)}  {each.summary.title}" for each in found]
        raise AmbiguousError(" ".join(words), rows, len(rows), "Give more words, or one of these ids:")
    which = "no session of an agent that can resume" if command == "resume" else "no session"
    raise NotFoundError(
        f"{' '.join(words)}: {which} has that id, or all those words. "
        "`rolloutd search` has close matches, and `rolloutd grep` sees all of tools' output."
    )
