"""Finds a session by a part of its id or title."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rolloutd.errors import AmbiguousError, NotFoundError, RolloutdError
from rolloutd.history.deletions import read_deletions
from rolloutd.history.names import distinct_ids
from rolloutd.history.reader import History
from rolloutd.history.title import title_of
from rolloutd.planning.inventory import listings, members
from rolloutd.watch import Watch

_CANDIDATES_SHOWN = 20


def find_by_name(argument: str, watches: Sequence[Watch], *, by_title: bool) -> Path:
    ids = distinct_ids(all_sources(watches))
    found = [path for path, name in ids.items() if argument in path.name or argument in name]
    exact = [path for path in found if argument in (path.name, path.stem, ids[path])]
    if len(exact) == 1 or len(found) == 1:
        return (exact or found)[0]
    if not found and by_title and _may_be_a_title(argument, watches):
        found = [path for path in ids if argument.casefold() in _title(path).casefold()]
        if len(found) == 1:
            return found[0]
    if not found:
        raise NotFoundError(
            f"{argument}: no such file or folder, and no session's id{' or title' * by_title} contains it. "
            "See `rolloutd ls`, or `rolloutd ls --deleted`."
        )
    candidates = [f"{path}  {_title(path)}".rstrip() for path in found[:_CANDIDATES_SHOWN]]
    raise AmbiguousError(argument, candidates, len(found))


def _may_be_a_title(argument: str, watches: Sequence[Watch]) -> bool:
    """A missing file, or a session that is gone, must not come to mean another whose title mentions it."""
    stores = {listing.store for watch in watches for listing in listings(watch)}
    deleted = (each.path.name for store in stores for each in read_deletions(store))
    is_path = ".jsonl" in argument or argument.startswith(("/", "./", "../", "~"))
    return not is_path and not any(argument in name for name in deleted)


def _title(source: Path) -> str:
    with suppress(OSError, RolloutdError), History(source) as history:
        return title_of(history)
    return ""


def all_sources(watches: Sequence[Watch]) -> list[Path]:
    return [path for watch in watches for path, _ in members(watch)]
