"""Importing 2,000 sessions that are already here, against `verify` of them."""

from benchmarks.bench import heading, output, q, ratio, row
from benchmarks.homes import Home


def run(bench):
    home, copy = Home(bench, 2000), bench.root / "copy"
    output(f"mkdir {q(copy)} && cp -a {q(home.path / '.claude')} {q(home.path / '.codex')} {q(copy)}")
    home.compact()
    kept = bench.root / "kept"
    output(f"mkdir {q(kept)} && cp -a {q(home.path / '.local')} {q(home.path / '.codex')} {q(kept)}")
    commands = ("verify", f"import {q(kept)}", f"import {q(copy)}")
    peer, *costs = bench.compare(*(f"{home.rolloutd} {each} 2>/dev/null" for each in commands))
    heading("2,000 sessions that are here already", "CPU time / that of `verify`")
    for name, cost in zip(
        ("`import` of the vault and `.zst` files", "`import` of the plain files"), costs, strict=True
    ):
        row(name, ratio(cost.cpu, peer.cpu))
