"""Step 1 of rotation: archive the source, verify it, and write its lean file. `swap` does the rest.

The lean file is made from the previous one and the records since, never from the whole session.
"""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, cast

from rolloutd.archive.lines import split_lines
from rolloutd.changes.edit import Edit
from rolloutd.changes.ingest import start_generation
from rolloutd.changes.swap import Replacement, archive_closed_source, swap_in, trusted_stamp
from rolloutd.errors import BusyError
from rolloutd.fs.disk import File
from rolloutd.history.identity import LEAN_PART, MismatchError, compare
from rolloutd.history.reader import offset_after_newline
from rolloutd.profiles.profile import LONGEST_PARSED_LINE, Spool

_SPOOL_IN_MEMORY = 8 << 20


def rotate(edit: Edit, *, insist: bool = False) -> bool:
    """Returns whether the source was exchanged. It is not where that would free under a quarter of it."""
    source = edit.view.source
    if source is None or edit.state.swap:
        return False
    for _ in range(2):
        with suppress(MismatchError):
            return _rotate(edit, source, insist)
        start_generation(edit, source)  # it was edited between its edges
    raise BusyError(f"{source.path}: it is being overwritten. Try again.")


def _rotate(edit: Edit, source: File, insist: bool) -> bool:
    status = archive_closed_source(edit, source)
    if edit.view.archive is None:
        return False
    verified = trusted_stamp(status)
    edit.session.encoder = None  # its lines would double the memory in use
    edit.archive.reread()
    with Replacement(edit) as new:
        new.add_lean(_lean_pieces(edit, source))
        size = edit.state.source.offset
        if not edit.state.late and 4 * new.length >= 3 * size:
            edit.commit(replace(edit.state, tried=size, restored=False))
            return False
        swap_in(edit, new, status, verified=verified, insist=insist)
    return True


def _verified_input(edit: Edit, source: File) -> Iterator[bytes]:
    """Compares the source with the archive, and meanwhile gives what the next lean file is made of."""
    cursor = edit.state.source
    since = edit.state.start.records if cursor.covers is None else cursor.covers
    for number, data in compare(edit.archive, source, cursor, since):
        edit.pulse(len(data))
        if number >= since or (number == LEAN_PART and cursor.covers is not None):
            yield data
    edit.archive.forget()


def _lean_pieces(edit: Edit, source: File) -> Iterator[bytes]:
    watch, state = edit.session.watch, edit.state
    chunks = _verified_input(edit, source)
    if watch.profile.lean is None:
        for _ in chunks:
            pass
        start = offset_after_newline(edit.archive, max(0, state.end.lines - watch.keep_lines))
        yield from edit.archive.chunks(max(start, state.start.size))
        return
    # In the same folder, since /tmp may be memory, or a less private disk.
    with tempfile.SpooledTemporaryFile(
        _SPOOL_IN_MEMORY, dir=str(edit.names.folder), prefix=".rolloutd-", suffix=".new"
    ) as file:
        form = watch.profile.lean(Spool(cast(BinaryIO, file)))
        at_start = True
        for piece in split_lines(chunks, LONGEST_PARSED_LINE):
            at_end = piece[-1] == 10
            if at_start and at_end:
                form.add(piece)
            else:
                form.keep(piece)
            at_start = at_end
        yield from form.finish()
