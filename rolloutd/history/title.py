"""A session's title and project, from as few of its lines as will do."""

import os
from contextlib import suppress
from functools import partial

from rolloutd.archive.lines import split_lines
from rolloutd.errors import RolloutdError
from rolloutd.history.names import Names
from rolloutd.history.reader import History
from rolloutd.history.view import View
from rolloutd.text import printable, shorten

RULES = 1  # an archive's title is read anew if it was made by earlier ones

_FIRST_LOOK, _LAST_LOOK = 256 << 10, 8 << 20
_END = 64 << 10


def title_of(history: History) -> str:
    state = history.state
    if given := history.profile().title_outside(str(history.view.names.source)) or _kept_title(history):
        return printable(shorten(given, 80))
    if history.has_older_version:
        return read_title(history)
    may_be_outdated = history.profile().writing.is_titled_late and not (
        state.sealed and history.size == state.end.size
    )
    has_none = state.sealed and state.profile == history.profile().name  # another profile may find one
    is_current = state.title_rules == RULES and (has_none or state.title) and not may_be_outdated
    return state.title if is_current or (state.title and state.first.lines) else read_title(history)


def _kept_title(history: History) -> str:
    """From the archive of the file that has the title, once that file is gone."""
    profile, own = history.profile(), history.view.names
    if not profile.title_file or os.path.lexists(source := own.source.with_name(profile.title_file)):
        return ""
    names = Names(source, own.archive_folder)
    with suppress(OSError, RolloutdError), History(names, partial(View, names)) as kept:
        return profile.title_in_file(b"".join(kept.chunks(kept.generation_start)))
    return ""


def read_title(history: History) -> str:
    profile, lines, size, enough = history.profile(), [], 0, _FIRST_LOOK
    last_lines = []
    if profile.writing.is_titled_late and history.size > _FIRST_LOOK:
        last_lines = history.ending(_END).splitlines(keepends=True)[1:]
    title = ""
    for line in split_lines(history.glimpse(), _LAST_LOOK):
        lines.append(line)
        if (size := size + len(line)) >= enough:
            if (title := profile.title_of(lines + last_lines)) or size >= _LAST_LOOK:
                break
            enough = 4 * size
    return printable(shorten(title or profile.title_of(lines + last_lines), 80))


def project_of(history: History) -> str:
    """The folder that the agent was started in, where another file or one of the first lines says."""
    profile, size = history.profile(), 0
    folder = profile.project_outside(history.view.names.source)
    may_be_inside = profile.writing.names_its_project and not folder
    for line in split_lines(history.glimpse(), _LAST_LOOK) if may_be_inside else ():
        if (folder := profile.project_in(line)) or (size := size + len(line)) > _FIRST_LOOK:
            break
    return folder if "\0" not in folder else ""
