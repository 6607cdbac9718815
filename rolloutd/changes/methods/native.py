"""Turns an idle Codex rollout into the `.jsonl.zst` that Codex reads itself, and back.

There is no journal. A file gets its real name only when it is whole and verified, and the other form goes
after that. So a crash leaves one form or both, and of both the plain one wins.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from rolloutd.changes.codex_locks import home_of, thread_closed
from rolloutd.changes.codex_versions import OLDEST, session_meta, why_too_old
from rolloutd.changes.edit import Edit
from rolloutd.changes.methods.method import Method
from rolloutd.changes.restore import require_space
from rolloutd.changes.swap import Rewrite, is_untouched, require_quiet
from rolloutd.errors import BusyError, DamagedError, RefusedError
from rolloutd.fs import disk
from rolloutd.fs.disk import File, Scratch, Stamp
from rolloutd.history.packed import Unpacked, pack
from rolloutd.planning.policy import Leaves, Pace, Terms
from rolloutd.profiles import codex
from rolloutd.profiles.jsonline import as_text
from rolloutd.profiles.profile import Profile
from rolloutd.watch import Mode, Watch
from rolloutd.zstd import zstd


class Native(Method):
    name = "native"
    runs_in_parallel = False  # each has a window of 128 MiB
    offer = "Compressing its idle sessions, in a form that it reads itself, would free about {}."
    promise = (
        "Each rollout that has been idle for {idle} becomes the .jsonl.zst that Codex reads itself, once "
        "that has been verified. Resuming, forking and archiving work as before, and nothing is deleted. "
        f"Every Codex that uses this home must be {OLDEST} or later."
    )
    way_back = (
        "Compressed sessions stay so, and Codex reads them. `rolloutd restore {folders}` makes them plain."
    )

    def __init__(self) -> None:
        self._not_worth_repacking: set[Stamp] = set()

    def suits(self, profile: Profile) -> bool:
        return profile is codex.PROFILE

    def terms(self, profile: Profile) -> Terms:
        return Terms(archives_live=False, rotates_live=False, leaves=Leaves.ITS_PACKED_FORM, has_quotas=False)

    def warning(self, watch: Watch) -> str:
        return (
            "Codex reads a compressed session as before, but tools such as ccusage stop seeing it, and do "
            "not say so. `rolloutd mount DIR` brings it back for them: CODEX_HOME=DIR/codex ccusage codex"
        )

    def obstacle(self, watch: Watch) -> str:
        try:
            return why_too_old(home_of(watch.path))
        except RefusedError as error:
            return str(error)

    def check(self, edit: Edit) -> None:
        if not edit.names.may_be_packed:
            raise RefusedError(
                f"{edit.names.source}: this is not a rollout-*.jsonl. Correct the watch's pattern."
            )

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        names, old = edit.names, edit.view.source or edit.view.packed
        if old is None or old.stamp() in self._not_worth_repacking:
            return None
        if obstacle := self.obstacle(edit.watch):
            raise RefusedError(obstacle)
        status, thread, repacks = old.stat(), _thread_of(old), old is edit.view.packed
        require_quiet(old)
        size = old.size() if repacks else status.st_size
        with Scratch(names.scratch) as new:
            try:
                new.extend(pack(_content(edit, old), size))
            except zstd.ZstdError:
                raise _in_use(old) from None
            if repacks and new.length >= status.st_size:
                self._not_worth_repacking.add(Stamp.of(status))
                return None
            _verify(new, old, lambda: _common_start(edit, Unpacked(new).unpack(), old) == size)
            with _unchanged(edit, old, status, thread):
                disk.unlink(names.restored_mark)
                new.publish(names.packed, replace=repacks)
                if not repacks:
                    _retire(edit, old, status, new)
            return Rewrite(status.st_size, new.length)

    def undo(self, edit: Edit) -> Rewrite | None:
        names, old = edit.names, edit.view.packed
        if edit.watch.mode == Mode.MANAGE:  # or the next plan would compress it again
            with suppress(FileExistsError):
                disk.create(names.restored_mark).close()
        if old is None:
            return None
        status, thread = old.stat(), _thread_of(old)
        require_space(names.source, old.size())
        with Scratch(names.scratch) as new:
            new.extend(_content(edit, old))
            _verify(new, old, lambda: _common_start(edit, old.unpack(), new) == new.length)
            with _unchanged(edit, old, status, thread):
                new.publish(names.source)
                disk.unlink(names.packed)
            disk.sync_folder(names.folder)
            return Rewrite(status.st_size, new.length)

    def settle(self, edit: Edit) -> float:
        edit.reopen()
        plain, twin = edit.view.source, edit.view.packed_twin
        if plain and twin:
            status = twin.stat()
            if _common_start(edit, twin.unpack(), plain) is None:
                raise RefusedError(
                    f"{twin.path}: the plain file beside it does not start with its bytes, so both stay. "
                    "Codex reads the plain one. Compare the two, and move one away."
                )
            plain.sync()
            with thread_closed(plain.path, _thread_of(plain)):
                if not (plain.is_at(plain.path) and is_untouched(twin, status)):
                    raise _in_use(plain)
                disk.unlink(twin.path)
            disk.sync_folder(edit.names.folder)
            edit.reopen()
        return 0


def _thread_of(rollout: File) -> str:
    """From line 1, since the name of a reverted thread's file has two ids."""
    thread = as_text(session_meta(rollout).get("id"))
    if not re.fullmatch(r"[\w-]{1,200}", thread, re.ASCII):
        raise RefusedError(
            f"{rollout.path}: line 1 names no thread, so its lock cannot be found. It is left as it is."
        )
    return thread


def _in_use(file: File) -> BusyError:
    return BusyError(f"{file.path}: it is in use again, so it was left alone. Try again when it is idle.")


def _content(edit: Edit, file: File) -> Iterator[bytes]:
    if isinstance(file, Unpacked):
        file.forget_content()
    for chunk in file.unpack() if isinstance(file, Unpacked) else file.chunks(0, file.size()):
        edit.heartbeat(len(chunk))
        yield chunk


def _common_start(edit: Edit, chunks: Iterable[bytes], file: File) -> int | None:
    """Their size, if the file starts with them."""
    offset = 0
    for chunk in chunks:
        if file.read(offset, len(chunk)) != chunk:
            return None
        offset += len(chunk)
        edit.heartbeat(0)
    return offset


def _verify(new: Scratch, old: File, are_equal: Callable[[], bool]) -> None:
    """Gives the new file the old one's mode and mtime, and compares the two once it comes from the disk."""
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
    other = edit.names.source if old is edit.view.packed else edit.names.packed
    with thread_closed(edit.names.source, thread):
        if os.path.lexists(other) or not is_untouched(old, status):
            raise _in_use(old)
        yield


def _retire(edit: Edit, plain: File, status: os.stat_result, packed: File) -> None:
    """A Codex too old to take locks may have opened it while the folder was being synced."""
    if is_untouched(plain, status):
        disk.unlink(plain.path)
        return
    if plain.is_at(plain.path) and packed.is_at(edit.names.packed):
        disk.unlink(edit.names.packed)
    raise _in_use(plain)
