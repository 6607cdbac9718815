"""Mounts a read-only filesystem through FUSE, and says what to install where it is missing."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from rolloutd.errors import MissingExtraError, RolloutdError

_INSTALL_FUSE = (
    "Install macFUSE or FUSE-T"
    if sys.platform == "darwin"
    else "Install your system's fuse3 package (`sudo apt install fuse3`, or `sudo dnf install fuse3`)"
)
_OTHERWISE = 'Without FUSE, method = "empty" keeps most readers right.'


def require_fuse() -> Any:
    """Return the FUSE binding, or raise an error that says what to install."""
    try:
        return import_module("mfusepy")
    except ImportError:
        raise MissingExtraError("The mount", "mount") from None
    except (OSError, AttributeError):
        raise RolloutdError(f"FUSE's library is missing. {_INSTALL_FUSE}. {_OTHERWISE}") from None


def clear_stale_mount(point: Path) -> None:
    """Unmount a dead mount at this point. A mount whose process was killed stays, and fails every call."""
    try:
        os.listdir(point)
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ENXIO, errno.ECONNABORTED):
            helper = shutil.which("fusermount3") or shutil.which("fusermount")
            command = [helper, "-u", "-z", "--"] if helper else ["umount", "-f"]
            if subprocess.run([*command, point], capture_output=True, check=False).returncode:
                raise RolloutdError(
                    f"{point}: a dead mount is in the way. Remove it with `umount`."
                ) from None


def run(filesystem: object, point: Path) -> None:
    """Mount the filesystem at `point`, and serve it until it is unmounted.

    It is mounted without allow_other, so the kernel lets only this user in.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)  # libfuse unmounts only on signals that nobody handles
    # Nothing is cached, since files grow behind the kernel's back.
    uncached = {"direct_io": True, "attr_timeout": 0, "negative_timeout": 0, "use_ino": True}
    options = {"foreground": True, "nothreads": True, "ro": True, "fsname": "rolloutd", **uncached}
    try:
        require_fuse().FUSE(filesystem, str(point), **options)
    except RuntimeError:
        if not getattr(filesystem, "was_mounted", False):  # libfuse reports a signal as a failure too
            raise RolloutdError(
                f"{point}: FUSE could not mount it. {_INSTALL_FUSE}, and check that you may open /dev/fuse. "
                f"{_OTHERWISE}"
            ) from None
