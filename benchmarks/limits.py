"""The extremes: a 300 MB line, a transcript of screenshots, and a disk with 50 MB free."""

import base64
import random
import shutil
import subprocess

from benchmarks.bench import ROLLOUTD, check_replay, heading, measure, output, q, row


def long_line(bench, label, block):
    original = bench.root / "long.jsonl"
    with original.open("wb") as file:
        file.write(b'{"data":"')
        while file.tell() < 300e6:
            file.write(block())
        file.write(b'"}\n{}\n')
    source = bench.idle_copy(original, bench.folder() / "long.jsonl")
    compact, cat = (
        measure(f"{ROLLOUTD} compact {q(source)} --profile generic"),
        measure(f"{ROLLOUTD} cat {q(source)}"),
    )
    check_replay(source, original)
    row(
        f"A 300 MB line of {label}",
        f"`compact` peaks at {compact.memory:.0f} MiB, `cat` at {cat.memory:.0f} MiB",
    )


def offload(bench):
    original = bench.workload("pi-desktop")
    source = bench.idle_copy(original, bench.folder() / "transcript.jsonl")
    out = measure(f"{ROLLOUTD} offload {q(source)} 2>/dev/null")
    before, after = original.stat().st_size, source.stat().st_size
    back = measure(f"{ROLLOUTD} offload {q(source)} --undo")
    output(f"cmp {q(source)} {q(original)}")
    sizes = f"{before / 1e6:.0f} MB to {after / 1e6:.1f} MB ({before / after:.1f}x)"
    row(
        "`offload` on pi-desktop",
        f"{sizes} in {out.wall:.1f} s and {out.memory:.0f} MiB; "
        f"`--undo` in {back.wall:.1f} s and {back.memory:.0f} MiB",
    )


def nearly_full_disk(bench):
    original, disk = bench.workload("zcode"), bench.folder()
    size = original.stat().st_size + 50_000_000
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], capture_output=True
    ).returncode:
        row("A nearly full disk", "not measured: it needs the right to mount a tmpfs")
        return
    try:
        source = bench.idle_copy(original, disk / "model-io-a.jsonl")
        before = shutil.disk_usage(disk).free
        measure(f"{ROLLOUTD} compact {q(source)}")
        check_replay(source, original)
        row(
            "`compact` of zcode on a nearly full disk",
            f"{before / 1e6:.0f} MB free before, {shutil.disk_usage(disk).free / 1e6:,.0f} MB after",
        )
    finally:
        subprocess.run(["umount", disk], check=True)


def run(bench):
    rng = random.Random(bench.seed)
    heading("What", "Measured")
    long_line(bench, "base64", lambda: base64.b64encode(rng.randbytes(3 << 16)))
    long_line(
        bench, "text with emoji", lambda: (rng.randbytes(1 << 16).hex().replace("a", '\\"') + "🙂").encode()
    )
    offload(bench)
    nearly_full_disk(bench)
