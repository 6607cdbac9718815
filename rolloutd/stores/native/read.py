"""Reads a Codex rollout, plain or compressed. Where both forms exist the plain one wins, as for Codex."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rolloutd.archive.state import State
from rolloutd.fs import disk
from rolloutd.fs.disk import File
from rolloutd.history.facts import Condition, Facts
from rolloutd.history.full_file import FullFile
from rolloutd.history.identity import Edges
from rolloutd.history.log import Log
from rolloutd.history.names import Names
from rolloutd.history.reader import History
from rolloutd.history.tail import Tail
from rolloutd.history.view import View
from rolloutd.stores.native.compressed import Decompressed
from rolloutd.system.data import state_folder

SUFFIX = ".zst"
ROLLOUT = re.compile(r"rollout-.{,230}\.jsonl", re.DOTALL)  # only Codex reads its logs compressed


def plain_name(name: str) -> str:
    """Of a compressed rollout. Any other name stays as it is."""
    plain = name.removesuffix(SUFFIX)
    return plain if plain != name and ROLLOUT.fullmatch(plain) else name


def compressed_path(names: Names) -> Path:
    return names.source.with_name(names.source.name + SUFFIX)


def restored_marks(names: Names) -> tuple[Path, Path]:
    """A restored rollout has no archive to note that in. Releases up to 0.1.0 left the second mark."""
    beside = names.scratch.with_suffix(".restored")
    return state_folder() / "restored" / names.source.name, beside


class NativeView(View):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        try:
            file = self._open(compressed_path(names))
            self.compressed = Decompressed(file) if file else None
            if self.compressed:  # its stream refers back to it, and would hold its window until a collection
                self._files.callback(self.compressed.forget_content)
            self.set_aside = self._open(names.aside)  # the plain file, until its grace period is over
        except BaseException:
            self.close()
            raise

    def _resolve(self, state: State) -> State:
        return state

    @property
    def original(self) -> File | None:
        return self.source or self.compressed or self.set_aside

    @property
    def exists(self) -> bool:
        return self.original is not None

    @property
    def alterable(self) -> list[File]:
        return [self.original] if self.original else []

    @property
    def has_pending_change(self) -> bool:
        return bool(self.set_aside or (self.source and self.compressed))


class _SettledTail(Tail):
    """Of a file that nobody writes to."""

    def read(self, at: int, size: int) -> bytes:
        if isinstance(self.file, Decompressed):
            self.file.check()
        return self.file.read(at, size)


class _NativeHistory(History):
    def __init__(self, names: Names, open_view: Callable[[], View]) -> None:
        super().__init__(names, open_view)
        self._compressed = original if isinstance(original := self.view.original, Decompressed) else None
        if original and not self.view.source:
            try:
                self.size = original.size()
            except BaseException:
                self.close()
                raise
            self.tails = [_SettledTail(original, 0, self.size, Edges(), True, self._later)]

    @property
    def is_stored(self) -> bool:
        return self.view.source is None

    @property
    def memory(self) -> int:
        return self._compressed.memory if self._compressed else 0

    def glimpse(self) -> Iterator[bytes]:
        return self._compressed.chunks(0, self.size) if self._compressed else self.chunks()


class NativeLog(Log):
    store = "native"
    refusal = "this is a compressed Codex rollout. Give it the codex profile."

    def main_files(self) -> tuple[Path, ...]:
        return self.source, compressed_path(self.names), self.names.aside

    def method_in_use(self) -> str | None:
        return "native" if any(map(os.path.lexists, self.main_files()[1:])) else None

    def view(self, *, write: bool = False, follow_renames: bool = True) -> NativeView:
        return NativeView(self.names)

    def history(self) -> History:
        return _NativeHistory(self.names, self.view)

    def full_file(self, history: History) -> FullFile:
        return FullFile(history.size, history.chunks, not history.is_stored, [])

    def is_shrunk(self, history: History) -> bool:
        """What Codex compressed by itself is its own affair."""
        original = history.view.original
        return original.may_be_ours if isinstance(original, Decompressed) else history.is_stored

    def facts_of(self, view: View) -> Facts:
        assert isinstance(view, NativeView)
        facts, original = super().facts_of(view), view.original
        files = filter(None, (view.source, view.compressed, view.set_aside))
        facts = facts._replace(source_bytes=sum(disk.allocated(each.stat()) for each in files), lag=0)
        if original and not view.source:
            status, can_gain = original.stat(), view.compressed and not view.compressed.has_long_window
            return facts._replace(
                mtime=status.st_mtime,
                stamp=disk.Stamp.of(status),
                form=Condition.COMPRESSED,
                history_size=original.size(),
                unexamined=status.st_size if can_gain else 0,
            )
        if any(map(os.path.lexists, restored_marks(self.names))):
            return facts._replace(form=Condition.RESTORED, restored=True)
        return facts

    def _source_status(self) -> os.stat_result | None:
        return disk.lstat(self.source) or disk.lstat(compressed_path(self.names))
