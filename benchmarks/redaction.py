"""Redacting a secret in three of 2,000 sessions, and finding likely ones, against `rolloutd grep -F`."""

import os

from benchmarks.bench import heading, measure, output, q, ratio, row, typical
from benchmarks.homes import Home


def run(bench):
    home, given = Home(bench, 2000), bench.root / "secrets"
    secrets = [f"made-up-{os.urandom(12).hex()}" for _ in range(bench.runs)]
    for log in sorted(home.path.glob(".claude/projects/*/*.jsonl"))[:3]:
        with log.open("a") as file:
            file.write(f'{{"type":"user","message":{{"role":"user","content":"{" ".join(secrets)}"}}}}\n')
    home.compact()
    output(f"{home.rolloutd} index")
    rounds = []
    for secret in secrets:
        given.write_text(secret)
        commands = (f"grep -F {secret}", "redact --find", f"redact --secrets-from {q(given)} --yes")
        rounds.append([measure(f"{home.rolloutd} {each}") for each in commands])
        output(f"! {home.rolloutd} grep -F {secret}")
    peer, *costs = (typical(each) for each in zip(*rounds, strict=True))
    heading("2,000 sessions", "CPU time / that of `grep -F`", "Peak memory")
    for name, cost in zip(("`redact --find`", "`redact`"), costs, strict=True):
        row(name, ratio(cost.cpu, peer.cpu), f"{cost.memory:.0f} MiB")
