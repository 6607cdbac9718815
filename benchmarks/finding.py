"""Searching and listing a heavy user's whole history, against `zstd -dc all.zst | rg -c`."""

import os
import subprocess
import time
from pathlib import Path

from benchmarks.bench import MiB, heading, measure, output, q, ratio, row
from benchmarks.homes import Home
from rolloutd.platform.sockets import ask

RARE = "ECONNRESET"
COMMANDS = (
    "search socket timeout",
    "ls",
    "usage --by day",
    f"grep -lF {RARE}",
    f"grep -li {RARE.lower()}",
    f"grep -l '[A-Z]+{RARE[4:]}'",
)


class IndexedHome(Home):
    """Compacted, and with Claude Code's own files gone."""

    def __init__(self, bench, sessions):
        super().__init__(bench, sessions)
        self.peer, self.socket = self.path / "all.zst", Path(os.environ["ROLLOUTD_SOCKET"])
        self.index = self.path / "cache/rolloutd/index.sqlite"
        output(f"find {q(self.path)} -name '*.jsonl' -exec cat {{}} + | zstd -q -3 -o {q(self.peer)}")
        self.compact()
        output(f"find {q(self.path / '.claude/projects')} -type f -delete")
        self.first_build = measure(f"{self.rolloutd} index")

    def search_beside_the_daemon(self, bench):
        with subprocess.Popen(["bash", "-c", f"exec {self.rolloutd} run 2>/dev/null"]) as daemon:
            try:
                while not (self.socket.exists() and ask(self.socket, "changes")["build"]):
                    assert daemon.poll() is None
                    time.sleep(1)
                return bench.compare(f"{self.rolloutd} {COMMANDS[0]} 2>/dev/null")[0]
            finally:
                daemon.terminate()


def run(bench):
    home = IndexedHome(bench, 2000)
    commands = (f"{home.rolloutd} {each} 2>/dev/null" for each in COMMANDS)
    peer, *costs = bench.compare(f"zstd -dc {q(home.peer)} | rg -c {RARE}", *commands)
    heading("2,000 sessions", "CPU time / the peer's")
    for command, cost in zip(("index", *COMMANDS), (home.first_build, *costs), strict=True):
        row(f"`{command}`", ratio(cost.cpu, peer.cpu))
    ours, theirs = (each.stat().st_size / MiB for each in (home.index, home.peer))
    row("The index / all.zst", f"{ours:.1f} / {theirs:.1f} MiB = {ours / theirs:.2f}")
    few, large = home.search_beside_the_daemon(bench), IndexedHome(bench, 20_000)
    print()
    heading("20,000 sessions", "Measured")
    row("`search` beside the daemon / at 2,000", ratio(large.search_beside_the_daemon(bench).cpu, few.cpu))
    row("`index`", f"{large.first_build.cpu:.0f} s, {large.first_build.memory:.0f} MiB")
    for command in COMMANDS:
        cost = measure(f"{large.rolloutd} {command} 2>/dev/null")
        row(f"`{command}`", f"{cost.cpu:.1f} s, {cost.memory:.0f} MiB")
