"""Reading the compacted `zcode` workload, against pipelines on the peer's copy."""

import json
import sys

from benchmarks.bench import PEER, ROLLOUTD, heading, measure, output, q, ratio, row

_LOOP = """
import hashlib, sys, rolloutd
count = size = 0
with {}(sys.argv[1], "rb") as log:
    for line in log:
        count, size = count + 1, size + len(line)
print(count, size, hashlib.sha256(line).hexdigest())
"""


def run(bench):
    original, packed = bench.workload("zcode"), q(bench.root / "peer.zst")
    source = q(bench.idle_copy(original, bench.folder() / "model-io-a.jsonl"))
    measure(f"{PEER} {source} -o {packed} && {ROLLOUTD} compact {source}")
    rare = json.loads(output(f"sed -n '400{{p;q}}' {q(original)}"))["response"]["toolCalls"][0]["id"]
    loops = [f"{q(sys.executable)} -c {q(_LOOP.format(opener))}" for opener in ("rolloutd.open", "open")]
    pairs = {
        "`cat` / `zstd -dc`": (f"{ROLLOUTD} cat {source}", f"zstd -dc {packed}"),
        "`cat --lines 500` / `zstd -dc \\| sed`, quitting at that line": (
            f"{ROLLOUTD} cat {source} --lines 500",
            f"zstd -dc {packed} | sed -n '500{{p;q}}'",
        ),
        "`tail -n 1` / `zstd -dc \\| sed`": (
            f"{ROLLOUTD} tail -n 1 {source}",
            f"zstd -dc {packed} | sed -n '$p'",
        ),
        "`grep` for a rare string / `zstd -dc \\| grep -c`": (
            f"{ROLLOUTD} grep {rare} {source}",
            f"zstd -dc {packed} | LC_ALL=C grep -cF {rare}",
        ),
        "A loop over `rolloutd.open` / over the original file": (
            f"{loops[0]} {source}",
            f"{loops[1]} {q(original)}",
        ),
        "`usage` / `zstd -dc \\| jq`": (
            f"{ROLLOUTD} usage {source} --json | jq .totals.output",
            f"zstd -dc {packed} | jq -n '[inputs.response.usage.outputTokens] | add'",
        ),
    }
    if bench.against:
        for label, (ours, _) in list(pairs.items()):
            if ours.startswith(ROLLOUTD):
                theirs = bench.against + ours.removeprefix(ROLLOUTD)
                pairs[f"{label.partition(' / ')[0]} / that commit's"] = (ours, theirs)
    heading("Ours / the peer", "Wall time", "CPU time")
    for label, (ours, theirs) in pairs.items():
        if "grep" in label:
            assert output(ours).startswith(b"a:400: ") and output(ours).count(b"\n") == 1
        else:
            assert output(f"{ours} | cksum") == output(f"{theirs} | cksum")
        a, b = bench.compare(ours, theirs)
        row(label, ratio(a.wall, b.wall), ratio(a.cpu, b.cpu))
