"""How the archive's size holds up as a workload's shape or seed varies. One run each."""

from benchmarks.compaction import compare, start_table

SHAPES = [
    *(("interleaved", {"conversations": count}) for count in (2, 7, 40, 100)),
    *(("re-appended", {"stretch": length}) for length in (10, 100, 500, 8000, 24000)),
]


def run(bench):
    start_table(bench)
    for name, shape in SHAPES:
        label = "{}, {} = {}".format(name, *next(iter(shape.items())))
        compare(bench, label, bench.workload(name, **shape), "generic", 1)
    for seed in range(1, 6):
        compare(bench, f"zcode, seed {seed}", path := bench.workload("zcode", seed=seed), "zcode", 1)
        if seed != bench.seed:
            path.unlink()
