"""A session's title and project, from as few of its lines as will do."""

from rolloutd.archive.lines import split_lines
from rolloutd.history.reader import History
from rolloutd.jsonline import as_dict, as_text, glance
from rolloutd.text import printable, shorten

RULES = 1  # an archive's title is read anew if it was made by earlier ones

_FIRST_LOOK, _LAST_LOOK = 256 << 10, 8 << 20
_END = 64 << 10


def title_of(history: History) -> str:
    state = history.state
    if given := history.profile().title_outside(str(history.view.names.source)):
        return printable(shorten(given, 80))
    if history.has_older_version:
        return read_title(history)
    may_be_outdated = history.profile().writing.is_titled_late and not (
        state.sealed and history.size == state.end.size
    )
    is_current = state.title_rules == RULES and (state.sealed or state.title) and not may_be_outdated
    return state.title if is_current or (state.title and state.first.lines) else read_title(history)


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
    """The folder that the agent was started in, where one of the first lines says."""
    size = 0
    for line in split_lines(history.glimpse(), _LAST_LOOK):
        data = glance(line) if b'"cwd"' in line else {}
        holders = (data, as_dict(data.get("payload")), as_dict(data.get("data")))
        if folder := next(filter(None, (as_text(each.get("cwd")) for each in holders)), ""):
            return folder if "\0" not in folder else ""
        if (size := size + len(line)) > _FIRST_LOOK:
            break
    return ""
