"""Measure rolloutd against `zstd -3 --long=27` on the same generated files, checking every replay."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    chart,
    compaction,
    endless,
    finding,
    limits,
    live,
    load,
    merging,
    mount,
    ordinary,
    packs,
    picture,
    reading,
    redaction,
    scale,
    service,
    shapes,
)
from benchmarks.bench import Bench

PARTS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        compaction,
        ordinary,
        packs,
        shapes,
        reading,
        finding,
        redaction,
        merging,
        mount,
        live,
        service,
        load,
        endless,
        limits,
        scale,
        chart,
        picture,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} or all; by default the first"
    )
    parser.add_argument("--runs", type=int, default=5, help="how many runs a median is taken over")
    parser.add_argument("--against", metavar="COMMIT", help="also compare with that commit, in the same run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, nargs="+", default=[], help="real logs to compare on as well")
    parser.add_argument(
        "--home",
        type=Path,
        action="append",
        metavar="DIR",
        help="a real history: the folder that has its .claude",
    )
    parser.add_argument("--cache", type=Path, help="keep the generated files here for next time")
    options = parser.parse_args()
    parts = list(PARTS) if options.parts == ["all"] else options.parts or ["compaction"]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="bench-") as temporary:
        bench = Bench(Path(temporary), options)
        for part in parts:
            print(f"\n## {part}\n", flush=True)
            PARTS[part].run(bench)


main()
