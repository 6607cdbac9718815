"""`compact` of a heavy user's whole home, against the peer's compression of all of it and `zstd -t`."""

import json
import os
import uuid

from benchmarks.bench import PEER, heading, measure, output, q, ratio, row, typical
from benchmarks.homes import Home


def whole_home(bench):
    rounds, earlier, packed = [], [], bench.root / "peer.zst"
    for _ in range(bench.runs):
        home = Home(bench, 900)
        os.sync()
        logs = f"find {q(home.path)} -name '*.jsonl' -exec cat {{}} +"
        peer = measure(f"{logs} | {PEER} -o {q(packed)} && zstd -q -t {q(packed)}")
        rounds.append(
            [peer, *(measure(f"{home.rolloutd} {each}") for each in ("compact", "compact", "index"))]
        )
        output(f"{home.rolloutd} verify")
        if bench.against:
            home = Home(bench, 900, bench.against)
            os.sync()
            earlier.append([measure(f"{home.rolloutd} compact") for _ in range(2)])
    peer, first, again, index = map(typical, zip(*rounds, strict=True))
    heading("900 sessions", "Measured")
    row("The first `compact`, CPU time / the peer's", ratio(first.cpu, peer.cpu))
    row("The same, with the first `index`", ratio(first.cpu + index.cpu, peer.cpu))
    row("`compact` with nothing to do", ratio(again.cpu, peer.cpu))
    row(
        f"The first `compact`, by the clock / CPU time, on {os.cpu_count()} cores",
        ratio(first.wall, first.cpu),
    )
    if earlier:
        first, again = map(typical, zip(*earlier, strict=True))
        row("That commit's first `compact`, CPU time / the peer's", ratio(first.cpu, peer.cpu))
        row("That commit's `compact` with nothing to do", ratio(again.cpu, peer.cpu))


def small_sessions(home, count, shape):
    """One short log each, so that only what a session costs as such is measured."""
    for number in range(count):
        name = uuid.UUID(int=number + 1 << 64)
        project = home.path / f".claude/projects/-app-{number % 40}"
        paths = {
            "Codex, one flat folder": [
                home.path / f".codex/archived_sessions/rollout-2026-01-01T10-00-00-{name}.jsonl"
            ],
            "Claude Code": [project / f"{name}.jsonl"],
            "Claude Code, with a subagent": [
                project / f"{name}.jsonl",
                project / f"{name}/subagents/agent-a.jsonl",
            ],
        }[shape]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            line = {"type": "session_meta", "payload": {"id": str(name), "cli_version": "0.177.3"}}
            path.write_text(f"{json.dumps(line)}\n" * 50)
            os.utime(path, (1e9, 1e9))


def growth(bench):
    counts = (2000, 20_000)
    heading("CPU ms a session", *(f"{step}, of {count:,}" for count in counts for step in ("First", "Again")))
    for shape in ("Codex, one flat folder", "Claude Code", "Claude Code, with a subagent"):
        cells = []
        for count in counts:
            small_sessions(home := Home(bench, 0), count, shape)
            cells += [f"{measure(f'{home.rolloutd} compact').cpu / count * 1e3:.2f}" for _ in range(2)]
        row(shape, *cells)


def run(bench):
    whole_home(bench)
    print()
    growth(bench)
