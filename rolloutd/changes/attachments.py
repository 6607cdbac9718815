"""Image files named by their content's hash, shared by all the transcripts in a folder."""

import hashlib
import os
import re
from pathlib import Path

from rolloutd.errors import RefusedError
from rolloutd.fs import disk
from rolloutd.history.attachments import ATTACHMENTS
from rolloutd.profiles.profile import LONGEST_PARSED_LINE

_ATTACHMENT_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{3,4}")


class Attachments:
    def __init__(self, transcript: Path, dry_run: bool) -> None:
        self.folder = transcript.parent / ATTACHMENTS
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
