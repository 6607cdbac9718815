"""Tells whether a file is mounted on its own, as `docker -v log.jsonl:…` does.

Such a mount stays with the file when its name moves, and no lease sees it. Linux shows every process's
mounts to any user, each with its device and the file's current path on that device.
"""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from rolloutd import clock
from rolloutd.fs.disk import File

_FRESH_FOR = 1.0  # seconds; less than any grace period, so the last look always comes after the exchange


class _Mount(NamedTuple):
    id: bytes
    device: bytes
    root: bytes
    place: bytes


class _Seen(NamedTuple):
    when: float
    roots: set[tuple[bytes, bytes]]  # device and path
    names: set[bytes]


_seen = _Seen(float("-inf"), set(), set())


def is_mounted(file: File, fresh_for: float = _FRESH_FOR) -> bool:
    global _seen
    if sys.platform != "linux":
        return False
    if abs(clock.monotonic() - _seen.when) > fresh_for:
        began, roots = clock.monotonic(), _all_roots()
        _seen = _Seen(began, roots, {os.path.basename(root) for _, root in roots})
    return os.fsencode(file.path.name) in _seen.names and _place_on_device(file) in _seen.roots


def _all_roots() -> set[tuple[bytes, bytes]]:
    roots, views = set(), set()
    for process in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        view: object = process
        with suppress(OSError):  # for other users' processes we cannot tell which share their mounts
            view = os.readlink(f"/proc/{process}/ns/mnt"), os.readlink(f"/proc/{process}/root")
        if view not in views:
            with suppress(OSError):
                roots |= {(each.device, each.root) for each in _mounts_of(process)}
                views.add(view)
    return roots


def _mounts_of(process: str) -> list[_Mount]:
    with open(f"/proc/{process}/mountinfo", "rb") as table:
        rows = [line.split(b" ", 5) for line in table]
    return [_Mount(row[0], row[2], _unescaped(row[3]), _unescaped(row[4])) for row in rows]


def _unescaped(path: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path)


def _place_on_device(file: File) -> tuple[bytes, bytes] | None:
    """From our own mount of it, since on btrfs and overlays `st_dev` is not the device that mounts show."""
    with open(f"/proc/self/fdinfo/{file.fd}", "rb") as info:
        number = re.search(rb"mnt_id:\s*(\d+)", info.read())
    path = os.readlink(b"/proc/self/fd/%d" % file.fd)
    for mount in _mounts_of("self"):
        if number and mount.id == number[1]:
            return mount.device, os.path.normpath(
                os.path.join(mount.root, os.path.relpath(path, mount.place))
            )
    return None
