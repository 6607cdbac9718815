"""The compacted `zcode` workload through the mount, and read backwards through `rolloutd.open`."""

import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from benchmarks.bench import PEER, ROLLOUTD, MiB, archive_of, heading, measure, output, q, row, typical
from benchmarks.histories import write_history

_BACKWARDS = """
import sys, rolloutd
with rolloutd.open(sys.argv[1]) as log:
    at, steps = log.seek(0, 2), 0
    while not steps or b"\\n" not in chunk[: -1 if steps == 1 else None]:
        at, steps = log.seek(at - 8192), steps + 1
        chunk = log.read(8192)
"""


@contextmanager
def mounted(bench, folder):
    (bench.root / "watch.toml").write_text(f'[[watch]]\npath = "{folder}"\nprofile = "zcode"\n')
    point = bench.root / "mount"
    command = f"exec {ROLLOUTD} mount {q(point)} --config {q(bench.root / 'watch.toml')}"
    with subprocess.Popen(["bash", "-c", command], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield point / "zcode" / folder.name, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


def one_session(bench):
    original, packed = bench.workload("zcode"), bench.root / "peer.zst"
    source = bench.idle_copy(original, bench.folder() / "model-io-a.jsonl")
    measure(f"{PEER} {q(source)} -o {q(packed)} && {ROLLOUTD} compact {q(source)} --method empty")
    size, peer = archive_of(source).stat().st_size + source.stat().st_size, packed.stat().st_size
    row('All that stays with `method = "empty"` / the peer', f"{size:,} / {peer:,} B = {size / peer:.3f}")
    (backwards,) = bench.compare(f"{q(sys.executable)} -c {q(_BACKWARDS)} {q(source)}")
    row("The last line through `rolloutd.open`, backwards in 8 KiB steps", f"{backwards.cpu:.2f} s of CPU")
    with mounted(bench, source.parent) as (folder, process):
        shown = q(folder / source.name)
        assert output(f"sha256sum < {shown}") == output(f"sha256sum < {q(original)}")
        assert output(f"tail -n 1 {shown}") == output(f"tail -n 1 {q(original)}")
        for label, sink in (("discarded", ""), ("into a pipe", " | wc -c")):
            ours, theirs = bench.compare(f"cat {shown}{sink}", f"{ROLLOUTD} cat {q(source)}{sink}")
            ratio = f"{ours.wall:.2f} / {theirs.wall:.2f} s = {ours.wall / theirs.wall:.2f}"
            row(f"`cat` through the mount / `rolloutd cat`, {label}", ratio)
        row("`tail -n 1` through the mount", f"{bench.compare(f'tail -n 1 {shown}')[0].wall:.2f} s")
        crowd, peak = (
            subprocess.Popen(["bash", "-c", f"for n in $(seq 16); do cat {shown} >/dev/null & done; wait"]),
            0,
        )
        began = time.perf_counter()
        while crowd.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        row(
            "16 such `cat`s at once",
            f"{time.perf_counter() - began:.0f} s; the mount peaks at {peak / MiB:.0f} MiB",
        )


def many_sessions(bench):
    small, folder, costs = bench.workload("zcode", 3), bench.folder(), []
    for number in range(1000):
        bench.idle_copy(small, folder / f"model-io-{number}.jsonl")
    measure(f"{ROLLOUTD} compact {q(folder)}")
    for _ in range(bench.runs):
        with mounted(bench, folder) as (shown, _):
            costs.append(measure(f"ls -l {q(shown)}"))
    row("`ls -l` of 1,000 sessions, in a new mount", f"{typical(costs).wall:.2f} s")


def whole_history(bench):
    """As ccusage reads it: many files at a time, each from start to end."""
    home = bench.root / "history"
    write_history(home, 2000)
    command = f"env HOME={q(home)} {ROLLOUTD}"
    measure(f"{command} compact --method native && {command} compact --method vault")
    with subprocess.Popen(
        ["bash", "-c", f"exec {command} mount {q(bench.root / 'all')}"], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline()
            read = f"find {q(bench.root / 'all')} -name '*.jsonl' -print0 | xargs -0 -P16 -n20 cat >/dev/null"
            readers, peak = subprocess.Popen(["bash", "-c", read]), 0
            while readers.poll() is None:
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                time.sleep(0.05)
            assert readers.returncode == 0
        finally:
            process.terminate()
            process.communicate()
    row(
        "16 readers of 2,000 compacted Codex and Claude Code sessions",
        f"the mount peaks at {peak / MiB:.0f} MiB",
    )


def run(bench):
    heading("What", "Measured")
    one_session(bench)
    many_sessions(bench)
    whole_history(bench)
