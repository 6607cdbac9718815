"""Puts a crash, a power cut, an error or an agent's write at any change that rolloutd makes to the disk."""

import os
import shutil
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from rolloutd.platform import disk

FILE_CHANGES = ("write", "truncate", "sync", "punch")
FOLDER_CHANGES = ("create", "unlink", "rename", "rename_new", "exchange")


class Crash(BaseException):
    """Raised by every change from the crash on, so that no clean-up reaches the disk."""


@contextmanager
def intercepted(before, after=lambda name, arguments, result: None, also=()):
    """Calls `before(name, arguments)` ahead of each change."""
    inside = False

    def wrap(name, real):
        def wrapper(*arguments):
            nonlocal inside
            if not inside:
                inside = True
                try:
                    before(name, arguments)
                finally:
                    inside = False
            result = real(*arguments)
            after(name, arguments, result)
            return result

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in ((disk.File, (*FILE_CHANGES, *also)), (disk, FOLDER_CHANGES)):
            for name in names:
                patch.setattr(owner, name, wrap(name, getattr(owner, name)))
        yield


class Point:
    """Does something at the nth change, counting from 0."""

    def __init__(self, index, act):
        self._left, self._act = index, act
        self.reached = None

    def __call__(self, name, arguments):
        if self._left == 0:
            self.reached = name
            self._act()
        self._left -= 1


def killed_at(index):
    """The process dies at its nth change."""
    changes = count()

    def before(_name, _arguments):
        if next(changes) >= index:
            raise Crash

    return intercepted(before)


def each_time_afresh(folder):
    """Counts from 0, and before each number puts the folder back as it was."""
    backup = shutil.copytree(folder, folder.with_name("backup"), symlinks=True)
    for index in count():
        shutil.rmtree(folder)
        shutil.copytree(backup, folder, symlinks=True)
        yield index


class Machine:
    """A folder on a machine that dies at the nth change, and knows what had reached its disk by then."""

    def __init__(self, folder, index):
        self.folder, self.crashed = folder, False
        self._point = Point(index, lambda: setattr(self, "crashed", True))
        self._descriptors = {}  # keeps unlinked files readable, and their inodes from being reused
        self._listings = [self._listing()]  # the last synced one, and each one since
        self._synced = {inode: self._content(inode) for inode in self._descriptors}

    def _listing(self):
        listing = {}
        for path in filter(Path.is_file, self.folder.iterdir()):
            inode = listing[path.name] = path.stat().st_ino
            if inode not in self._descriptors:
                self._descriptors[inode] = os.open(path, os.O_RDONLY)
        return listing

    def _content(self, inode):
        return os.pread(self._descriptors[inode], 1 << 24, 0)

    def _before(self, name, arguments):
        self._point(name, arguments)
        if self.crashed:
            raise Crash

    def _after(self, name, arguments, result):
        if name in FOLDER_CHANGES and (listing := self._listing()) != self._listings[-1]:
            self._listings.append(listing)
        elif name == "sync" and arguments[0].path == self.folder:
            self._listings = [self._listing()]
        elif name == "sync" and (inode := arguments[0].stat().st_ino) in self._descriptors:
            self._synced[inode] = self._content(inode)

    def run(self, operation):
        """Returns what the folder could hold afterwards: after a kill first, and then after power cuts."""
        try:
            with intercepted(self._before, self._after):
                operation()
        except Crash:
            pass
        outcomes = []
        for listing in reversed(self._listings):
            for loss in ("nothing", "all", "half", "zeros"):
                files = {name: self._after_loss(inode, loss) for name, inode in listing.items()}
                if files not in outcomes:
                    outcomes.append(files)
        for descriptor in self._descriptors.values():
            os.close(descriptor)
        return outcomes

    def _after_loss(self, inode, loss):
        now, synced = self._content(inode), self._synced.get(inode, b"")
        unsynced = max(0, len(now) - len(synced))
        content = {
            "nothing": now,
            "all": synced,
            "half": now[: len(now) - unsynced // 2],
            "zeros": synced + bytes(unsynced),
        }[loss]
        return content, os.fstat(self._descriptors[inode]).st_mtime_ns


def lay_out(folder, files):
    folder.mkdir()
    for name, (content, mtime_ns) in files.items():
        (folder / name).write_bytes(content)
        os.utime(folder / name, ns=(mtime_ns, mtime_ns))


class LateWriter:
    """An agent that looked the name up before the exchange, and only now gets to open the file."""

    def __init__(self, path):
        self._folder, self._inode = path.parent, path.stat().st_ino

    def open(self, mode="ab"):
        path = next(each for each in self._folder.iterdir() if each.stat().st_ino == self._inode)
        return path.open(mode, buffering=0)

    def write(self, data, mode="ab"):
        with self.open(mode) as file:
            file.write(data)


@contextmanager
def counting(owner, name, measure=lambda *_: 1):
    counts, real = [], getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: counts.append(measure(*arguments)) or real(*arguments))
        yield counts
