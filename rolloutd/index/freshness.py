"""Brings the whole index up to date. A daemon can say what has changed, which spares a look at every log."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rolloutd.errors import RolloutdError
from rolloutd.fs import disk
from rolloutd.heartbeat import Progress
from rolloutd.index.entries import entries_at, entries_in
from rolloutd.index.tables import Index
from rolloutd.sessions.inventory import unwatched
from rolloutd.system.client import ask
from rolloutd.watch import Watch, fingerprint


def bring_up_to_date(index: Index, watches: Sequence[Watch], socket: Path, progress: Progress) -> None:
    others = unwatched(watches)
    lists = repr([disk.stamp(path) for each in watches for path in each.profile.title_lists(each.path)])
    changed = _changed_since(index, watches, socket) if index.setting("title_lists") == lists else None
    if changed is None:
        index.forget_all_but(entries := list(entries_in([*watches, *others])))
    else:
        entries = list(entries_in(others))
        index.forget_all_but(entries, sparing=[each.path for each in watches])
        entries += entries_at([*changed, *_not_cached(index)], watches)
    index.refresh(entries, progress)
    index.note("title_lists", lists)
    index.note("watches", fingerprint(watches))


def _changed_since(index: Index, watches: Sequence[Watch], socket: Path) -> list[str] | None:
    """None unless a daemon has watched these very folders ever since this very index was complete."""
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
