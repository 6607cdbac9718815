"""Works out which bytes of a history make the full file: the one that would be there without rolloutd.

That is the log's current version (generation), unless it began with an edit of the shortened (lean) file.
Then it is the full lines that the lean file stood for, followed by whatever the agent has appended.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rolloutd.archive.diff import after_newlines, count_newlines
from rolloutd.archive.state import State
from rolloutd.errors import RefusedError
from rolloutd.log.reading.identity import continuation, is_edited_lean, says_it_is_lean
from rolloutd.log.reading.reader import EDITED, History
from rolloutd.log.reading.view import View
from rolloutd.platform.disk import File


class FullFile(NamedTuple):
    """The file that `restore` would write for a log, and whether it can replace the agent's file."""

    size: int
    chunks: Callable[[], Iterator[bytes]]
    is_in_place: bool  # whether the source already is this file
    warnings: list[str]  # about what this file lacks
    obstacle: str = ""  # why it cannot take the source's place


def full_file(history: History) -> FullFile:
    """Return the log as it would be on the disk without rolloutd.

    Raise if the archive is damaged, or if the agent's file is a shortened (lean) one whose full lines the
    archive cannot supply.
    """
    view, ranges, is_in_place = history.view, _ranges(history), _is_in_place(history)
    if view.damage:
        raise view.damage_error()
    if view.source and is_in_place and says_it_is_lean(view.source):
        raise RefusedError(f"{view.names.source}: this is a lean file, and {_where_its_lines_are(history)}")
    return FullFile(
        sum(stop - start for start, stop in ranges),
        lambda: (chunk for each in ranges for chunk in history.chunks(*each)),
        is_in_place,
        list(_warnings(history, ranges[0][0])),
        _obstacle(history),
    )


def end_of_edited_lines(file: File, state: State, stop: int) -> int:
    """Return the offset at which the agent's new lines begin in a shortened (lean) log that was edited.

    A lean form keeps one line for each full line, so any lines beyond that many are the agent's.
    """
    return after_newlines(
        file.chunks(0, stop), sum(end.lines - start.lines for start, end in state.full_file)
    )


def _has_fresh_edit(history: History) -> bool:
    """Return whether someone edited the shortened (lean) log, and the result is not yet fully archived."""
    state, source = history.state, history.view.source
    if source is None or history.view.displaced:
        return False
    if history.tails[-1].continues:
        return state.lean_edit is not None and state.lean_edit.resumes is None
    return is_edited_lean(source, state)


def _ranges(history: History) -> list[tuple[int, int]]:
    state = history.state
    ranges = [(start.size, end.size) for start, end in state.full_file]
    if _has_fresh_edit(history):
        tail = history.tails[-1]
        appended = tail.stop - max(tail.start, end_of_edited_lines(tail.file, state, tail.stop))
        return [*ranges, (history.size - appended, history.size)]
    if all(tail.continues for tail in history.tails):
        return [*ranges[:-1], (ranges[-1][0], history.size)]
    return [(history.generation_start, history.size)]


def _is_in_place(history: History) -> bool:
    state, cursor = history.state, history.state.source
    if history.view.source is None or state.lacks_lines or cursor.covers is not None or cursor.lean_size:
        return False
    return state.lean_edit is None or (bool(cursor.spans) and cursor.spans[0][0] < state.start.records)


def outlasts_its_history(view: View) -> bool:
    """Return whether the shortened (lean) log has lines that a trim has since deleted from the archive."""
    state, source = view.state, view.source
    if source is None or not state.first.records or state.start != state.first:
        return False
    return (
        sum(map(count_newlines, source.chunks(0, state.source.offset))) > state.end.lines - state.first.lines
    )


def _obstacle(history: History) -> str:
    view = history.view
    if view.source and not (continuation(view.source, view.state.source) or _has_fresh_edit(history)):
        return (
            "this is not the file that rolloutd left here, so it stays. "
            "`rolloutd cat` gives the archived lines followed by this file's"
        )
    if outlasts_its_history(view):
        return (
            "max_archive_size took its oldest lines, and this lean file is all that is left of them, "
            "so it stays. Restore the rest elsewhere, with -o FILE"
        )
    return ""


def _where_its_lines_are(history: History) -> str:
    state = history.state
    if state.generation == 1 or not state.gaps:
        archive = history.view.names.archive.name
        return f"no archive here has its full lines. Put the original {archive} beside it, then try again."
    return (
        "it was archived as it stood. What was there before is still in the archive: "
        f"`rolloutd cat --lines :{max(1, state.gaps[-1] - 1)}` gives it."
    )


def lost_lines(history: History, after: int) -> Iterator[str]:
    """Yield a warning if lines were lost from within one version of the log, later than line `after`.

    Damage that a repair has skipped leaves such a gap. Gaps where the log was overwritten are not reported.
    """
    state = history.state
    inner = state.gaps[: max(0, len(state.gaps) - state.generation + 1)]
    if lines := [str(line) for line in inner if line > after]:
        yield f"lines have been lost, and are missing before line {' and '.join(lines)}"


def _warnings(history: History, start: int) -> Iterator[str]:
    if EDITED in history.warnings():
        yield EDITED
    if history.state.lean_edit or _has_fresh_edit(history):
        yield (
            "its lean file was edited, and the full file does not have that edit: "
            "the archive still holds the text as it was"
        )
    if start == history.first.size > 0:
        yield f"max_archive_size took the lines before line {history.first.lines + 1}"
    elif start:
        yield "the agent has overwritten it before. This is its latest content; `rolloutd cat` has all of it"
    yield from lost_lines(history, history.state.start.lines)
