"""Searching and listing a heavy user's whole history, against `zstd -dc all.zst | rg -c`."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from pathlib import Path
from statistics import quantiles

from benchmarks.bench import MiB, heading, measure, output, q, ratio, row
from benchmarks.homes import Home
from rolloutd.platform.sockets import ask

RARE = "ECONNRESET"
TYPED = "socket timeuot\x15why does the file descriptor leak\x15return value of the decoder"
COMMANDS = (
    "search socket timeout",
    "search socket timeuot || [ $? = 1 ]",
    "ls",
    "usage --by day",
    f"grep -lF {RARE}",
    f"grep -li {RARE.lower()}",
    f"grep -l '[A-Z]+{RARE[4:]}'",
    rf"grep '\b{RARE}\b'",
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

    def picker_latency(self):
        """Return the milliseconds from a key to the picker's new list, at the 95th percentile."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        command, waits = f"TERM=xterm PROMPT_TOOLKIT_NO_CPR=1 exec {self.rolloutd} resume", []
        with subprocess.Popen(["bash", "-c", command], stdin=theirs, stdout=theirs, stderr=theirs):
            for key in ["", *TYPED]:
                began, shown = time.perf_counter(), b""
                os.write(ours, key.encode())
                while b"\x1b[?25h" not in shown:  # It shows the cursor again once it has drawn the screen.
                    shown += os.read(ours, 65536)
                waits.append(time.perf_counter() - began)
                while select.select([ours], [], [], 0.05)[0]:
                    os.read(ours, 65536)
            os.write(ours, b"\x03")
        return 1000 * quantiles(waits[1:], n=20)[-1]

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
    commands = (f"exec 2>/dev/null; {home.rolloutd} {each}" for each in COMMANDS)
    peer, *costs = bench.compare(f"zstd -dc {q(home.peer)} | rg -c {RARE}", *commands)
    heading("2,000 sessions", "CPU time / the peer's")
    for command, cost in zip(("index", *COMMANDS), (home.first_build, *costs), strict=True):
        row(f"`{command}`", ratio(cost.cpu, peer.cpu))
    ours, theirs = (each.stat().st_size / MiB for each in (home.index, home.peer))
    row("The index / all.zst", f"{ours:.1f} / {theirs:.1f} MiB = {ours / theirs:.2f}")
    row("The picker, from a key to its list", f"{home.picker_latency():.0f} ms")
    few, large = home.search_beside_the_daemon(bench), IndexedHome(bench, 20_000)
    print()
    heading("20,000 sessions", "Measured")
    row("`search` beside the daemon / at 2,000", ratio(large.search_beside_the_daemon(bench).cpu, few.cpu))
    row("`index`", f"{large.first_build.cpu:.0f} s, {large.first_build.memory:.0f} MiB")
    row("The picker, from a key to its list", f"{large.picker_latency():.0f} ms")
    for command in COMMANDS:
        cost = measure(f"exec 2>/dev/null; {large.rolloutd} {command}")
        row(f"`{command}`", f"{cost.cpu:.1f} s, {cost.memory:.0f} MiB")
