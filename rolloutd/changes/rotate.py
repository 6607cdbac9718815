"""Step 1 of rotation: archive the source, verify it, and write what the method leaves in its place."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from rolloutd.archive import transitions
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import start_generation
from rolloutd.changes.replacement import (
    Replacement,
    archive_closed_source,
    archive_open_source,
    swap_in,
    trusted_stamp,
)
from rolloutd.changes.swap import Rewrite
from rolloutd.errors import BusyError, RefusedError
from rolloutd.fs.disk import File
from rolloutd.history.full_file import outlasts_its_history
from rolloutd.history.identity import LEAN_PART, MismatchError, compare
from rolloutd.history.reader import offset_after_newline
from rolloutd.planning.policy import Pace

Content = Callable[[Edit, Iterator[bytes]], Iterable[bytes]]
"""Makes the new file from the previous lean file and the lines since. It need not read them all."""


def rotate(edit: Edit, content: Content, pace: Pace) -> Rewrite | None:
    """None where the source stays, as it does if rotating would free under a quarter of it."""
    source = edit.view.source
    if source is None or edit.state.swap:
        return None
    for _ in range(2):
        with suppress(MismatchError):
            return _rotate(edit, source, content, pace)
        start_generation(edit, source)  # it was edited between its edges
    raise BusyError(f"{source.path}: it is being overwritten. Try again.")


def last_lines(count: int) -> Content:
    """An unfinished line stays too, since the agent will append the rest of it."""

    def content(edit: Edit, lines: Iterator[bytes]) -> Iterator[bytes]:
        for _ in lines:  # first, which leaves the archive's last frame at hand
            pass
        state = edit.state
        if count or state.mid_line:
            start = offset_after_newline(edit.archive, max(0, state.end.lines - count))
            yield from edit.archive.chunks(max(start, state.start.size))

    return content


def _rotate(edit: Edit, source: File, content: Content, pace: Pace) -> Rewrite | None:
    status = archive_open_source(edit, source) if pace == Pace.DIVERT else archive_closed_source(edit, source)
    if edit.view.archive is None:
        return None
    verified = () if pace == Pace.DIVERT else trusted_stamp(status)
    edit.editor.encoder = None  # its lines would double the memory in use
    edit.reread()
    with Replacement(edit) as new:
        lines = _verified_input(edit, source)
        new.add_lean(content(edit, lines))
        for _ in lines:  # the comparison counts only once it has run to its end
            pass
        edit.archive.forget()
        if (not new.length or edit.state.source.covers is None) and outlasts_its_history(edit.view):
            raise RefusedError(
                f"{source.path}: max_archive_size took its oldest lines, and this lean file is all that "
                "is left of them, so it stays. Go back to its earlier method, or move the file elsewhere."
            )
        if not edit.state.lacks_lines and 4 * new.length >= 3 * edit.state.source.offset:
            edit.commit(transitions.not_worth_rotating(edit.state))
            return None
        return swap_in(edit, new, status, pace, verified=verified)


def _verified_input(edit: Edit, source: File) -> Iterator[bytes]:
    """Compares the source with the archive, and meanwhile gives what the next lean file is made of."""
    cursor = edit.state.source
    since = edit.state.start.records if cursor.covers is None else cursor.covers
    for number, data in compare(edit.archive, source, cursor, since):
        edit.heartbeat(len(data))
        if number >= since or (number == LEAN_PART and cursor.covers is not None):
            yield data
