"""Whether cost grows faster than the input. It needs about 35 GB of free disk."""

import json
import os
import time
from statistics import median

from benchmarks import compaction
from benchmarks.bench import ROLLOUTD, check_replay, heading, measure, on_disk, output, q, row
from rolloutd.agents import AGENTS
from rolloutd.daemon.folder import editor_at
from rolloutd.log.writing.ingest import ingest
from rolloutd.platform.process import reuse_large_buffers
from rolloutd.watch import Watch

# Requests in each of 91 sessions: a few very large files among many smaller ones, 12 GB in all.
REPORTED_FOLDER = [615] * 2 + [350] * 9 + [160] * 30 + [70] * 50


def reported_folder(bench):
    folder = bench.folder()
    originals = {
        folder / f"model-io-{n}.jsonl": bench.workload("zcode", lines * (lines != 615))
        for n, lines in enumerate(REPORTED_FOLDER)
    }
    for path, original in originals.items():
        bench.idle_copy(original, path)
    os.sync()
    before, scan = on_disk(folder), measure(f"{ROLLOUTD} scan {q(folder)}")
    estimate = json.loads(output(f"{ROLLOUTD} scan {q(folder)} --json"))["totals"]["estimated_savings"]
    cost, after = measure(f"{ROLLOUTD} compact {q(folder)}"), on_disk(folder)
    for path, original in originals.items():
        check_replay(path, original)
    row(
        f"`scan` of {len(originals)} sessions, {before / 1e9:.1f} GB",
        f"{scan.wall:.1f} s; its estimate was {estimate / (before - after):.3f} of what was then freed",
    )
    row(
        "`compact` of that folder",
        f"{after / 1e6:.0f} MB left, "
        f"in {cost.wall:.0f} s ({cost.cpu:.0f} s of CPU) and {cost.memory:.0f} MiB a process",
    )


def many_sessions(bench):
    original = bench.workload("zcode", 3)
    for count in (1000, 10_000):
        folder = bench.folder()
        for number in range(count):
            last = bench.idle_copy(original, folder / f"model-io-{number}.jsonl")
        cost, listing = measure(f"{ROLLOUTD} compact {q(folder)}"), measure(f"{ROLLOUTD} ls {q(folder)}")
        output(f"{ROLLOUTD} verify {q(folder)}")
        check_replay(last, original)
        row(
            f"{count:,} small sessions",
            f"`compact` {cost.cpu / count * 1e3:.1f} ms of CPU each, {cost.memory:.0f} MiB; "
            f"`ls` {listing.cpu / count * 1e3:.2f} ms each",
        )


def tailing(bench):
    """In this process, since a process's start would drown one line's cost."""
    reuse_large_buffers()
    source, costs = bench.folder() / "model-io-a.jsonl", []
    session = editor_at(source, Watch.with_defaults(source.parent, AGENTS["zcode"]))
    with bench.workload("zcode").open("rb") as lines, source.open("ab", buffering=0) as file:
        for line in lines:
            file.write(line)
            began = time.process_time()
            with session.edit() as edit:
                ingest(edit)
            costs.append((time.process_time() - began, len(line)))
    check_replay(source, bench.workload("zcode"))
    for number in (60, 300, 600):
        cpu, size = (median(column) for column in zip(*costs[number - 6 : number + 5], strict=True))
        row(f"Tailing line {number} ({size / 1e6:.1f} MB)", f"{cpu * 1e3:.1f} ms of CPU")


def run(bench):
    compaction.start_table(bench)
    compaction.compare(
        bench, "zcode, 1,950 requests (one run)", bench.workload("zcode", 1950), "zcode", runs=1
    )
    print()
    heading("What", "Measured")
    reported_folder(bench)
    many_sessions(bench)
    tailing(bench)
