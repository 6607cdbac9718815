"""A heavy user's home, with Claude Code and Codex in it."""

import subprocess
import sys

from benchmarks.bench import ROLLOUTD, output, q

_WRITE = """
import pathlib, sys
from benchmarks.histories import write_history
write_history(pathlib.Path(sys.argv[1]), int(sys.argv[2]))
"""


class Home:
    """Written anew, with both agents enabled."""

    def __init__(self, bench, sessions, command=ROLLOUTD):
        self.path = bench.root / f"home-{sessions}"
        places = f"HOME={q(self.path)} XDG_CACHE_HOME={q(self.path / 'cache')}"
        self.rolloutd = f"env -u ROLLOUTD_CONFIG -u XDG_CONFIG_HOME -u XDG_DATA_HOME {places} {command}"
        output(f"rm -rf {q(self.path)}")
        self.path.mkdir()
        subprocess.run(
            [sys.executable, "-c", _WRITE, self.path, str(sessions)], check=True, stdout=subprocess.DEVNULL
        )
        for agent in ("codex", "claude-code"):
            output(f"{self.rolloutd} enable {agent} --yes")

    def compact(self):
        output(f"{self.rolloutd} compact")
