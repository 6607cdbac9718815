"""The real mount, as a process."""

import os
import subprocess
import sys
from contextlib import contextmanager
from ctypes.util import find_library

import pytest

from rolloutd.platform.fuse import clear_stale_mount
from tests.support.acts import COMMAND

HAS_FUSE = os.access("/dev/fuse", os.R_OK | os.W_OK) and (find_library("fuse3") or find_library("fuse"))
needs_fuse = pytest.mark.skipif(
    not (HAS_FUSE or (os.environ.get("CI") and sys.platform == "linux")), reason="needs FUSE (fuse3)"
)


@contextmanager
def mounted(point):
    with subprocess.Popen(
        [*COMMAND, "mount", point], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            assert b"Mounted on" in process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.terminate()
            errors = process.communicate(timeout=60)[1]
            clear_stale_mount(point)
    assert errors == b""
