"""The daemon: what it costs when idle, and how it answers while it works through a large file."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

from benchmarks.bench import ROLLOUTD, MiB, archive_of, check_replay, heading, measure, q, ratio, row
from rolloutd.catalog.paths import log_at
from rolloutd.errors import NoDaemonError
from rolloutd.platform.sockets import ask

IDLE_FOR = 125  # seconds, to take in two rescans
SESSIONS = 1000


def status():
    try:
        return ask(Path(os.environ["ROLLOUTD_SOCKET"]), "status")["folders"][0]
    except NoDaemonError:
        return None


def wait_until_done(sessions):
    calm = 0
    while calm < 10:
        time.sleep(0.1)
        now = status()
        done = (
            now and now["scanned"] and now["sessions"] == sessions and not (now["queued"] or now["lag_size"])
        )
        calm = calm + 1 if done else 0


def start_daemon(bench, folder, settings="", profile="zcode", program=ROLLOUTD):
    (bench.root / "watch.toml").write_text(f'[[watch]]\npath = "{folder}"\nprofile = "{profile}"\n{settings}')
    command = f"exec {program} run --config {q(bench.root / 'watch.toml')} --log-file {q(bench.root / 'log')}"
    return subprocess.Popen(["bash", "-c", command])


@contextmanager
def daemon(*arguments, **options):
    process = start_daemon(*arguments, **options)
    try:
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def idle_cost(process):
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_FOR)
    share = (sum(process.cpu_times()[:2]) - before) / IDLE_FOR
    return f"{process.memory_info().rss / MiB:.1f} MiB, {share:.3%} of a core"


def under_load(folder, backlog, lines):
    """Writes to six sessions until the backlog is sealed. Gives the reply times and the lines' delays."""
    replies, delays, pending = [], [], {}
    live = [folder / f"model-io-live{n}.jsonl" for n in range(6)]
    while pending or not ((facts := log_at(backlog).facts()).lean_size and not facts.archive.unsealed):
        line = b"" if pending else next(lines)
        for path in live if line else ():
            with path.open("ab") as file:
                file.write(line)
            pending[path] = time.perf_counter()
        for _ in range(5):
            began = time.perf_counter()
            status()
            replies.append(time.perf_counter() - began)
            time.sleep(0.005)
        for path in [path for path in pending if not log_at(path).facts().lag]:
            delays.append(time.perf_counter() - pending.pop(path))
    return sorted(replies), delays


def time_to_list(bench, folder):
    ours, *theirs = bench.compare(*(f"{each} ls {q(folder)}" for each in (ROLLOUTD, bench.against) if each))
    return f"ours / that commit's: {ratio(ours.wall, theirs[0].wall)}" if theirs else f"{ours.wall:.2f} s"


def run(bench):
    small, large, folder = bench.workload("zcode", 3), bench.workload("zcode"), bench.folder()
    for number in range(SESSIONS):
        bench.idle_copy(small, folder / f"model-io-{number}.jsonl")
    heading("What", "Measured")
    row(f"`ls` on {SESSIONS:,} sessions, never archived", time_to_list(bench, folder))
    measure(f"{ROLLOUTD} compact {q(folder)}")
    row(f"`ls` on {SESSIONS:,} sessions, compacted", time_to_list(bench, folder))
    with daemon(bench, folder) as process, large.open("rb") as lines:
        wait_until_done(SESSIONS)
        row(f"The daemon, idle with {SESSIONS:,} sessions", idle_cost(process))
        backlog = bench.idle_copy(large, bench.root / "incoming").rename(folder / "model-io-large.jsonl")
        replies, delays = under_load(folder, backlog, lines)
        p99 = replies[len(replies) * 99 // 100]
        row(
            "`status` while it compacts 1.56 GB",
            f"median {median(replies) * 1e3:.0f} ms, "
            f"99th percentile {p99 * 1e3:.0f} ms ({len(replies):,} requests)",
        )
        row(
            "Six sessions written meanwhile, until archived",
            f"median {median(delays):.2f} s, worst {max(delays):.2f} s ({len(delays)} lines)",
        )
        time.sleep(25)
        row("Idle again afterwards", idle_cost(process))
    check_replay(backlog, large)
    archived = sum(archive_of(path).stat().st_size for path in folder.glob("*.jsonl"))
    with daemon(bench, folder) as process:
        wait_until_done(SESSIONS + 7)
        history = status()["history_size"]
        read = process.io_counters().read_chars
    row(
        "A restart",
        f"reads {read / 1e6:.0f} MB, Python's own files included, "
        f"for {history / 1e6:,.0f} MB of history in {archived / 1e6:.0f} MB of archives",
    )
