"""One generic log that never ends, at 10 MB/s, and one whose writer never closes."""

import base64
import hashlib
import random
import re
import threading
import time

from benchmarks.bench import ROLLOUTD, MiB, heading, on_disk, output, q, row
from benchmarks.service import daemon, start_daemon, wait_until_done
from rolloutd.catalog.paths import log_at
from rolloutd.log.reading.listing import read_deletions
from rolloutd.stores import records_of

BURST_LINES, BURSTS_A_SECOND = 100, 10


def line(number):
    """10 kB that hardly compresses."""
    return b'{"n":%d,"data":"%b"}\n' % (number, base64.b64encode(random.Random(number).randbytes(7485)))


def bursts(gigabytes):
    began = time.perf_counter()
    for burst in range(round(1000 * gigabytes)):
        time.sleep(max(0, began + burst / BURSTS_A_SECOND - time.perf_counter()))
        yield b"".join(map(line, range(burst * BURST_LINES, (burst + 1) * BURST_LINES)))


def check(source, gigabytes):
    """Returns how many lines were trimmed."""
    expected = hashlib.sha256()
    with log_at(source).history() as history:
        gone = history.first.lines
    for number in range(gone, round(1000 * gigabytes) * BURST_LINES):
        expected.update(line(number))
    assert output(f"{ROLLOUTD} cat {q(source)} 2>/dev/null | sha256sum").startswith(
        expected.hexdigest().encode()
    )
    return gone


def ageing(bench):
    source, costs = bench.folder() / "a.jsonl", []
    with daemon(bench, source.parent, 'max_file_size = "4MiB"', "generic") as process:
        wait_until_done(0)
        for turn in range(20):
            before = process.io_counters()
            with source.open("ab") as log:
                log.write(b"".join(map(line, range(1200 * turn, 1200 * (turn + 1)))))
            while source.stat().st_size > MiB:
                time.sleep(0.1)
            wait_until_done(1)
            after = process.io_counters()
            costs.append((after.read_chars - before.read_chars, after.write_chars - before.write_chars))
    check(source, 0.24)
    (early_read, early_written), (late_read, late_written) = costs[2], costs[-1]
    row(
        "Archiving and rotating 12 MB, the 3rd and the 20th time",
        f"{early_read / 1e6:.0f} and {late_read / 1e6:.0f} MB read, "
        f"{early_written / 1e6:.1f} and {late_written / 1e6:.1f} MB written",
    )


def bounded(bench):
    source, largest = bench.folder() / "a.jsonl", 0
    with daemon(bench, source.parent, 'max_file_size = "16MiB"\nmax_archive_size = "64MiB"', "generic"):
        wait_until_done(0)
        for data in bursts(2):
            with source.open("ab") as log:
                log.write(data)
            largest = max(largest, on_disk(source.parent))
        wait_until_done(1)
    gone, recorded = check(source, 2), 0
    for entry in read_deletions(source.parent, records_of(source.parent)):
        first, last = map(int, re.match(r"lines (\d+) to (\d+)", entry.reason).groups())
        assert first == recorded + 1
        recorded = last
    assert recorded == gone
    row(
        "2 GB, with limits of 16 MiB a file and 64 MiB an archive",
        f"the folder peaks at {largest / MiB:.0f} MiB and ends at {on_disk(source.parent) / MiB:.0f} MiB; "
        f"{gone:,} of 200,000 lines went, all recorded",
    )


def never_closed(bench, mode, kills):
    source, largest, killed = bench.folder() / "a.jsonl", 0, 0
    arguments = bench, source.parent, 'max_file_size = "16MiB"\nheld_open = "divert"', "generic"
    rng, done = random.Random(bench.seed), threading.Event()

    def keep_a_daemon_going():
        nonlocal killed
        while not done.is_set():
            process = start_daemon(*arguments)
            done.wait(rng.uniform(0.4, 1.5) if killed < kills else None)
            process.kill()
            process.wait()
            killed += 1

    keeper = threading.Thread(target=keep_a_daemon_going)
    keeper.start()
    try:
        with source.open(mode, buffering=0) as log:
            for data in bursts(1):
                log.write(data)
                largest = max(largest, on_disk(source.parent, "*.jsonl") + on_disk(source.parent, "*.swap"))
            check(source, 1)
    finally:
        done.set()
        keeper.join()
    output(f"{ROLLOUTD} compact {q(source)}")
    check(source, 1)
    assert source.stat().st_size < MiB and not list(source.parent.glob("*.swap"))
    how = f"{'with' if mode == 'ab' else 'without'} O_APPEND, {killed - 1} SIGKILLs"
    row(
        f"1 GB through an open descriptor, {how}",
        f"at most {largest / MiB:.0f} MiB beside the archive; exact",
    )


def run(bench):
    heading("What", "Measured")
    ageing(bench)
    bounded(bench)
    never_closed(bench, "ab", kills=0)
    for mode in ("ab", "wb"):
        never_closed(bench, mode, kills=100)
