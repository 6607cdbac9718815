"""Overwrites secrets in each of a log's files. Every file is replaced whole, so a kill leaves it old or new.

The agent's file and its archive cannot change in one step. So the new archive comes first, and knows the old
file only by its hash, as it would a shortened (lean) one. The swap that follows is like any other.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rolloutd.archive import transitions
from rolloutd.archive.names import PARTIAL
from rolloutd.archive.patching import Patch, Patches, patched, patched_blocks, patched_stream, within
from rolloutd.archive.state import Cursor, Part, State
from rolloutd.archive.writer import write_and_reopen
from rolloutd.errors import RefusedError
from rolloutd.heartbeat import beating
from rolloutd.log.reading.contents import is_compressed, stray_files, text_in
from rolloutd.log.reading.identity import digest_of, edges_of, known_by_hash, matches, tag_for_patched
from rolloutd.log.redactor import Redactor
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import exchange_by_name
from rolloutd.log.writing.ingest import reproduces, start_generation
from rolloutd.log.writing.rotate import Replacement, archive_closed_source, swap_in
from rolloutd.log.writing.seal import drop_stray_parity
from rolloutd.log.writing.stored_files import drop_parity
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.platform.lock import folder_lock
from rolloutd.platform.scratch import Scratch, scratch_beside, write_atomically
from rolloutd.policy.actions import Pace
from rolloutd.zstd import zstd


def redact(edit: Edit, redactor: Redactor) -> bool:
    """Overwrite the secrets in the agent's file and its archive, and return whether there were any."""
    source = edit.view.source
    if source and source.stat().st_nlink > 1 and edit.watch.profile.side_folder_around(edit.names.folder):
        overwrite_in_place(source.path, redactor)  # A fork shares this checkpoint by a hard link.
    elif source and (reason := disk.why_not_ours(source.stat())):
        raise RefusedError(f"{source.path}: {reason}.")
    if edit.view.archive:
        return _redact_with_archive(edit, redactor)
    return source is not None and _redact_alone(edit, source, redactor)


def redact_stray_files(edit: Edit, redactor: Redactor) -> None:
    """Redact the log's files that are no part of its history, and delete half-written ones and stray parity.

    Call this before `redact`. What cannot be decoded of a damaged copy may hold the secret too, so it is
    dropped.
    """
    drop_stray_parity(edit)
    for path in stray_files([*edit.log.main_files(), *edit.log.leftovers()], edit.view):
        if path.name.endswith((".new", PARTIAL)):  # half written, and never the only copy
            disk.unlink(path)
        elif file := disk.open_file(path):
            with file:
                if (patches := redactor.patches_in(text_in(path))) or is_compressed(file):
                    text = beating(patched_stream(text_in(path), patches), edit.heartbeat)
                    _replace_stray(edit, file, _compressed(text) if is_compressed(file) else text)


def _compressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _replace_stray(edit: Edit, old: File, chunks: Iterable[bytes]) -> None:
    with Scratch(old.path.with_name(edit.names.scratch.name)) as new:
        new.extend(chunks)
        new.read_back()
        new.publish(old.path, replace=True)


def _content(edit: Edit, file: File, size: int) -> Iterator[bytes]:
    return beating(file.chunks(0, size), edit.heartbeat)


def _redact_alone(edit: Edit, source: File, redactor: Redactor) -> bool:
    status = source.stat()
    if not (patches := redactor.patches_in(_content(edit, source, status.st_size))):
        return False
    with Scratch(scratch_beside(source.path)) as new:
        new.extend(patched_stream(_content(edit, source, status.st_size), patches))
        if tag := tag_for_patched(source, new):
            new.set_tag(tag)
        exchange_by_name(edit, source, status, new)
    return True


def _redact_with_archive(edit: Edit, redactor: Redactor) -> bool:
    source = edit.view.source
    status = archive_closed_source(edit, source) if source else None
    if source and not reproduces(edit, source, edit.state.source):  # it was edited between its edges
        start_generation(edit, source)
        status = archive_closed_source(edit, source)
    before, first = edit.state, edit.state.first
    history = beating((piece.data for piece in edit.archive.pieces(first)), edit.heartbeat)
    in_history = [Patch(first.size + at, data) for at, data in redactor.patches_in(history)]
    in_source = redactor.patches_in(_content(edit, source, before.source.offset)) if source else []
    if not (in_history or in_source or (first.lines and _title_after(before, redactor) != before.title)):
        return False
    if source is None or status is None or not in_source:
        _rewrite(
            edit, transitions.redacted(before, before.source, _title_after(before, redactor)), in_history
        )
        if source is None and not before.source.lean_size and before.source.offset == before.end.size:
            # The file that `restore` will write has other first or last bytes now.
            cursor = replace(before.source, edges=edges_of(edit.archive).digest)
            edit.commit(transitions.with_source(edit.state, cursor))
        return True
    with Replacement(edit) as new:
        new.extend(patched_stream(_content(edit, source, before.source.offset), in_source))
        new.read_back()
        if tag := tag_for_patched(source, new):
            new.set_tag(tag)
        by_hash = known_by_hash(source, before.source.offset)
        _rewrite(edit, transitions.redacted(before, by_hash, _title_after(before, redactor)), in_history)
        new.cursor = _cursor_for(edit, new, before.source)
        swap_in(edit, new, status, Pace.GIVE_WAY, restores=before.restored)
    edit.commit(transitions.redacted_source_in_place(edit.state, before))
    return True


def _title_after(state: State, redactor: Redactor) -> str:
    """Return the title to keep in the redacted archive.

    It is usually cleared, since the next recompression reads it again. If a trim may have taken its line, it
    is kept, unless it holds a secret or the start of one.
    """
    return "" if not state.first.lines or redactor.may_be_cut_short_in(state.title) else state.title


def _cursor_for(edit: Edit, new: Replacement, old: Cursor) -> Cursor:
    """Return how the redacted file maps onto the archive, given how the unredacted one did (`old`).

    A run that was killed has left only the old file's hash, so then the new file is tried as the log's whole
    current version. If the archive does not confirm the mapping, the file is known by its hash alone.
    """
    by_hash, state = known_by_hash(new, new.length), edit.state
    as_before = replace(
        old, edges=by_hash.edges, lean_sum=old.lean_size and digest_of(new.chunks(0, old.lean_size))
    )
    whole = Cursor(new.length, by_hash.edges, spans=((state.start.records, state.end.records),))
    likely = whole if old.lean_size == old.offset and old.covers is None else as_before
    return likely if matches(edit.archive, new, likely, edit.heartbeat) else by_hash


def _rewrite(edit: Edit, state: State, patches: Patches) -> None:
    """Replace the archive, and each file of its older records that a patch touches, with a redacted copy.

    The main file is replaced first, since the new one no longer compares the agent's file with any of the
    others.
    """
    edit.editor.encoder = None
    _replace_stored(edit, edit.names.archive, state, patches, None)
    for part in state.live_parts:
        if within(patches, part.start.size, part.end.size - part.start.size):
            _replace_stored(edit, edit.names.part(part), transitions.of_part(part), patches, part)
    edit.reopen()


def _replace_stored(edit: Edit, path: Path, state: State, patches: Patches, part: Part | None) -> None:
    old, start, end = edit.archive, state.own_start, state.end
    with Scratch(edit.names.scratch.with_suffix(".archive.new")) as scratch:
        copy = write_and_reopen(scratch, patched_blocks(old, start, end, patches, edit.heartbeat), state)
        wanted = (patched(each.data, patches, each.start.size) for each in old.pieces(start, end.records))
        pairs = zip(wanted, copy.pieces(start, end.records), strict=True)
        if copy.state != state or any(data != piece.data for data, piece in pairs):
            raise RefusedError(f"{path}: its redacted copy read back wrongly, so it stays. Check the disk.")
        if part is None:
            edit.require_own_archive()
        # The parity could rebuild the secret. Sealing writes it anew.
        drop_parity(edit.names, [part] if part else [])
        scratch.publish(path, replace=True)


def redact_record(path: Path, lock_folder: Path, redactor: Redactor) -> None:
    """Redact a folder's record of deletions, which has the names of files."""
    with folder_lock(lock_folder):
        write_atomically(path, patched_stream(text_in(path), redactor.patches_in(text_in(path))))


def overwrite_in_place(path: Path, redactor: Redactor) -> None:
    """Write the masks straight into a file that has no archive, such as a prompt history.

    A mask is as long as its secret. So an agent that has the file open, or appends to it, is not disturbed.
    """
    if (file := disk.open_file(path, write=True)) is None:
        return
    with file:
        before = file.stamp()
        patches = redactor.patches_in(file.chunks(0, before.size))
        # The agent may have written the file anew while it was being searched.
        for patch in [each for each in patches if _still_applies(each, file, redactor)]:
            file.write(patch.at, patch.data)
        if file.size() == before.size:
            file.set_mtime(before.mtime_ns)
        file.sync()


def _still_applies(patch: Patch, file: File, redactor: Redactor) -> bool:
    start = max(0, patch.at - redactor.reach)
    around = file.read(start, patch.stop + redactor.reach - start)
    return Patch(patch.at - start, patch.data) in redactor.patches_in([around])
