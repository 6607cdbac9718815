"""Opens the search index, which is only a cache, and brings it up to date.

A file beside the index records the size and date that rolloutd left it with, so that a change by anything
else is noticed. That file is empty while a process is at work, and so also after one was killed. In that
case, SQLite checks the index before it is used.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rolloutd import clock, stores
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.folders import is_old_name
from rolloutd.catalog.targets import unwatched
from rolloutd.errors import LockedError, RefusedError, RolloutdError
from rolloutd.heartbeat import Progress
from rolloutd.platform import disk
from rolloutd.platform.folders import cache_folders, index_file
from rolloutd.platform.lock import exclusive
from rolloutd.platform.sockets import ask
from rolloutd.search.entries import entries_at, entries_in
from rolloutd.search.tables import Index
from rolloutd.watch import Watch, fingerprint
from rolloutd.zstd import zstd

_Result = TypeVar("_Result")
# A process that has locked the index, and is not adding to it, is waited for so many seconds.
_PATIENCE = 5.0
_BUSY = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
)


def using_index(work: Callable[[Index], _Result], *, cached: bool = True) -> _Result:
    """Call `work` with the index, and return its result.

    An index in memory is used if `cached` is false, or if the one on disk cannot be used. After a failure
    `work` may be called again, so it must not print.
    """
    for _ in range(2 if cached else 0):
        try:
            with _opened(index_file()) as index:
                return work(index)
        except _UnavailableError:
            break
        except (sqlite3.DatabaseError, zstd.ZstdError, ValueError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY or not _discard(index_file()):
                break
    with closing(sqlite3.connect(":memory:")) as database:
        return work(Index(database))


def detached(index: Index) -> Index:
    """Return a second handle on the index, which can be read at leisure and keeps no other command out."""
    index.finish()
    database = sqlite3.connect(
        f"{index_file().as_uri()}?mode=ro" if index.is_on_disk else ":memory:", uri=True
    )
    if not index.is_on_disk:
        index.database.backup(database)
    return Index(database)


def forget(paths: Iterable[Path], and_any_with: Callable[[str], bool] | None = None) -> None:
    """Remove these logs from the index, along with any log whose cached text `and_any_with` accepts.

    The index may still have a log under its path from before a move, so all logs that are gone are removed
    too. If the removal fails, the whole index is deleted.
    """
    names = list(map(str, paths))

    def take_out(index: Index) -> None:
        gone = filter(_is_gone, index.paths())
        index.forget([*names, *gone, *(index.logs_with(and_any_with) if and_any_with else ())])

    if names or and_any_with:
        look_again(take_out)


def look_again(after: Callable[[Index], None] = lambda _: None) -> None:
    """Make the next query look at every log, because some have changed in a way that a daemon does not see.

    `after` is first called with each index that exists. An index that cannot be updated is deleted.
    """
    for file in filter(os.path.lexists, map(index_file, cache_folders())):
        try:
            with _opened(file) as index:
                after(index)
                index.note("watches", "")
        except (_UnavailableError, sqlite3.DatabaseError, zstd.ZstdError, ValueError):
            if not _discard(file):
                raise RolloutdError(
                    f"{file}: this cache may still hold the text, and cannot be deleted. Delete it yourself."
                ) from None


def _is_gone(path: str) -> bool:
    with suppress(OSError, RolloutdError):
        return not (os.path.lexists(path) or stores.log_for(Path(path)).exists())
    return True


class _UnavailableError(Exception):
    pass


def _stamp_file(file: Path) -> Path:
    return file.with_suffix(".sum")


def _discard(file: Path) -> bool:
    with suppress(OSError):
        for each in (file, Path(f"{file}-journal"), _stamp_file(file)):
            disk.unlink(each)
        return True
    return False


def _stamp(file: Path) -> str:
    with disk.open_file(file) or disk.create(file) as opened:
        return repr(tuple(opened.stamp()))


@contextmanager
def _opened(file: Path) -> Iterator[Index]:
    with ExitStack() as held:
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            _lock(file, held)
            expected = _stamp_file(file).read_text(errors="replace") if _stamp_file(file).exists() else None
            if _stamp(file) != expected != "":
                _discard(file)
                _stamp(file)
            _stamp_file(file).write_text("")
        except (OSError, RefusedError):
            raise _UnavailableError from None
        database = sqlite3.connect(file, timeout=0.5)
        try:
            if expected == "" and database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails its check")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA cache_size = -32000")
            yield (index := Index(database))
            index.finish()
        finally:
            database.close()
            with suppress(OSError, RefusedError):
                _stamp_file(file).write_text(_stamp(file))


def _lock(file: Path, held: ExitStack) -> None:
    """Take the index's lock, waiting for as long as another process is seen to be adding to the index."""
    seen, since = disk.stamp(file), clock.monotonic()
    while clock.monotonic() - since < _PATIENCE:
        with suppress(LockedError):
            return held.enter_context(exclusive(file.with_suffix(".lock"), wait=False))
        clock.sleep(0.02)
        if (now := disk.stamp(file)) != seen:
            seen, since = now, clock.monotonic()
    raise _UnavailableError


def bring_up_to_date(index: Index, catalog: Catalog, socket: Path, progress: Progress) -> None:
    watches, others = catalog.watches, unwatched(catalog.watches)
    lists = repr([disk.stamp(path) for each in watches for path in each.profile.title_lists(each.path)])
    changed = _changed_since(index, watches, socket) if index.setting("title_lists") == lists else None
    if changed is None:
        index.forget_all_but(entries := list(entries_in(catalog, [*watches, *others])))
    else:
        entries = list(entries_in(catalog, others))
        index.forget_all_but(entries, only_in=[each.path for each in others])
        for entry in entries_at([*changed, *_not_cached(index)], watches):
            index.forget([entry.path]) if is_old_name(entry.watch, entry.log) else entries.append(entry)
    index.refresh(entries, progress)
    index.note("title_lists", lists)
    index.note("watches", fingerprint(watches))


def _changed_since(index: Index, watches: Sequence[Watch], socket: Path) -> list[str] | None:
    """Ask the daemon for the paths of the logs that have changed since the index was last complete.

    Return None unless a daemon has watched these same folders for all of that time.
    """
    with suppress(OSError, RolloutdError):
        reply = ask(socket, "changes")
        if reply["build"] == index.setting("build") and reply["watches"] == index.setting(
            "watches"
        ) == fingerprint(watches):
            return list(reply["paths"])
    return None


def _not_cached(index: Index) -> list[str]:
    rows = index.rows("SELECT path FROM logs WHERE key IS NULL OR key != content_key")
    return [os.fsdecode(path) for (path,) in rows]
