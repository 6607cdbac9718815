"""Takes the locks that Codex's own maintenance takes, and says whether Codex can read compressed logs."""

import heapq
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rolloutd import clock
from rolloutd.agents import codex
from rolloutd.agents.codex import OLDEST
from rolloutd.archive.diff import split_lines
from rolloutd.archive.names import names_beside
from rolloutd.errors import BusyError, LockedError, RefusedError, RolloutdError
from rolloutd.jsonline import LONGEST_PARSED_LINE, as_dict, as_text, glance
from rolloutd.log.reading.listing import read_listing
from rolloutd.platform import disk
from rolloutd.platform.disk import File
from rolloutd.platform.lock import exclusive, folder_lock, is_locked
from rolloutd.stores.native.read import NativeView, plain_name
from rolloutd.text import local_time
from rolloutd.units import DAY

_PATIENCE = 200  # tries, 10 ms apart. A Codex holds the coordination lock only while it opens a thread.
# Compressing is unsafe with an old Codex. Before 0.137 it cannot read compressed rollouts, before 0.147 a
# live thread takes no lock, and before `OLDEST` a fork fails. Sessions begun within this many days show which
# versions are in use.
_LATELY_DAYS = 30
_VERSION = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})(-?)")


def home_of(folder: Path) -> Path:
    """Return the Codex home that a folder of sessions belongs to. Raise if it is in none."""
    root = codex.AGENT.nearest_root(folder)
    if root is None:
        raise RefusedError(
            f"{folder}: this is not in a Codex home's sessions folder, so Codex's locks cannot be found. "
            "Nothing here is changed; `rolloutd restore -o FILE` makes a plain copy."
        )
    return root.parent


def _lock_file(path: Path) -> Path:
    """Return a lock file's real path, and make its folder.

    People link these files, to share sessions between homes.
    """
    real = Path(os.path.realpath(path))
    disk.make_folders(real.parent)
    return real


@contextmanager
def maintenance(folder: Path) -> Iterator[None]:
    """Hold Codex's maintenance lock, or raise BusyError at once if it is taken.

    The lock keeps out Codex's own compression and migration, and any other rolloutd.
    """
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
    """Hold Codex's coordination lock, so that the thread stays closed. Raise BusyError if it is open.

    No Codex can open any thread meanwhile, and each gives up after 30 s. So the caller must be quick.
    """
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


def session_meta(rollout: File) -> dict[str, Any]:
    """Return the payload of a Codex log's first line if that is `session_meta`, or else an empty dict."""
    first = glance(next(split_lines(rollout.chunks(0, LONGEST_PARSED_LINE), LONGEST_PARSED_LINE), b""))
    return as_dict(first.get("payload")) if first.get("type") == "session_meta" else {}


def _order(version: str) -> tuple[int, ...]:
    """Return a sort key for a version.

    A pre-release sorts before its release, and an unreadable version before everything.
    """
    match = _VERSION.search(version)
    return (*map(int, match.groups()[:3]), not match[4]) if match else ()


def why_too_old(home: Path) -> str:
    """Explain that a Codex in use is too old for its logs to be compressed, or return an empty string."""
    unsafe = f"and compressing is safe only from {OLDEST} on, so nothing is compressed."
    if program := shutil.which("codex"):
        version = _installed_version(program, os.stat(program).st_ctime_ns)
        if _order(version) < _order(OLDEST):
            return f"{home}: {program} is Codex {version}, {unsafe} Upgrade Codex."
    for day, meta in _sessions_begun_lately(home):
        if _order(version := as_text(meta.get("cli_version"))[:40]) < _order(OLDEST):
            client = as_text(meta.get("originator"))[:40]
            return (
                f"{home}: on {day} a session was begun by Codex {version or 'of an unknown version'}"
                f"{f' ({client})' if client else ''}, {unsafe} Upgrade that Codex and start a new session. "
                f"Compressing goes on once no older one has begun a session for {_LATELY_DAYS} days."
            )
    return ""


@lru_cache(4)
def _installed_version(program: str, _changed_ns: int) -> str:
    import subprocess  # slow to import, and every command that has a watch imports this module
    import tempfile

    # It runs in a temporary home, since even `--version` writes to its home.
    with suppress(OSError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as home:
        answer = subprocess.run(
            [program, "--version"],
            env=os.environ | {"CODEX_HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
        if match := re.search(rb"\d+\.\d+\.\d+\S*", answer.stdout):
            return match[0].decode(errors="replace")
    return "of an unknown version"


def _sessions_begun_lately(home: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the day and the first line of the newest session, and of every other that was begun lately.

    An editor may bring a Codex of its own, which shows nowhere but in the sessions that it writes.
    """
    folders = (_newest_first(home / name) for name in codex.AGENT.folder_names())
    since, has_any = local_time(clock.now() - _LATELY_DAYS * DAY)[:10], False
    for path in heapq.merge(*folders, key=lambda each: each.name, reverse=True):
        if (day := path.name.removeprefix("rollout-")[:10]) < since and has_any:
            return
        with suppress(OSError, RolloutdError), NativeView(names_beside(path)) as view:
            if (rollout := view.original) and (meta := session_meta(rollout)):
                has_any = True
                yield day, meta


def _newest_first(folder: Path) -> Iterator[Path]:
    listing = read_listing(folder)
    linked = (name for name in listing.links if name.isdigit())
    for name in sorted({*listing.subfolders, *linked}, reverse=True):
        yield from _newest_first(folder / name)
    yield from (
        folder / plain_name(name)
        for name in sorted(listing.logs, reverse=True)
        if name.startswith("rollout-")
    )
