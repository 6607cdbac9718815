"""Real writers, daemons killed at random, and commands beside them, with every method.

python -m tests.soak --kills 1000 --rotations 10000
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import cycle, islice
from pathlib import Path
from threading import Event

from .lane import DIVERT, Lane
from .other_methods import Freeing, Native, Offload, Packing, Vault

KINDS = [
    (Lane, "zcode"),
    (Lane, "generic"),
    (Lane, "generic", DIVERT),
    (Lane, "generic", 'max_archive_size = "24KiB"'),
    (Lane, "zcode", 'method = "empty"'),
    (Native, "codex", 'method = "native"'),
    (Vault, "claude-code", 'method = "vault"'),
    (Freeing, "claude-code", 'method = "vault"\nfree_after = "1s"'),
    (Packing, "claude-code", 'method = "vault"\npack_after = "1s"\nfree_after = "3s"'),
    (Offload, "pi-desktop"),
]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__.splitlines()[0])
    for name, default in (
        ("kills", 50),
        ("rotations", 500),
        ("daemons", len(KINDS)),
        ("sessions", 14),
        ("seed", 1),
    ):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    root, began = Path(tempfile.mkdtemp(prefix="soak-")), time.monotonic()
    os.environ["HOME"] = str(root)
    print(f"Working in {root}, which stays if anything fails.", flush=True)
    kinds = enumerate(islice(cycle(KINDS), options.daemons))
    lanes = [kind(root, number, options, *settings) for number, (kind, *settings) in kinds]
    stop, stop_writing = Event(), multiprocessing.Event()
    writers = [multiprocessing.Process(target=lane.write, args=[stop_writing]) for lane in lanes]
    for writer in writers:
        writer.start()
    with ThreadPoolExecutor(2 * len(lanes)) as pool:
        tasks = [pool.submit(task, stop) for lane in lanes for task in (lane.kill_daemons, lane.run_commands)]
        try:
            while not wait(tasks, 20, FIRST_EXCEPTION).done:
                kills, rotations = (
                    sum(lane.tally["kills"] for lane in lanes),
                    sum(lane.rotations() for lane in lanes),
                )
                print(
                    f"{time.monotonic() - began:4.0f} s: {kills:,} kills, {rotations:,} rotations", flush=True
                )
                if kills >= options.kills and rotations >= options.rotations:
                    break
        finally:
            stop.set()
            stop_writing.set()
    for writer in writers:
        writer.join()
        assert writer.exitcode == 0
    for task in tasks:
        task.result()
    for lane in lanes:
        lane.finish()
    total = sum((lane.tally for lane in lanes), Counter(rotations=sum(lane.rotations() for lane in lanes)))
    print("Every history is exact, and no temporary file is left.")
    print(", ".join(f"{count:,} {name}" for name, count in total.items()))
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
