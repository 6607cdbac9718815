"""`sync` and `import` of 2,000 sessions, against `ls` and `verify` of them."""

import json
import os
import random

from benchmarks.bench import MiB, heading, measure, output, q, ratio, row, typical
from benchmarks.homes import Home
from benchmarks.packs import copy_of


def sizes_in(folder):
    return {
        (each, each.stat().st_mtime_ns): each.stat().st_size for each in folder.rglob("*") if each.is_file()
    }


def one_turn(bench):
    """Return the bytes that each of forty new turns in a 50 MB session writes to the folder."""
    home, folder, rng = Home(bench, 0), bench.root / "one-session", random.Random(bench.seed)
    (log := home.path / ".claude/projects/-app/3f2a1111-2222-4333-8444-555566667777.jsonl").parent.mkdir(
        parents=True
    )

    def turn():
        message = {"role": "user", "content": rng.randbytes(2500).hex()}
        return (
            json.dumps({"parentUuid": None, "type": "user", "uuid": os.urandom(16).hex(), "message": message})
            + "\n"
        )

    log.write_text("".join(turn() for _ in range(10_000)))
    output(f"{home.rolloutd} sync {q(folder)} --yes 2>/dev/null")
    written = []
    for _ in range(40):
        before = sizes_in(folder)
        with log.open("a") as file:
            file.write(turn())
        output(f"{home.rolloutd} sync")
        written.append(sum(size for key, size in sizes_in(folder).items() if key not in before))
    return written


def first_sync(bench, folder):
    """Return the cost of a new machine's first sync, and of its `verify` afterwards."""
    rounds = []
    for _ in range(bench.runs):
        output(f"rm -rf {q(copy := bench.root / 'copy-of-folder')} && cp -a {q(folder)} {q(copy)}")
        new = Home(bench, 0).rolloutd
        rounds.append([measure(f"{new} {each} 2>/dev/null") for each in (f"sync {q(copy)} --yes", "verify")])
    return [typical(each).cpu for each in zip(*rounds, strict=True)]


def run(bench):
    home, folder, copy = Home(bench, 2000), bench.root / "folder", bench.root / "copy"
    output(f"mkdir {q(copy)} && cp -a {q(home.path / '.claude')} {q(home.path / '.codex')} {q(copy)}")
    home.compact()
    output(f"{home.rolloutd} sync {q(folder)} --yes 2>/dev/null && {home.rolloutd} ls")
    commands = ("ls", "sync", "verify", f"import {q(copy)}")
    ls, idle, verify, again = bench.compare(*(f"{home.rolloutd} {each} 2>/dev/null" for each in commands))
    heading("2,000 sessions", "Measured")
    row("`sync` with nothing new, CPU time / that of `ls`", ratio(idle.cpu, ls.cpu))
    row("`import` of files that are here already / `verify`", ratio(again.cpu, verify.cpu))
    row(
        "A new machine's first `sync` / `verify` on the old one",
        ratio(first_sync(bench, folder)[0], verify.cpu),
    )
    costs = []
    for number, history in enumerate(bench.homes or ()):
        real = copy_of(bench, history)
        real.compact()
        output(f"{real.rolloutd} sync {q(bench.root / f'real-{number}')} --yes 2>/dev/null")
        costs.append(first_sync(bench, bench.root / f"real-{number}"))
    if costs:
        row(f"The same for {len(costs)} real histories", ratio(*map(sum, zip(*costs, strict=True))))
    written = sorted(one_turn(bench))
    row(
        "One turn in a 50 MB session writes",
        f"{written[20] / 1024:.0f} KiB, at most {written[-1] / MiB:.2f} MiB",
    )
