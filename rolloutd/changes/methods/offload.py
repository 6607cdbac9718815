"""Moves a PI-Desktop transcript's images to files beside it, and back. Only ever on the user's request.

There is no archive to hold an intent, so the temporary file's name is the intent: it gives the hashes of
the transcript before and after. A leftover that matches either holds nothing that would be lost.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from rolloutd import clock
from rolloutd.archive.lines import split_lines
from rolloutd.changes.edit import Pulse, require_ours
from rolloutd.changes.quiet import Quiet, pause
from rolloutd.errors import BusyError, RefusedError
from rolloutd.fs import disk, writers
from rolloutd.fs.disk import File
from rolloutd.fs.lock import folder_lock
from rolloutd.history.identity import digest_of
from rolloutd.profiles import pi_desktop
from rolloutd.profiles.pi_desktop import images
from rolloutd.profiles.profile import LONGEST_PARSED_LINE

ATTACHMENTS = "rolloutd-attachments"
OFFLOAD_SUFFIX = ".offload"
_ATTACHMENT_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{3,4}")


@dataclass
class Offload:
    images: int = 0
    size_before: int = 0
    size_after: int = 0


class _Attachments:
    """Image files named by their content's hash, shared by all the transcripts in a folder."""

    def __init__(self, transcript: Path, dry_run: bool) -> None:
        self.folder = transcript.parent / ATTACHMENTS
        self.count = 0
        self._dry_run = dry_run
        if self.folder.is_symlink():
            raise RefusedError(f"{self.folder}: it is a symbolic link. Make it a real folder.")

    def store(self, image: bytes, extension: str) -> tuple[str, str]:
        path = self.folder / f"{hashlib.sha256(image).hexdigest()}.{extension}"
        if not self._dry_run and not os.path.lexists(path):
            if not self.folder.exists():
                self.folder.mkdir(0o700)
                disk.sync_folder(self.folder.parent)
            disk.write_atomically(path, [image])
        self.count += 1
        return path.name, str(path)

    def fetch(self, name: str) -> bytes:
        if not _ATTACHMENT_NAME.fullmatch(name):
            raise ValueError("an image reference names something other than an attachment")
        path = self.folder / name
        file = disk.open_file(path)
        if file is None:
            raise RefusedError(
                f"{path}: this attachment is missing, so nothing was changed. Put it back first."
            )
        with file:
            file.sync()
            file.forget()
            image = file.read(0, LONGEST_PARSED_LINE)
        if hashlib.sha256(image).hexdigest() != path.stem:
            raise RefusedError(
                f"{path}: this attachment was altered, so nothing was changed. Put the original back."
            )
        return image


def _require_app_closed(transcript: Path) -> None:
    name = pi_desktop.PROFILE.landmark
    for folder in {transcript.parent.parent, Path(os.path.realpath(transcript.parent)).parent}:
        if database := disk.open_file(Path(os.path.realpath(folder / name))):
            with database:
                if writers.is_open(database, readers_too=True):
                    raise BusyError(
                        f"{transcript}: PI-Desktop is running ({database.path} is open). Quit it first."
                    )


def _rewritten(source: File, change: Callable[[bytes], bytes], pulse: Pulse) -> Iterator[bytes]:
    number, at_start = 1, True
    for piece in split_lines(source.chunks(0, source.size()), LONGEST_PARSED_LINE):
        try:
            yield change(piece) if at_start else piece
        except ValueError as error:
            raise RefusedError(
                f"{source.path}: line {number}: {error}, so nothing was changed. Mend that line."
            ) from None
        at_start = piece[-1] == 10
        number += at_start
        pulse(len(piece))


def offload(transcript: Path, *, undo: bool, dry_run: bool, pulse: Pulse) -> Offload:
    _require_app_closed(transcript)
    attachments = _Attachments(transcript, dry_run)

    def fetch(name: str) -> bytes:
        attachments.count += 1
        return attachments.fetch(name)

    def change(line: bytes) -> bytes:
        if undo:
            return images.put_back(line, fetch)
        light = images.take_out(line, attachments.store)
        # Proved from the attachments as they are on the disk, before the originals go.
        if (
            not dry_run
            and light != line
            and images.put_back(light, attachments.fetch) != images.put_back(line, attachments.fetch)
        ):
            raise ValueError("its images could not be put back exactly")
        return light

    with nullcontext() if dry_run else folder_lock(transcript.parent):
        if not dry_run:
            _clear_leftovers(transcript, pulse)
        source = disk.open_file(transcript)
        if source is None:
            raise RefusedError(f"{transcript}: no such transcript. `rolloutd ls` lists them.")
        with source:
            require_ours(source)
            stamp = source.stamp()
            if dry_run:
                size = sum(map(len, _rewritten(source, change, pulse)))
                return Offload(attachments.count, stamp.size, size)
            before = digest_of(source.chunks(0, stamp.size))
            with disk.Scratch(disk.scratch_beside(transcript)) as new:
                new.extend(_rewritten(source, change, pulse))
                if attachments.count:
                    _swap(source, stamp, before, new, pulse)
                return Offload(attachments.count, stamp.size, new.length)


def _drop_layout_cache(transcript: Path) -> None:
    """The app trusts its cached offsets when a file has grown. The cache's exact name is unconfirmed."""
    for name in (transcript.stem, transcript.name):
        for ending in (".layout", ".layout.json"):
            disk.unlink(transcript.with_name(name + ending))


def _swap(source: File, stamp: disk.Stamp, before: int, new: disk.Scratch, pulse: Pulse) -> None:
    transcript = source.path
    new.resemble(source)
    new.sync()
    after = digest_of(new.chunks(0, new.length))
    temporary = new.path.with_suffix(f".{before:016x}.{after:016x}{OFFLOAD_SUFFIX}")
    new.close()  # or our own descriptor would count as a writer
    disk.rename_new(new.path, temporary)
    _drop_layout_cache(transcript)
    disk.sync_folder(transcript.parent)
    try:
        _require_app_closed(transcript)
        quiet_before = writers.caution(source).quiet_before
        if quiet_before and abs(clock.now() - stamp.mtime_ns / 1e9) < quiet_before:
            raise BusyError(
                f"{transcript}: it changed within the last minute, so it was left alone. Try again."
            )
        if writers.is_open(source) or disk.stamp(transcript) != stamp:
            raise BusyError(
                f"{transcript}: it is being written to, so it was left alone. Quit PI-Desktop first."
            )
        disk.exchange(temporary, transcript)
    except (OSError, RefusedError, BusyError):
        _clear_leftovers(transcript, pulse)
        raise
    disk.sync_folder(transcript.parent)
    if _clear_leftovers(transcript, pulse):
        raise BusyError(
            f"{transcript}: it was written to meanwhile, so it was put back. Quit PI-Desktop first."
        )
    _drop_layout_cache(transcript)


def _digest(file: File) -> str:
    return f"{digest_of(file.chunks(0, file.size())):016x}"


def _is_disposable(path: Path, hashes: list[str], pulse: Pulse) -> bool:
    file = disk.open_file(path)
    if file is None:
        return True
    with file:
        quiet = Quiet()
        pause(quiet.remaining(file), pulse)
        return _digest(file) in hashes and quiet.may_unlink(file)


def _clear_leftovers(transcript: Path, pulse: Pulse) -> bool:
    """Unlink the temporary files of this transcript. True if a late write made us put one back first."""
    put_back = False
    for path in transcript.parent.glob(f"{disk.scratch_beside(transcript).stem}.*.*{OFFLOAD_SUFFIX}"):
        hashes = path.name.split(".")[2:4]
        if not _is_disposable(path, hashes, pulse):
            current = disk.open_file(transcript)
            with current or nullcontext():
                untouched = current and _digest(current) == hashes[1] and not writers.is_open(current)
            if untouched:
                disk.exchange(path, transcript)
                _drop_layout_cache(transcript)
                disk.sync_folder(transcript.parent)
                put_back = True
            if not untouched or not _is_disposable(path, hashes[1:], pulse):
                raise RefusedError(
                    f"{transcript}: something wrote to it during an offload, and {path.name} beside it has "
                    "lines that it lacks. Both are kept; copy those lines over, then remove that file."
                )
        disk.unlink(path)
        disk.sync_folder(transcript.parent)
    return put_back
