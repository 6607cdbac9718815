"""Turns an idle Codex log into the `.jsonl.zst` that Codex reads itself, and back.

There is no journal. A file gets its real name only when it is whole and verified, and the other form goes
after that. So a crash leaves one form or both, and of both the plain one wins. The plain file is first set
aside for a grace period, since a Codex too old to take locks may have looked it up already.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rolloutd import clock
from rolloutd.agents import codex
from rolloutd.agents.agent import Agent
from rolloutd.archive.names import Names
from rolloutd.archive.patching import patched_stream
from rolloutd.errors import BusyError, DamagedError, RefusedError
from rolloutd.heartbeat import beating
from rolloutd.jsonline import as_text
from rolloutd.log.reading.identity import digest_of
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import Rewrite, exchange_by_name, is_untouched, require_quiet
from rolloutd.log.writing.rotate import require_space
from rolloutd.platform import disk, writers
from rolloutd.platform.disk import File, Stamp
from rolloutd.platform.scratch import Scratch
from rolloutd.policy.actions import Pace, Terms
from rolloutd.stores.counts import try_updating_counts
from rolloutd.stores.method import Method
from rolloutd.stores.native.codex import home_of, maintenance, session_meta, thread_closed, why_too_old
from rolloutd.stores.native.read import (
    ROLLOUT,
    Decompressed,
    NativeView,
    compress,
    compressed_path,
    restored_marks,
)
from rolloutd.watch import Mode, Watch
from rolloutd.zstd import reraise_if_out_of_memory, zstd

if TYPE_CHECKING:
    from rolloutd.log.redactor import Redactor
    from rolloutd.log.writing.take_in import Incoming


class Native(Method):
    """The method that compresses an idle Codex log into the `.jsonl.zst` that Codex reads itself."""

    name = store = "native"
    may_delete = False
    largest_in_parallel = 32 << 20  # a window is as large as its rollout, up to 128 MiB

    def __init__(self) -> None:
        self._not_worth_compressing: set[Stamp] = set()
        self._new_enough_until: dict[Path, float] = {}  # by watch

    def suits(self, profile: Agent) -> bool:
        return profile is codex.AGENT

    def terms(self, profile: Agent) -> Terms:
        return Terms(archives_live=False, rotates_live=False, has_quotas=False, archives=False)

    def obstacle(self, watch: Watch) -> str:
        began = clock.monotonic()
        try:
            obstacle = why_too_old(home_of(watch.path))
        except RefusedError as error:
            obstacle = str(error)
        # The check lists whole folders, so a good result is remembered for a while. Checking anew for each
        # rollout of a large folder would take quadratic time.
        now = clock.monotonic()
        self._new_enough_until[watch.path] = 0 if obstacle else now + min(100 * (now - began), 10)
        return obstacle

    def lock(self, names: Names, *, wait: bool) -> AbstractContextManager[None]:
        return maintenance(names.folder)

    def check(self, edit: Edit) -> None:
        if not ROLLOUT.fullmatch(edit.names.source.name):
            raise RefusedError(
                f"{edit.names.source}: this is not a rollout-*.jsonl. Correct the watch's pattern."
            )

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        names, old = edit.names, edit.view.original
        if old is None or old.stamp() in self._not_worth_compressing:
            return None
        is_known_good = clock.monotonic() < self._new_enough_until.get(edit.watch.path, 0)
        if not is_known_good and (obstacle := self.obstacle(edit.watch)):
            raise RefusedError(obstacle)
        status, thread, again = old.stat(), _thread_of(old), isinstance(old, Decompressed)
        require_quiet(old)
        size = old.size() if again else status.st_size
        with Scratch(names.scratch) as new:
            try:
                new.extend(compress(_content(edit, old), size))
            except zstd.ZstdError as error:
                reraise_if_out_of_memory(error)
                raise _in_use(old) from None
            if again and new.length >= status.st_size:
                self._not_worth_compressing.add(Stamp.of(status))
                return None
            _verify(new, old, lambda: _common_start(edit, Decompressed(new).decompress(), old) == size)
            with _unchanged(edit, old, status, thread):
                for mark in restored_marks(names):
                    disk.unlink(mark)
                new.publish(compressed_path(names), replace=again)
                if not again:
                    disk.rename_new(old.path, names.aside)
                    edit.editor.checked = {names.aside: Stamp.of(status)}
            return Rewrite(status.st_size, new.length)

    def undo(self, edit: Edit) -> Rewrite | None:
        names, old = edit.names, edit.view.original
        if edit.watch.mode == Mode.MANAGE:  # or the next plan would compress it again
            disk.make_folders((mark := restored_marks(names)[0]).parent)
            with suppress(FileExistsError):
                disk.create(mark).close()
        if not isinstance(old, Decompressed):
            return None
        status, thread = old.stat(), _thread_of(old)
        require_space(names.source, old.size())
        with Scratch(names.scratch) as new:
            new.extend(_content(edit, old))
            _verify(new, old, lambda: _common_start(edit, old.decompress(), new) == new.length)
            with _unchanged(edit, old, status, thread):
                new.publish(names.source)
                disk.unlink(old.path)
            disk.sync_folder(names.folder)
            return Rewrite(status.st_size, new.length)

    def closed(self, edit: Edit) -> AbstractContextManager[None]:
        assert edit.view.original
        return thread_closed(edit.names.source, _thread_of(edit.view.original))

    def redact(self, edit: Edit, redactor: "Redactor") -> bool:
        old = edit.view.original
        if not isinstance(old, Decompressed):
            return super().redact(edit, redactor)
        status, thread = old.stat(), _thread_of(old)
        if not (patches := redactor.patches_in(_content(edit, old))):
            return False
        size = old.size()

        def redacted() -> Iterator[bytes]:
            return patched_stream(_content(edit, old), patches)

        with Scratch(edit.names.scratch) as new:
            new.extend(compress(redacted(), size))
            wanted = digest_of(redacted())  # two windows at once would double the memory
            _verify(new, old, lambda: digest_of(Decompressed(new).decompress()) == wanted)
            with _unchanged(edit, old, status, thread):
                new.publish(old.path, replace=True)
        return True

    def take_in(self, edit: Edit, incoming: "Incoming") -> None:
        """Import another machine's copy of a Codex log, and write the result as an uncompressed file.

        That file takes precedence over a compressed one here, and is itself compressed when it is due.
        """
        names, old = edit.names, None if incoming.heals else edit.view.original
        status = old.stat() if old else None
        disk.make_folders(names.folder)
        with incoming.log.history() as theirs, Scratch(names.scratch) as new, ExitStack() as opened:
            new.extend(_content(edit, old) if old else ())
            new.extend(incoming.beyond(opened.enter_context(edit.log.history()) if old else None, theirs))
            new.set_mtime(written := round(incoming.log.facts_of(theirs.view).last_written * 1e9))
            new.read_back()
            if old and status and old is edit.view.source:
                exchange_by_name(edit, old, status, new)
                new.set_mtime(max(written, status.st_mtime_ns))  # The exchange gave it the old file's date.
                return
            with thread_closed(names.source, _thread_of(new)):
                if incoming.heals:
                    disk.rename_new(compressed_path(names), names.next_damaged_copy())
                new.publish(names.source)

    def after_changing(self, watch: Watch, logs: list[Log]) -> None:
        try_updating_counts(watch.profile, logs)

    def settle(self, edit: Edit) -> float:
        if (aside := _reopened(edit).set_aside) and (wait := _settle_aside(edit, aside)):
            return wait
        view = _reopened(edit)
        if (plain := view.source) and (twin := view.compressed):
            status = twin.stat()
            if _common_start(edit, twin.decompress(), plain) is None:
                raise _both_stay(twin)
            plain.sync()
            with thread_closed(plain.path, _thread_of(plain)):
                if not (plain.is_at(plain.path) and is_untouched(twin, status)):
                    raise _in_use(plain)
                disk.unlink(twin.path)
            disk.sync_folder(edit.names.folder)
            edit.reopen()
        return 0


def _reopened(edit: Edit) -> NativeView:
    edit.reopen()
    assert isinstance(edit.view, NativeView)
    return edit.view


def _settle_aside(edit: Edit, aside: File) -> float:
    """Delete the original of a compressed log if the log has all its bytes, or else put it back.

    Return the seconds to wait before trying again, or 0 when done.
    """
    editor, current = edit.editor, edit.view.original
    if not writers.hold_on(aside):
        if wait := editor.quiet.remaining(aside):
            return wait
        is_known = editor.checked.get(aside.path) == aside.stamp()
        if not is_known and current and current is not aside:  # after a crash, or a late write
            if isinstance(current, Decompressed):
                current.check()
            is_known = _common_start(edit, aside.chunks(0, aside.size()), current) is not None
        if is_known:
            return 0 if editor.quiet.unlink(aside) else writers.caution(aside).grace
    with thread_closed(edit.names.source, _thread_of(aside)):
        if os.path.lexists(edit.names.source):
            raise _both_stay(aside)
        disk.rename_new(aside.path, edit.names.source)
    disk.sync_folder(edit.names.folder)
    return 0


def _both_stay(file: File) -> RefusedError:
    return RefusedError(
        f"{file.path}: the plain file beside it does not start with its bytes, so both stay. "
        "Codex reads the plain one. Compare the two, and move one away."
    )


def _thread_of(rollout: File) -> str:
    """Return the id of a Codex log's thread, or raise if it has none.

    The id is read from line 1, since the name of a reverted thread's file has two ids.
    """
    thread = as_text(session_meta(rollout).get("id"))
    if not re.fullmatch(r"[\w-]{1,200}", thread, re.ASCII):
        raise RefusedError(
            f"{rollout.path}: line 1 names no thread, so its lock cannot be found. It is left as it is."
        )
    return thread


def _in_use(file: File) -> BusyError:
    return BusyError(f"{file.path}: it is in use again, so it was left alone. Try again when it is idle.")


def _content(edit: Edit, file: File) -> Iterator[bytes]:
    if isinstance(file, Decompressed):
        file.forget_content()
    chunks = file.decompress() if isinstance(file, Decompressed) else file.chunks(0, file.size())
    return beating(chunks, edit.heartbeat, counted=True)


def _common_start(edit: Edit, chunks: Iterable[bytes], file: File) -> int | None:
    """Return the total size of the chunks if the file starts with them, and otherwise None."""
    offset = 0
    for chunk in chunks:
        if file.read(offset, len(chunk)) != chunk:
            return None
        offset += len(chunk)
        edit.heartbeat(0)
    return offset


def _verify(new: Scratch, old: File, are_equal: Callable[[], bool]) -> None:
    """Give the new file the old one's mode and mtime, and raise unless `are_equal` confirms its content.

    The new file is first synced and dropped from the cache, so that the comparison reads it from the disk.
    """
    stamp = old.stamp()
    new.resemble(old)
    new.sync()
    new.forget()
    with suppress(DamagedError):
        if are_equal():
            return
    if old.stamp() != stamp:
        raise _in_use(old)
    raise RefusedError(
        f"{old.path}: its copy read back differently, so it stays. Try again, or check the disk."
    )


@contextmanager
def _unchanged(edit: Edit, old: File, status: os.stat_result, thread: str) -> Iterator[None]:
    other = edit.names.source if isinstance(old, Decompressed) else compressed_path(edit.names)
    with thread_closed(edit.names.source, thread):
        if os.path.lexists(other) or not is_untouched(old, status):
            raise _in_use(old)
        yield
