"""The locks that Codex's own maintenance takes. docs/design.md has the protocol."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rolloutd import clock
from rolloutd.agents import codex
from rolloutd.errors import BusyError, LockedError, RefusedError
from rolloutd.fs import disk
from rolloutd.fs.lock import exclusive, folder_lock, is_locked

_PATIENCE = 200  # tries, 10 ms apart. A Codex holds the coordination lock only while it opens a thread.


def home_of(folder: Path) -> Path:
    root = codex.AGENT.nearest_root(folder)
    if root is None:
        raise RefusedError(
            f"{folder}: this is not in a Codex home's sessions folder, so Codex's locks cannot be found. "
            "Nothing here is changed; `rolloutd restore -o FILE` makes a plain copy."
        )
    return root.parent


def _lock_file(path: Path) -> Path:
    """People link these, to share sessions between homes."""
    real = Path(os.path.realpath(path))
    disk.make_folders(real.parent)
    return real


@contextmanager
def maintenance(folder: Path) -> Iterator[None]:
    """Keeps Codex's own compression and migration away, and any other rolloutd. It never waits."""
    path = _lock_file(home_of(folder) / ".tmp/rollout-maintenance.lock")
    with ExitStack() as held:
        try:
            held.enter_context(folder_lock(path.parent, wait=False, name=path.name))
        except LockedError:
            raise BusyError(
                f"{path}: Codex or another rolloutd is at work on its sessions. Try again later."
            ) from None
        yield


@contextmanager
def thread_closed(source: Path, thread: str) -> Iterator[None]:
    """No Codex can open any thread meanwhile, and each gives up after 30 s. So be quick."""
    locks = home_of(source.parent) / "thread-writer-locks"
    with ExitStack() as held:
        for _ in range(_PATIENCE):
            try:
                held.enter_context(exclusive(_lock_file(locks / ".coordination.lock"), wait=False))
                break
            except LockedError:
                clock.sleep(0.01)
        else:
            raise BusyError(f"{locks}: a Codex keeps its coordination lock. Try again later.")
        if is_locked(locks / f"{thread}.lock"):  # holding it ourselves would make a resume fail
            raise BusyError(f"{source}: Codex has this thread open, so it was left alone. Try again later.")
        yield
