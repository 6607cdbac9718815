"""Moves a PI-Desktop transcript's images to files beside it, and back. Only ever on the user's request."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rolloutd.agents import pi_desktop
from rolloutd.agents.agent import Agent
from rolloutd.archive.names import OFFLOAD
from rolloutd.errors import BusyError, RefusedError
from rolloutd.heartbeat import Heartbeat, beating
from rolloutd.log.writing.edit import Edit
from rolloutd.log.writing.exchange import (
    NameJournal,
    Rewrite,
    hash_of,
    is_untouched,
    require_quiet,
    settle_named,
    try_exchange,
)
from rolloutd.platform import disk, writers
from rolloutd.platform.disk import File
from rolloutd.platform.lock import folder_lock
from rolloutd.platform.scratch import Scratch, scratch_beside
from rolloutd.policy.actions import Pace
from rolloutd.stores.method import Method
from rolloutd.stores.offloaded import images
from rolloutd.stores.offloaded.read import (
    ATTACHMENTS,
    attachments_of,
    fetch_image,
    rewritten,
    stem_of_image,
    unused_images,
)


class Offload(Method):
    """The method that moves a PI-Desktop transcript's images to files beside it. It runs only on request."""

    name = "offload"
    store = "offloaded"
    by_request_only = True
    may_delete = False

    def suits(self, profile: Agent) -> bool:
        return profile is pi_desktop.AGENT

    def check(self, edit: Edit) -> None:
        _require_app_closed(edit.names.source)

    def shrink(self, edit: Edit, pace: Pace) -> Rewrite | None:
        return _replace(edit, undo=False)

    def undo(self, edit: Edit) -> Rewrite | None:
        return _replace(edit, undo=True)

    def settle(self, edit: Edit) -> float:
        return settle_named(edit, OFFLOAD, partial(_drop_layout_cache, edit.names.source))


def preview(transcript: Path, *, undo: bool, heartbeat: Heartbeat) -> Rewrite:
    """Return what moving a transcript's images to files, or back, would do, without changing any file."""
    _require_app_closed(transcript)
    with _existing(disk.open_file(transcript), transcript) as source:
        rewriter = _Rewriter(source, undo=undo, dry_run=True)
        size = sum(map(len, rewriter.lines(heartbeat)))
        return Rewrite(source.size(), size, rewriter.images, rewriter.base64_left)


def delete_if_unused(folder: Path, images: list[Path]) -> None:
    """Delete those of the images that still no transcript refers to. The app must not be running."""
    with folder_lock(folder):
        _require_app_closed(folder / ATTACHMENTS)
        for image in set(images).intersection(unused_images(folder)):
            disk.unlink(image)
        disk.sync_folder(folder / ATTACHMENTS)


def _existing(file: File | None, transcript: Path) -> File:
    if file is None:
        raise RefusedError(f"{transcript}: no such transcript. `rolloutd ls` lists them.")
    return file


class _Rewriter:
    def __init__(self, source: File, *, undo: bool, dry_run: bool) -> None:
        self.images = self.base64_left = 0
        self._source, self._undo, self._dry_run = source, undo, dry_run
        self._attachments = attachments_of(source.path)

    def lines(self, heartbeat: Heartbeat) -> Iterator[bytes]:
        chunks = beating(self._source.chunks(0, self._source.size()), heartbeat, counted=True)
        for line in rewritten(self._source.path, chunks, self._changed):
            self.base64_left += images.base64_in(line)
            yield line

    def _changed(self, line: bytes) -> bytes:
        if self._undo:
            return images.put_back(line, self._fetch)
        if not images.base64_in(line):
            return line
        fetch = partial(fetch_image, self._attachments)
        full = images.put_back(line, fetch)  # an earlier release took out only one copy
        counted, light = self.images, images.take_out(full, self._store)
        if light in (line, full):
            self.images = counted
            return line
        # Prove that the attachments on the disk give the line back, before the original images go.
        if not self._dry_run and images.put_back(light, fetch) != full:
            raise ValueError("its images could not be put back exactly")
        return light

    def _store(self, image: bytes, extension: str) -> tuple[str, str]:
        self.images += 1
        path = self._attachments / f"{stem_of_image(image)}.{extension}"
        if not self._dry_run and not os.path.lexists(path):
            disk.make_folders(self._attachments)
            with Scratch(scratch_beside(path)) as new:
                new.append(image)
                new.read_back()
                new.publish(path)
        return path.name, str(path)

    def _fetch(self, name: str) -> bytes:
        self.images += 1
        return fetch_image(self._attachments, name)


def _replace(edit: Edit, *, undo: bool) -> Rewrite | None:
    source = _existing(edit.view.source, edit.names.source)
    status, before = source.stat(), hash_of(source)
    rewriter = _Rewriter(source, undo=undo, dry_run=False)

    def may_go() -> bool:
        _require_app_closed(source.path)
        return is_untouched(source, status)

    with Scratch(edit.names.scratch) as new:
        new.extend(rewriter.lines(edit.heartbeat))
        if not rewriter.images:
            return None
        require_quiet(source)
        journal = NameJournal(edit.log, before, new, OFFLOAD, partial(_drop_layout_cache, source.path))
        if not try_exchange(source, new, journal, may_go):
            raise BusyError(
                f"{source.path}: it is being written to, so it was left alone. Quit PI-Desktop first."
            )
        return Rewrite(status.st_size, new.length, rewriter.images, rewriter.base64_left)


def _require_app_closed(transcript: Path) -> None:
    name = pi_desktop.AGENT.landmark
    for folder in {transcript.parent.parent, Path(os.path.realpath(transcript.parent)).parent}:
        if database := disk.open_file(Path(os.path.realpath(folder / name))):
            with database:
                if writers.is_open(database, readers_too=True):
                    raise BusyError(
                        f"{transcript}: PI-Desktop is running ({database.path} is open). Quit it first."
                    )


def _drop_layout_cache(transcript: Path) -> None:
    """Delete the app's cache of offsets into a transcript.

    The app trusts those offsets when a file has grown. The cache's exact name is unconfirmed, so each likely
    name is tried.
    """
    for name in (transcript.stem, transcript.name):
        for ending in (".layout", ".layout.json"):
            disk.unlink(transcript.with_name(name + ending))
