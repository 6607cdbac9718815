"""The vault of whole Claude Code histories, against `tar | zstd -3 --long=27` followed by `zstd -t`."""

import json
import subprocess
import sys

from benchmarks.bench import PEER, heading, measure, output, q, ratio, row, typical
from benchmarks.homes import Home

_WRITE = """
import pathlib, sys
from benchmarks.histories import write_real_shape
write_real_shape(pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
"""


def generated(bench, sessions, turns):
    folder = bench.cache / f"real-shape-{sessions}-{turns}"
    if not folder.exists():
        subprocess.run([sys.executable, "-c", _WRITE, folder, str(sessions), str(turns)], check=True)
    return folder


def copy_of(bench, history, *command):
    """Return a home with a copy of this history, in which every session is idle."""
    home = Home(bench, 0, *command)
    output(f"cd {q(home.path)} && mkdir .claude && cp -a {q(history / '.claude/projects')} .claude")
    output(f"find {q(home.path / '.claude')} -type f -mtime -3 -exec touch -t 202601010000 {{}} +")
    return home


def run_peer(bench, home):
    """Return the cost of the peer, and the size of what it writes."""
    packed = bench.root / "peer.tar.zst"
    cost = measure(
        f"tar --sort=name -C {q(home.path)} -c .claude | {PEER} -o {q(packed)} && zstd -q -t {q(packed)}"
    )
    return cost, packed.stat().st_size


def first_compact(bench, history):
    rounds = []
    for _ in range(bench.runs):
        home = copy_of(bench, history)
        peer, peers_size = run_peer(bench, home)
        rounds.append([peer, *(measure(f"{home.rolloutd} {each}") for each in ("compact", "index"))])
    output(f"{home.rolloutd} verify")
    vault = 1024 * int(output(f"du -sk {q(home.path / '.local/share/rolloutd/vault')}").split()[0])
    index = (home.path / "cache/rolloutd/index.sqlite").stat().st_size
    return (*(typical(each).cpu for each in zip(*rounds, strict=True)), peers_size, vault, index)


def one_session(bench, home):
    """Return how much longer `show` of the last packed session takes than with an archive of its own."""
    session = q(
        json.loads(output(f"{home.rolloutd} ls --json --limit 1 --agent claude-code"))["sessions"][0]["path"]
    )
    output(f"rm {session}")
    (packed,) = bench.compare(f"{home.rolloutd} show {session} 2>/dev/null")
    output(f"{home.rolloutd} restore {session} && rm {session}")
    (archived,) = bench.compare(f"{home.rolloutd} show {session} 2>/dev/null")
    return packed.wall - archived.wall


def run(bench):
    histories = bench.homes or [generated(bench, 2000, 1), generated(bench, 150, 40)]
    results = [first_compact(bench, each) for each in histories]
    peer, compact, index, peers_size, vault, index_size = map(sum, zip(*results, strict=True))
    heading(f"{len(histories)} histories", "Measured")
    row(
        "The vault by `du` / the peer's file",
        f"{vault >> 10:,} / {peers_size >> 10:,} KiB = {vault / peers_size:.2f}",
    )
    row(
        "The same for the worst one, less 256 KiB",
        f"{max((each[4] - (256 << 10)) / each[3] for each in results):.2f}",
    )
    row("The first `compact`, CPU time / the peer's", ratio(compact, peer))
    row("The first `index`, CPU time / the peer's", ratio(index, peer))
    row("The index / the peer's file", f"{index_size / peers_size:.2f}")
    home = Home(bench, 2000)
    peer = measure(f"tar --sort=name -C {q(home.path)} -c .claude .codex | {PEER} | zstd -q -t")
    home.compact()
    row(
        "`compact` with nothing to do, 2,000 sessions",
        ratio(bench.compare(f"{home.rolloutd} compact")[0].cpu, peer.cpu),
    )
    row("`show` of a packed session, more than of an archive", f"{one_session(bench, home):.2f} s")
    home = copy_of(bench, generated(bench, 20_000, 1))
    commands = ("compact", "ls", "search the", "grep -l socket", "usage", "verify", "scan", "doctor")
    peaks = {each: measure(f"{home.rolloutd} {each} 2>/dev/null || [ $? = 1 ]").memory for each in commands}
    worst = max(peaks, key=peaks.get)
    row("The most memory at 20,000 sessions", f"{peaks[worst]:.0f} MiB, for `{worst}`")
