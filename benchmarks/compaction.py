"""The whole `compact` process against the peer's compression followed by `zstd -t`."""

import os

from benchmarks.bench import PEER, ROLLOUTD, archive_of, check_replay, heading, measure, q, row, typical

CASES = [
    ("zcode", "generic"),
    ("zcode", "zcode"),
    ("zcode-messy", "zcode"),
    ("zcode-bounded", "zcode"),
    ("magic-agent", "magic-agent"),
]


def compare(bench, label, original, profile, runs):
    ours, theirs, packed = [], [], bench.root / "peer.zst"
    for _ in range(runs):
        source = bench.idle_copy(original, bench.folder() / "log.jsonl")
        os.sync()
        theirs.append(measure(f"{PEER} {q(source)} -o {q(packed)} && zstd -q -t {q(packed)}"))
        ours.append(measure(f"{ROLLOUTD} compact {q(source)} --profile {profile}"))
        check_replay(source, original)
    ours, theirs = typical(ours), typical(theirs)
    size, peer_size = archive_of(source).stat().st_size, packed.stat().st_size
    row(
        label,
        f"{original.stat().st_size / 1e6:,.2f} MB",
        f"{size:,} / {peer_size:,} B = {size / peer_size:.3f}",
        f"{(size + source.stat().st_size) / 1e6:.2f} MB",
        f"{ours.cpu:.2f} / {theirs.cpu:.2f} s = {ours.cpu / theirs.cpu:.2f}",
        f"{ours.memory:.0f} / {theirs.memory:.0f} MiB",
    )


def start_table():
    heading(
        "Log", "Source", "Archive / peer's", "With the lean file", "CPU time / peer's", "Peak memory / peer's"
    )


def run(bench):
    start_table()
    for name, profile in CASES:
        label = f"{name}, `--profile generic`" if profile == "generic" else name
        compare(bench, label, bench.workload(name), profile, bench.runs)
    for path in bench.logs:
        compare(bench, path.stem, path, "generic", bench.runs)
