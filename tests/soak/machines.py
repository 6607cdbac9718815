"""The three machines of the import and sync tests, with many more seeds and steps.

python -m tests.soak.machines 100
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import shared_folder, three_machines
from tests.support.clock import skip_waits


def main():
    skip_waits(pytest.MonkeyPatch())
    for name in [each for each in os.environ if each.startswith(("XDG_", "ROLLOUTD_", "CLAUDE_", "CODEX_"))]:
        del os.environ[name]
    for seed in range(int(sys.argv[1])):
        top = os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="soak-")
        os.environ["ROLLOUTD_SOCKET"] = f"{top}/socket"
        print(f"Seed {seed}, in {top}, which stays if it fails.", flush=True)
        (shared_folder if seed % 2 else three_machines).play(Path(top), seed, steps=100 if seed % 2 else 60)
        shutil.rmtree(top)
    print("No turn is lost, importing again changes nothing, and nothing removed or redacted came back.")


if __name__ == "__main__":
    main()
