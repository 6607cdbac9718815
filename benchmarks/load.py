"""The daemon under many sessions, slow disks, slow logs and long lives."""

import os
import sys
import threading
import time
from contextlib import contextmanager
from statistics import median

from benchmarks.bench import ROLLOUTD, archive_of, heading, measure, output, q, row
from benchmarks.service import daemon, status, wait_until_done
from rolloutd.actions.executor import advance
from rolloutd.agents import GENERIC
from rolloutd.catalog.paths import log_at
from rolloutd.daemon.folder import editor_at
from rolloutd.policy.actions import Action
from rolloutd.policy.facts import Facts
from rolloutd.watch import Watch

_SLOW_DISK = """
import time
from rolloutd.platform import disk
flush = disk._flush
disk._flush = lambda fd: time.sleep({}) or flush(fd)
from rolloutd.__main__ import main
main()
"""


def with_syncs_slower_by(seconds):
    return f"{q(sys.executable)} -P -c {q(_SLOW_DISK.format(seconds))}" if seconds else ROLLOUTD


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def heartbeat(number):
    return b'{"ts":%.3f,"level":"info","msg":"heartbeat ok","n":%d}\n' % (time.time(), number)


@contextmanager
def chatter(paths):
    """A line to each of them, ten times a second."""
    stop = threading.Event()

    def write():
        while not stop.wait(0.1):
            for path in paths:
                append(path, heartbeat(0))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def crowd(bench, delay):
    folder = bench.folder()
    big, expired = folder / "big.jsonl", folder / "expired.jsonl"
    for number in range(500):
        append(folder / f"old{number}.jsonl", heartbeat(number))
    append(expired, heartbeat(0))
    os.utime(expired, (time.time() - 90 * 86400,) * 2)
    measure(f"{ROLLOUTD} compact {q(folder)} --profile generic --idle-after 0s")
    append(big, b"".join(b'{"n":%d,"text":"%b"}\n' % (number, b"x" * 40_000) for number in range(600)))
    settings, took = 'max_file_size = "16MiB"\nmax_age = "30d"', {}
    with chatter([folder / f"live{number}.jsonl" for number in range(300)]):
        time.sleep(0.5)
        began = time.perf_counter()
        with daemon(bench, folder, settings, "generic", with_syncs_slower_by(delay)):
            while len(took) < 2 and (now := time.perf_counter() - began) < 60:
                if big.stat().st_size < 1 << 20:
                    took.setdefault("rotated", now)
                if not archive_of(expired).exists():
                    took.setdefault("deleted", now)
                time.sleep(0.05)
    results = (f"{what} after {took.get(what, float('inf')):.1f} s" for what in ("rotated", "deleted"))
    row(f"300 live sessions, {delay * 1e3:.0f} ms added to each sync: from the start", ", ".join(results))


def oldest_unarchived(path):
    """How long its first line that is not archived has waited."""
    with log_at(path).history() as history:
        waiting = next(history.chunks(history.state.end.size), b"")
    return time.time() - float(waiting[6:].partition(b",")[0]) if waiting else 0


def fifty(bench, delay):
    folder = bench.folder()
    paths, worst = [folder / f"live{number}.jsonl" for number in range(50)], 0
    for path in paths:
        append(path, heartbeat(0))
    with daemon(bench, folder, "", "generic", with_syncs_slower_by(delay)):
        wait_until_done(50)
        with chatter(paths):
            for _ in range(150):
                time.sleep(0.1)
                worst = max(worst, *map(oldest_unarchived, paths))
    row(
        f"50 live sessions, {delay * 1e3:.0f} ms added to each sync",
        f"the longest wait for a line was {worst:.2f} s",
    )


def tail_costs(bench, label, line):
    """In this process, as the daemon does it. Every other tail finds nothing in memory."""
    source = bench.folder() / "slow.jsonl"
    watch, costs, excess, size = Watch.with_defaults(source.parent, GENERIC), [], -(1 << 30), 0
    session = None
    for number in range(20_100):
        session = session if number % 2 else editor_at(source, watch)
        append(source, data := line(number))
        began = time.process_time()
        advance(session, Action.tail(Facts(source)), by_daemon=True)
        costs.append(time.process_time() - began)
        size += len(data)
        excess = max(excess, archive_of(source).stat().st_size - size)
    output(f"set -o pipefail; {ROLLOUTD} cat {q(source)} | cmp - {q(source)}")
    results = (
        f"{name} {median(costs[50 + odd : 150 : 2]) * 1e3:.1f} "
        f"and {median(costs[20_000 + odd :: 2]) * 1e3:.1f} ms"
        for odd, name in enumerate(("cold", "warm"))
    )
    row(
        f"Tailing {label} at 100 and at 20,000 commits",
        f"{', '.join(results)}; archive at most {excess:,} B over its history",
    )


def arrivals(bench, count):
    folder, staging = bench.folder(), bench.root / f"staging{count}"
    staging.mkdir()
    for number in range(count):
        append(staging / f"{number}.jsonl", heartbeat(number))
    with daemon(bench, folder, 'mode = "observe"', "generic") as process:
        wait_until_done(0)
        before = sum(process.cpu_times()[:2])
        for path in staging.iterdir():
            path.rename(folder / path.name)
        while status()["sessions"] < count:
            time.sleep(0.2)
        return sum(process.cpu_times()[:2]) - before


def run(bench):
    heading("What", "Measured")
    for delay in (0, 0.02):
        crowd(bench, delay)
        fifty(bench, delay)
    few, many = (median(arrivals(bench, count + run) for run in range(3)) for count in (1000, 4000))
    row("Noticing 1,000 and 4,000 files", f"{few:.2f} and {many:.2f} s of CPU: {many / few:.1f} times")
    tail_costs(bench, "a heartbeat", heartbeat)
    context = os.urandom(20_000).hex().encode()
    tail_costs(bench, "a 40 kB line", lambda number: b'{"n":%d,"messages":"%b"}\n' % (number, context))
