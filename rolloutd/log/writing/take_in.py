"""Takes in another machine's copy of a log: as a new archive, in place of a damaged one, or as more lines."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from rolloutd import clock
from rolloutd.archive import transitions, writer
from rolloutd.archive.diff import split_lines
from rolloutd.archive.encoder import Encoder
from rolloutd.archive.frames import Frame
from rolloutd.archive.patching import Patch, patched_blocks, patched_stream
from rolloutd.archive.reader import Archive
from rolloutd.archive.record import MAX_SIZE
from rolloutd.archive.state import Cursor, Position, State
from rolloutd.archive.transitions import Side
from rolloutd.errors import BusyError, RefusedError
from rolloutd.heartbeat import beating
from rolloutd.log.reading.comparison import BEING_WRITTEN, compare, unfinished_size
from rolloutd.log.reading.identity import Edges, continuation, digest_of, edges_of, known_by_hash, matches
from rolloutd.log.reading.log import Log
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import Redactor, masking
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import exchange_by_name
from rolloutd.log.writing.repair import keep_damaged_copy
from rolloutd.log.writing.rotate import archive_closed_source
from rolloutd.log.writing.stored_files import drop_parity
from rolloutd.platform.scratch import Scratch, scratch_beside

Commit = Callable[[State, bytes], None]


class Incoming(NamedTuple):
    """Another machine's copy of a log, with the instructions for importing it."""

    log: Log
    redactor: Redactor | None  # for the secrets that were redacted on any machine
    heals: bool = False
    replaces: bool = False  # It is a later version of a file that its agent rewrites whole.

    def patches(self, text: Iterable[bytes]) -> list[Patch]:
        return self.redactor.patches_in(text) if self.redactor else []

    def beyond(self, ours: History | None, theirs: History) -> Iterator[bytes]:
        """Yield the bytes that another machine's copy of a log adds to ours, with known secrets redacted.

        The plan is old by now, so the two are compared again. Raise BusyError if theirs no longer has all of
        ours.
        """
        start, skip = max(ours.first.size, theirs.first.size) if ours else 0, 0
        if ours:
            found = compare(
                *(masking(self.redactor, partial(each.lines_to_merge, start)) for each in (ours, theirs))
            )
            if not found.has_all_of_ours:
                raise BusyError(f"{ours.view.names.source}: it has changed meanwhile. Import again.")
            skip = found.shared
        text = _in_whole_lines(theirs, start) if ours else theirs.lines_to_merge(start)
        for chunk in patched_stream(text, self.patches(theirs.lines_to_merge(start))):
            yield chunk[skip:]
            skip = max(0, skip - len(chunk))


def _in_whole_lines(theirs: History, start: int) -> Iterator[bytes]:
    """Yield an imported log's text so that a transcript ends in a whole line, as an agent will append.

    A half-written last line is dropped, and one that only lacks its newline is given one.
    """
    if not (theirs.is_transcript and theirs.ends_mid_line()):
        yield from theirs.lines_to_merge(start)
        return
    unfinished = unfinished_size(theirs)
    left = sum(map(len, theirs.lines_to_merge(start))) - unfinished
    for chunk in theirs.lines_to_merge(start):
        yield chunk[: max(0, left)]
        left -= len(chunk)
    yield b"" if unfinished else b"\n"


def take_in(edit: Edit, incoming: Incoming) -> None:
    """Import another machine's copy: as a new archive if ours is missing or damaged, or as further lines."""
    with incoming.log.history() as theirs:
        written = round(incoming.log.facts_of(theirs.view).last_written * 1e9)
        if incoming.heals or not edit.view.exists:
            _adopt(edit, incoming, theirs, written)
        elif incoming.replaces:
            _update(edit, incoming.beyond(None, theirs), written)
        else:
            _extend(edit, incoming, theirs, written)


def _update(edit: Edit, text: Iterator[bytes], written: int) -> None:
    """Make another machine's text the file's latest version. The one before it stays in the archive."""
    edit.editor.method.archive(edit, to_end=True)
    if source := edit.view.source:
        status = archive_closed_source(edit, source)
        with Scratch(scratch_beside(source.path)) as new:
            new.extend(text)
            new.read_back()
            exchange_by_name(edit, source, status, new)
            new.set_mtime(written)
        edit.reopen()
        edit.editor.method.archive(edit, to_end=True)
    else:
        state = transitions.touched(transitions.new_generation(edit.state, Side.SOURCE), written)
        if data := b"".join(text):
            _append(edit.commit, state, [data], written, Edges())
        else:
            edit.commit(state)


def _extend(edit: Edit, incoming: Incoming, theirs: History, written: int) -> None:
    """Append to our archive the lines that only the imported copy has. The agent's file stays as it is."""
    edit.editor.method.archive(edit, to_end=True)
    source = edit.view.source
    if edit.state.swap or (
        source and edit.state.mid_line and clock.now() - source.stat().st_mtime < BEING_WRITTEN
    ):
        raise BusyError(f"{edit.names.source}: it is being written to. Import again when the agent is done.")
    edges = None if edit.view.source else edges_of(edit.archive)
    with edit.log.history() as ours:
        _append(
            edit.commit, edit.state, beating(incoming.beyond(ours, theirs), edit.heartbeat), written, edges
        )


def _adopt(edit: Edit, incoming: Incoming, theirs: History, written: int) -> None:
    """Write a new archive from another machine's copy of the log.

    The archive gets its name only when it is whole, and has given every byte back from the disk.
    """
    first = theirs.first.size
    patches = [Patch(first + at, data) for at, data in incoming.patches(theirs.chunks())]
    with Scratch(edit.names.scratch) as scratch:
        state = transitions.adopted(theirs.state, "" if patches else theirs.state.title)
        writer.write_archive(scratch, _their_blocks(edit, theirs, patches), state)
        fresh = Archive(scratch)

        def commit(state: State, block: bytes = b"") -> None:
            writer.commit(fresh, edit.signed(state, fresh.length), block)

        for tail in theirs.tails:
            state = fresh.state if tail.continues else transitions.new_generation(fresh.state, Side.SOURCE)
            _append(commit, state, patched_stream(tail.chunks(), patches, state.end.size), written, None)
        fresh.reread()
        wanted = digest_of(beating(patched_stream(theirs.chunks(), patches, first), edit.heartbeat))
        if digest_of(fresh.chunks(0)) != wanted:
            raise RefusedError(f"{edit.names.archive}: its new copy read back wrongly. Check the disk.")
        state = _accounting_for_source(edit, fresh, transitions.touched(fresh.state, written))
        if state != fresh.state or edit.signed(state, 0).long_name != state.long_name or not state.sealed:
            commit(state)
        if incoming.heals and edit.view.archive:
            keep_damaged_copy(edit.names)
        drop_parity(edit.names, edit.state.parts)
        scratch.publish(edit.names.archive, replace=incoming.heals)
    edit.reopen()


def _their_blocks(edit: Edit, theirs: History, patches: list[Patch]) -> Iterator[bytes]:
    archive, end = theirs.view.archive, theirs.state.end
    if theirs.view.damage:
        raise theirs.view.damage_error()
    if archive and patches:
        yield from patched_blocks(archive, theirs.first, end, patches, edit.heartbeat)
    elif archive:
        archive.check_frames()  # which also heals them in memory, where their parity can
        for block in (each for each in archive.blocks() if each.end <= end):
            yield from block.file.chunks(block.at, block.stop)


def _append(commit: Commit, state: State, text: Iterable[bytes], written: int, edges: Edges | None) -> None:
    """Encode the text, and commit it as imported lines.

    `edges` are the first and last 4 KiB of a log that has no file in the agent's folder. If they are given,
    each commit also notes the file that `restore` would write.
    """
    frame, data = Frame(), b""

    def finish() -> None:
        nonlocal state, frame
        extent = Position(frame.records, frame.lines, frame.size)
        state = transitions.imported(state, extent, not data.endswith(b"\n"), written)
        if edges:
            state = transitions.with_source(transitions.touched(state, written), _whole(state, edges))
        commit(state, frame.finish())
        frame = Frame()

    for encoded, data, lines in Encoder(state.end).encode(split_lines(text, MAX_SIZE)):
        frame.add(encoded, len(data), lines)
        edges = edges and edges.then(data)
        if frame.full:
            finish()
    if frame.records:
        finish()


def _whole(state: State, edges: Edges) -> Cursor:
    spans = ((state.start.records, state.end.records),) if state.start != state.end else ()
    return Cursor(state.end.size - state.start.size, edges.digest, spans=spans)


def _accounting_for_source(edit: Edit, fresh: Archive, state: State) -> State:
    """Return the state with a record of how the agent's file here, if any, maps onto the new archive.

    Such a file belongs to the damaged archive, whose records had other numbers.
    """
    source, whole, old = edit.view.source, _whole(state, edges_of(fresh)), edit.state.source
    if (
        source
        and old.offset
        and continuation(source, old)
        and not matches(fresh, source, whole, edit.heartbeat)
    ):
        return transitions.with_source(state, known_by_hash(source, old.offset), lacks_lines=True)
    return transitions.with_source(state, whole)
