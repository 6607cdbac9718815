"""Draws docs/disk-use.svg: disk use against requests."""

from math import log10
from pathlib import Path

from benchmarks.bench import PEER, ROLLOUTD, archive_of, check_replay, heading, measure, q, row

REQUESTS = (25, 70, 160, 250, 350, 480, 615)
SERIES = {
    "raw": "#6b7280",
    "rolloutd, with the lean file": "#2563eb",
    "zstd -3 --long=27": "#c2410c",
    "rolloutd, the archive": "#15803d",
}
LEFT, RIGHT, TOP, BOTTOM = 70, 520, 45, 320


def sizes(bench, requests):
    original, packed = bench.workload("zcode", requests * (requests != 615)), bench.root / "peer.zst"
    source = bench.idle_copy(original, bench.folder() / "model-io-a.jsonl")
    measure(f"{PEER} {q(source)} -o {q(packed)} && {ROLLOUTD} compact {q(source)}")
    check_replay(source, original)
    archive = archive_of(source).stat().st_size
    return original.stat().st_size, archive + source.stat().st_size, packed.stat().st_size, archive


def x(requests):
    return round(LEFT + (RIGHT - LEFT) * requests / REQUESTS[-1], 1)


def y(size):
    return round(BOTTOM - (BOTTOM - TOP) * (log10(size) - 4.5) / 5, 1)


def draw(table):
    yield (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 370" font-family="sans-serif" '
        'font-size="13">'
    )
    yield '<rect width="780" height="370" fill="white"/>'
    yield (
        f'<text x="{LEFT}" y="24" font-weight="bold">Disk use of one ZCode session (logarithmic scale)</text>'
    )
    for power, label in enumerate(("100 kB", "1 MB", "10 MB", "100 MB", "1 GB"), 5):
        yield f'<path d="M{LEFT} {y(10**power)}H{RIGHT}" stroke="#e5e7eb"/>'
        yield f'<text x="{LEFT - 8}" y="{y(10**power) + 4}" text-anchor="end">{label}</text>'
    for requests in range(0, REQUESTS[-1], 100):
        yield f'<text x="{x(requests)}" y="{BOTTOM + 18}" text-anchor="middle">{requests}</text>'
    yield f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 40}" text-anchor="middle">requests</text>'
    for (name, colour), column in zip(SERIES.items(), zip(*table, strict=True), strict=True):
        points = " ".join(f"{x(requests)},{y(size)}" for requests, size in zip(REQUESTS, column, strict=True))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'
        yield (
            f'<text x="{RIGHT + 8}" y="{y(column[-1]) + 4}" fill="{colour}">{name}: '
            f"{column[-1] / 1e6:,.1f} MB</text>"
        )
    yield "</svg>\n"


def run(bench):
    table = [sizes(bench, requests) for requests in REQUESTS]
    heading("Requests", *SERIES)
    for requests, measured in zip(REQUESTS, table, strict=True):
        row(requests, *(f"{size / 1e6:.2f} MB" for size in measured))
    (Path(__file__).parents[1] / "docs/disk-use.svg").write_text("\n".join(draw(table)))
