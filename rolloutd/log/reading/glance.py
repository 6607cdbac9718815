"""Reads a few facts from a log without reading all of it: its title, its dates and the files it points to.

A log points to a file when its agent saves a long tool result there, and tells the model where. A fork copies
that line, and so goes on pointing into its parent's folder.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

from rolloutd.agents.places import Use
from rolloutd.archive.diff import split_lines
from rolloutd.errors import RolloutdError
from rolloutd.jsonline import LONGEST_PARSED_LINE
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.platform import disk
from rolloutd.text import printable, shorten

RULES = 2  # The title in an archive is read anew if it was worked out by earlier rules.

TITLE_WIDTH, _SHARED_TITLE = 80, 20
_FIRST_LOOK, _LAST_LOOK = 256 << 10, 8 << 20
_DATED_END = 64 << 10
_TIME = re.compile(rb'"(?:startedAt|timestamp|createdAt|at|ts)": ?"(\d{4}-\d\d-\d\dT[\d:.+Z-]{8,30})"')
_LONGEST_PATH = 4096


def title_of(history: History) -> str:
    """Return a session's title.

    Where two copies of a session have diverged, the title of the other side ends with its last prompt, to
    tell the two apart.
    """
    agent, title = history.profile(), _own_title(history)
    if agent.use == Use.RESUMED and agent.is_branch(history.view.names.source):
        last = "".join(deque(prompts_in(history), 1))
        return printable(shorten(f"{shorten(title, _SHARED_TITLE)}, other side: {last}", TITLE_WIDTH))
    return title


def _own_title(history: History) -> str:
    """Return a log's title, without the suffix that tells two diverged copies of a session apart.

    A recompressed (sealed) archive stores the title, so that usually no line need be read.
    """
    state = history.state
    if given := history.profile().title_outside(str(history.view.names.source)) or _kept_title(history):
        return printable(shorten(given, TITLE_WIDTH))
    if history.has_older_version:
        return read_title(history)
    may_be_outdated = history.profile().title_marks and not (state.sealed and history.size == state.end.size)
    has_none = state.sealed and state.profile == history.profile().name  # another profile may find one
    is_current = state.title_rules == RULES and (has_none or state.title) and not may_be_outdated
    return state.title if is_current or (state.title and state.first.lines) else read_title(history)


def _kept_title(history: History) -> str:
    """Return the title from the archive of the agent's title file, if that file is gone.

    In any other case, return an empty string.
    """
    profile, own = history.profile(), history.view.names
    if not profile.title_file or os.path.lexists(own.source.with_name(profile.title_file)):
        return ""
    with suppress(OSError, RolloutdError), history.sibling(profile.title_file) as kept:
        return profile.title_in_file(b"".join(kept.chunks(kept.generation_start)))
    return ""


def read_title(history: History) -> str:
    """Return the title that any of the log's lines gives the session, or else the user's first real words."""
    agent = history.profile()
    given = agent.given_title(agent.title_lines(partial(_lines_with, history)))
    return printable(shorten(given or opening_of(history), TITLE_WIDTH))


def opening_of(history: History) -> str:
    """Return the user's first real words, reading as few lines as will do."""
    profile, lines, size, enough = history.profile(), [], 0, _FIRST_LOOK
    for line in split_lines(history.glimpse(), _LAST_LOOK):
        lines.append(line)
        if (size := size + len(line)) >= enough:
            if (opening := profile.opening_of(lines)) or size >= _LAST_LOOK:
                return opening
            enough = 4 * size
    return profile.opening_of(lines)


def _lines_with(history: History, marks: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the lines that contain any of the byte strings in `marks`, without splitting the rest."""
    rest = b""
    for chunk in chain(history.glimpse(), [b"\n"]) if marks else ():
        data = rest + chunk
        end, starts = data.rfind(b"\n") + 1, set[int]()
        for mark in marks if end else ():
            at = 0
            while (at := data.find(mark, at, end)) >= 0:
                starts.add(data.rfind(b"\n", 0, at) + 1)
                at = data.find(b"\n", at)
        yield from (data[start : data.find(b"\n", start) + 1] for start in sorted(starts))
        rest = data[end:][-_LAST_LOOK:]


def has_messages(history: History) -> bool:
    """Return whether the user or the model said anything in a log.

    A log with only the agent's own records is a stub.
    """
    return any(each.role in ("user", "assistant") for each in history.messages())


def prompts_in(history: History) -> Iterator[str]:
    """Yield what the user has asked of the model, reading no further than the caller goes."""
    from rolloutd.agents.conversation.prompts import real_prompts  # Most commands read no conversation.

    return real_prompts(history.messages())


def project_of(history: History) -> str:
    """Return the folder that the agent was started in, or an empty string if that is not known.

    It is read from another of the agent's files, or else from the log's first lines.
    """
    profile, size = history.profile(), 0
    folder = profile.project_outside(history.view.names.source)
    may_be_inside = profile.writing.names_its_project and not folder
    for line in split_lines(history.glimpse(), _LAST_LOOK) if may_be_inside else ():
        if (folder := profile.project_in(line)) or (size := size + len(line)) > _FIRST_LOOK:
            break
    return folder if "\0" not in folder else ""


def time_in(line: bytes) -> str:
    """Return the first timestamp near either end of a line, or an empty string if there is none."""
    found = _TIME.search(line, 0, _DATED_END) or _TIME.search(line, max(0, len(line) - _DATED_END))
    return found[1].decode() if found else ""


def last_time_in(log: Log) -> float:
    """Return the last timestamp in a log's final lines, as Unix time, or 0 if they have none."""
    with suppress(OSError, RolloutdError, ValueError, OverflowError), log.history() as history:
        times = _TIME.findall(history.ending(_DATED_END))
        return datetime.fromisoformat(times[-1].decode()).timestamp() if times else 0
    return 0


def seconds_of(time: str) -> int | None:
    with suppress(ValueError, OverflowError, OSError):
        return int(datetime.fromisoformat(time).timestamp())
    return None


def paths_under(root: Path, chunks: Iterable[bytes]) -> set[Path]:
    """Return the paths under `root` that this text names."""
    start = os.fsencode(root) + b"/"
    pattern = re.compile(re.escape(start) + rb"[\w@./-]*[\w-]")
    lines = (line for line in split_lines(chunks, LONGEST_PARSED_LINE) if start in line)
    return {Path(os.fsdecode(each)) for line in lines for each in pattern.findall(line)}


class Pointers:
    """Finds the paths that transcripts mention, and remembers them so as to read only new lines next time."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[disk.Stamp, set[Path]]] = {}

    def of(self, transcript: Path, root: Path) -> set[Path]:
        with suppress(OSError, RolloutdError):
            if file := disk.open_file(transcript):
                with file:
                    now, (then, found) = file.stamp(), self._known.get(transcript, (None, set()))
                    if now != then:
                        has_grown = then is not None and then.inode == now.inode and then.size < now.size
                        start = max(0, then.size - _LONGEST_PATH) if then and has_grown else 0
                        found = paths_under(root, file.chunks(start, now.size)) | (found if start else set())
                        self._known[transcript] = now, found
                    return found
        return set()
