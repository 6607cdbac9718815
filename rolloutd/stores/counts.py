"""Keeps other tools' totals right, by leaving a log's token counts where the log was.

ccusage reads only an agent's plain logs, so it would silently miss one that is compressed or freed. A file of
counts holds no conversation, and can always be made again from the history. So these files need no journal:
whatever a crash has left out, the next update adds.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd.agents.agent import Agent
from rolloutd.errors import RolloutdError
from rolloutd.heartbeat import Heartbeat, no_heartbeat
from rolloutd.jsonline import COUNTS, as_text, dump, glance
from rolloutd.log.reading.log import Log
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.lock import folder_lock
from rolloutd.platform.scratch import write_atomically
from rolloutd.policy.facts import Condition, Facts

# Each log's counts end in a line that starts like this, and that names the log and its size.
_TRAILER = b'{"rolloutd":"counts"'
_WORTH_ITS_OWN_FILE = 32 << 10  # Smaller counts share a file, since each takes whole blocks of the disk.
_SHARED = f"{COUNTS}.jsonl"


class _Counts(NamedTuple):
    history_size: object
    text: bytes


_File = dict[Path, _Counts]
"""The counts that one file holds, by the path of each log."""


def needs_counts(log: Facts) -> bool:
    """Return whether a log's token counts need their own file, as it is compressed or only archived."""
    return log.form in (Condition.FREED, Condition.COMPRESSED)


def update_counts(
    agent: Agent,
    logs: Iterable[Facts],
    log_at: Callable[[Path], Log],
    heartbeat: Heartbeat = no_heartbeat,
    *,
    found: Iterable[Path] = (),
    wait: bool = True,
) -> None:
    """Write token counts for logs that are compressed or only archived, and remove those of the others.

    A caller that gives all of a watch's logs also gives, in `found`, the files and folders of counts that it
    has seen. The counts of logs that are gone are then removed from those.
    """
    by_folder = defaultdict[Path, list[Facts]](list)
    for each in logs:
        if file := agent.counts_file(each.path):
            by_folder[file.parent].append(each)
    complete = {each if each.is_dir() else each.parent for each in found}
    for folder in sorted({*by_folder, *complete}):
        if _files_in(folder) or any(map(needs_counts, by_folder[folder])):
            disk.make_folders(state_folder())
            with folder_lock(state_folder(), name="counts.lock", wait=wait):
                before = {path: held for path in _files_in(folder) if (held := _read(path))}
                after = _still_right(before, by_folder[folder], are_all=folder in complete)
                present = {log for held in after.values() for log in held}
                for each in by_folder[folder]:
                    if needs_counts(each) and each.path not in present:
                        _add(after, agent, log_at(each.path), each.history_size)
                        heartbeat(0)
                _write(folder, before, after)


def _still_right(files: dict[Path, _File], logs: list[Facts], *, are_all: bool) -> dict[Path, _File]:
    """Return the saved token counts, less those of logs that have been restored, changed or deleted."""
    known = {each.path: each for each in logs}

    def stays(log: Facts | None, counts: _Counts) -> bool:
        if log is None:
            return not are_all
        return bool(log.problem) or (needs_counts(log) and log.history_size == counts.history_size)

    return {
        path: {log: counts for log, counts in held.items() if stays(known.get(log), counts)}
        for path, held in files.items()
    }


def _add(files: dict[Path, _File], agent: Agent, log: Log, history_size: int) -> None:
    """Read a log's token counts from its full content, and add them to `files`.

    A damaged log gets no counts, and `verify` reports it.
    """
    own = agent.counts_file(log.source)
    assert own
    trailer = {"rolloutd": "counts", "of": os.path.relpath(log.source, own.parent), "size": history_size}
    with suppress(RolloutdError), log.history() as history:
        text = b"".join(dump(each) + b"\n" for each in (*agent.counts_in(history.lines()), trailer))
        is_shared = agent.shares_counts and len(text) < _WORTH_ITS_OWN_FILE
        files.setdefault(own.with_name(_SHARED) if is_shared else own, {})[log.source] = _Counts(
            history_size, text
        )


def _write(folder: Path, before: dict[Path, _File], after: dict[Path, _File]) -> None:
    for path, held in after.items():
        if not held:
            disk.unlink(path)
        elif held != before.get(path):
            disk.make_folders(folder)
            write_atomically(path, (each.text for each in held.values()))
    if folder.name.startswith(COUNTS):
        with suppress(OSError):
            folder.rmdir()


def _files_in(folder: Path) -> list[Path]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    is_ours = folder.name.startswith(COUNTS)
    return [
        folder / each for each in names if each.endswith(".jsonl") and (is_ours or each.startswith(COUNTS))
    ]


def _read(path: Path) -> _File:
    """Return the token counts that are saved in a file, by the path of each log.

    A file that rolloutd did not write has none, and so is never deleted.
    """
    data, start, held = path.read_bytes(), 0, _File()
    while (at := data.find(_TRAILER, start)) >= 0 and (stop := data.find(b"\n", at) + 1):
        trailer = glance(data[at:stop])
        log = Path(os.path.normpath(path.parent / as_text(trailer.get("of"))))
        held[log], start = _Counts(trailer.get("size"), data[start:stop]), stop
    return held


def try_updating_counts(agent: Agent, logs: list[Log]) -> None:
    """Update the saved token counts of logs that a command has just changed.

    Errors are ignored, so as not to fail the command.
    """
    with suppress(OSError, RolloutdError):
        update_counts(
            agent,
            [log.facts() or Facts(log.source) for log in logs],
            {log.source: log for log in logs}.__getitem__,
        )
