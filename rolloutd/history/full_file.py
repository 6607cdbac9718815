"""Which bytes of a history make the file that would be there without rolloutd.

That is the current generation, unless it began with an edit of the lean file. Then it is the full lines that
the lean file stood for, followed by whatever the agent has appended.
"""

from rolloutd.archive.lines import after_newlines
from rolloutd.archive.state import State
from rolloutd.fs.disk import File
from rolloutd.history.identity import is_edited_lean
from rolloutd.history.reader import History


def end_of_edited_lines(file: File, state: State, stop: int) -> int:
    """A lean form keeps every line, so any beyond that many are the agent's."""
    return after_newlines(
        file.chunks(0, stop), sum(end.lines - start.lines for start, end in state.full_file)
    )


def has_fresh_edit(history: History) -> bool:
    """Its lean file was edited, and none or only part of that is archived yet."""
    state, source = history.state, history.view.source
    if source is None or history.view.displaced:
        return False
    if history.tails[-1].continues:
        return state.lean_edit is not None and state.lean_edit.resumes is None
    return is_edited_lean(source, state)


def full_file(history: History) -> list[tuple[int, int]]:
    """As ranges of the history."""
    state = history.state
    ranges = [(start.size, end.size) for start, end in state.full_file]
    if has_fresh_edit(history):
        tail = history.tails[-1]
        appended = tail.stop - max(tail.start, end_of_edited_lines(tail.file, state, tail.stop))
        return [*ranges, (history.size - appended, history.size)]
    if all(tail.continues for tail in history.tails):
        return [*ranges[:-1], (ranges[-1][0], history.size)]
    return [(history.generation_start, history.size)]


def is_whole(history: History) -> bool:
    """Whether the source already is the full file."""
    state, cursor = history.state, history.state.source
    if history.view.source is None or state.lacks_lines or cursor.covers is not None or cursor.lean_size:
        return False
    return state.lean_edit is None or (bool(cursor.spans) and cursor.spans[0][0] < state.start.records)
