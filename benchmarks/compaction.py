"""The whole `compact` process against the peer's compression followed by `zstd -t`."""

import os
from collections import defaultdict

from benchmarks.bench import (
    PEER,
    ROLLOUTD,
    archive_of,
    check_replay,
    heading,
    measure,
    q,
    ratio,
    row,
    typical,
)

CASES = [
    ("zcode", "generic"),
    ("zcode", "zcode"),
    ("zcode-messy", "zcode"),
    ("zcode-bounded", "zcode"),
    ("magic-agent", "magic-agent"),
    ("interleaved", "generic"),
    ("re-appended", "generic"),
]


def compare(bench, label, original, profile, runs):
    costs, packed = defaultdict(list), bench.root / "peer.zst"
    for _ in range(runs):
        for program in filter(None, (bench.against, ROLLOUTD)):
            source = bench.idle_copy(original, bench.folder() / "log.jsonl")
            os.sync()
            peer = measure(f"{PEER} {q(source)} -o {q(packed)} && zstd -q -t {q(packed)}")
            costs[program].append(measure(f"{program} compact {q(source)} --profile {profile}"))
        costs[PEER].append(peer)
        check_replay(source, original)
    size = archive_of(source).stat().st_size
    report(bench, label, original, (size, size + source.stat().st_size, packed.stat().st_size), costs)


def compare_native(bench):
    costs, packed, original = defaultdict(list), bench.root / "peer.zst", bench.workload("compactions")
    for _ in range(bench.runs):
        (folder := bench.folder() / ".codex/sessions").mkdir(parents=True)
        source = bench.idle_copy(original, folder / "rollout-a.jsonl")
        os.sync()
        costs[PEER].append(measure(f"{PEER} {q(source)} -o {q(packed)} && zstd -q -t {q(packed)}"))
        costs[ROLLOUTD].append(measure(f"{ROLLOUTD} compact {q(source)} --method native --idle-after 0s"))
        check_replay(source, original)
    size = source.with_suffix(".jsonl.zst").stat().st_size
    report(bench, "compactions, `native`", original, (size, size, packed.stat().st_size), costs)


def report(bench, label, original, sizes, costs):
    (size, with_lean, peer_size), ours, theirs = sizes, typical(costs[ROLLOUTD]), typical(costs[PEER])
    row(
        label,
        f"{original.stat().st_size / 1e6:,.2f} MB",
        f"{size:,} / {peer_size:,} B = {size / peer_size:.3f}",
        f"{with_lean / 1e6:.2f} MB",
        ratio(ours.cpu, theirs.cpu),
        f"{ours.memory:.0f} / {theirs.memory:.0f} MiB",
        *([ratio(ours.cpu, typical(costs[bench.against]).cpu)] if costs[bench.against] else []),
    )


def start_table(bench):
    columns = (
        "Log",
        "Source",
        "Archive / peer's",
        "With the lean file",
        "CPU time / peer's",
        "Peak memory / peer's",
    )
    heading(*columns, *["CPU time / that commit's"] * bool(bench.against))


def run(bench):
    start_table(bench)
    for name, profile in CASES:
        label = f"{name}, `--profile generic`" if (name, profile) == CASES[0] else name
        compare(bench, label, bench.workload(name), profile, bench.runs)
    compare_native(bench)
    for path in bench.logs:
        compare(bench, path.stem, path, "generic", bench.runs)
