"""Real writers, daemons killed at random, and `cat`, `compact` and `prune` beside them.

    python -m tests.soak --kills 1000 --rotations 10000

Every line is a function of its session and its number, so any history can be checked at any moment.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path
from threading import Event

from rolloutd.history.deletions import read_deletions
from rolloutd.history.reader import History
from tests.support.acts import COMMAND, process
from tests.support.logs import message, request, temporaries

LINES_A_SESSION = 60
DIVERT = 'held_open = "divert"'
KINDS = [
    ("zcode", ""),
    ("generic", ""),
    ("generic", DIVERT),
    ("generic", 'max_archive_size = "24KiB"'),
    ("zcode", 'method = "empty"'),
]


def line(session, number):
    first = number - number % 20  # the conversation is rewritten now and then
    return request(number, [message(1000 * session + each, 200) for each in range(first, number + 1)])


def expected(session, count, trimmed=0):
    return b"".join(line(session, number) for number in range(trimmed, count))


def assert_prefix(session, data, trimmed):
    assert expected(session, trimmed + data.count(b"\n") + 1, trimmed).startswith(data), session


def read(path):
    """Its history, and how many lines were trimmed before that."""
    with History(path) as opened:
        return b"".join(opened.chunks()), opened.first.lines


def path_of(folder, session):
    return folder / f"model-io-{session}.jsonl"


def write(folder, slots, seed, stop, never_closes):
    """An agent with several sessions going. It leaves a count of each one's lines."""
    rng = random.Random(seed)
    counts, going = dict.fromkeys(range(slots), 0), list(range(slots))
    descriptors = {}
    while not stop.is_set():
        session = going.pop(0)
        lines = [line(session, counts[session] + each) for each in range(rng.randint(1, 3))]
        counts[session] += len(lines)
        data = b"".join(lines)
        cuts = sorted(rng.sample(range(len(data)), rng.choice([0, 0, 1, 30])))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        holds = rng.random() < 0.3
        if never_closes and session not in descriptors:
            descriptors[session] = path_of(folder, session).open(rng.choice(["ab", "wb"]), buffering=0)
        for group in [pieces] if holds else [[piece] for piece in pieces]:
            kept = descriptors.get(session)
            with nullcontext(kept) if kept else path_of(folder, session).open("ab", buffering=0) as file:
                for piece in group:
                    file.write(piece)
                    time.sleep(0.002 * holds)
            time.sleep(0.003)
        if counts[session] >= LINES_A_SESSION:
            if session in descriptors:
                descriptors.pop(session).close()
            session = len(counts)
            counts[session] = 0
        going.append(session)
        time.sleep(rng.uniform(0, 2 / slots))
    (folder.parent / "counts.json").write_text(json.dumps(counts))


class Lane:
    """One folder with its own daemon and writer."""

    def __init__(self, root, number, options):
        self.root, self.folder = root / str(number), root / str(number) / "logs"
        self.folder.mkdir(parents=True)
        self.rng, self.tally, self.slots = (
            random.Random(options.seed * 100 + number),
            Counter(),
            options.sessions,
        )
        profile, self.extra = KINDS[number % len(KINDS)]
        settings = (
            f'path = "{self.folder}"\nprofile = "{profile}"\nmax_file_size = "4KiB"\nidle_after = "30s"\n'
        )
        (self.root / "config.toml").write_text(f"[[watch]]\n{settings}{self.extra}")
        self.places = ["--config", str(self.root / "config.toml"), "--socket", str(self.root / "s")]
        self.last_read = {}

    def log(self):
        path = self.root / "log"
        return path.read_text() if path.exists() else ""

    def kill_daemons(self, stop):
        while not stop.is_set():
            with (self.root / "log").open("ab") as log:
                daemon = subprocess.Popen([*COMMAND, "run", *self.places], stderr=log)
            while not (self.root / "s").exists() and daemon.poll() is None:
                time.sleep(0.02)
            time.sleep(self.rng.uniform(0, 0.6) if self.rng.random() < 0.4 else self.rng.uniform(2, 4))
            assert daemon.poll() is None, self.log()[-2000:]
            daemon.kill()
            daemon.wait()
            (self.root / "s").unlink()  # only so that the next start can be seen
            self.tally["kills"] += 1

    def command(self, *arguments, allowed=(0,)):
        result = process(*arguments, *self.places)
        assert result.returncode in allowed and b"Traceback" not in result.stderr, (arguments, result.stderr)
        self.tally[arguments[0]] += 1
        return result

    def run_commands(self, stop):
        while not stop.wait(self.rng.uniform(2, 6)):
            newest = max((int(path.stem.split("-")[2]) for path in self.folder.glob("*.jsonl")), default=0)
            result = self.command("cat", path_of(self.folder, newest))
            start = re.search(rb"starts at line (\d+)", result.stderr)
            assert_prefix(newest, result.stdout, int(start[1]) - 1 if start else 0)
            if self.rng.random() < 0.3:
                report = json.loads(
                    self.command("compact", "--idle-after", "0s", "--json", allowed=(0, 1, 3)).stdout
                )
                assert all("agent" in each or "kept changing" in each for each in report["errors"]), report[
                    "errors"
                ]
                self.tally["rotations by compact"] += sum(each["rotated"] for each in report["results"])
            elif self.rng.random() < 0.2:
                self.prune()

    def prune(self):
        """Whatever may be deleted is read in full first."""
        for path in self.folder.glob("*.jsonl"):
            session = int(path.stem.split("-")[2])
            data, trimmed = read(path)
            assert_prefix(session, data, trimmed)
            self.last_read[session] = trimmed + data.count(b"\n")
        self.command("prune", "--older-than", "90s", "--yes", allowed=(0, 3))

    def rotations(self):
        return self.log().count(" rotated ") + self.tally["rotations by compact"]

    def finish(self):
        self.command("compact", "--idle-after", "0s")
        self.command("verify")
        record = read_deletions(self.folder)
        deleted = {each.path.name for each in record if each.action == "delete"}
        for session, count in json.loads((self.root / "counts.json").read_text()).items():
            path = path_of(self.folder, session)
            if path.name in deleted:
                assert count >= LINES_A_SESSION and self.last_read[int(session)] == count, path
            elif count:
                data, trimmed = read(path)
                assert data == expected(int(session), count, trimmed), path
                assert not trimmed or any(
                    each.path == path and f" to {trimmed} went" in each.reason for each in record
                )
            self.tally.update(sessions=1, lines=count, deleted=int(path.name in deleted))
        assert temporaries(self.folder) == []
        assert not any(word in self.log() for word in ("Traceback", " error ", "new generation")), (
            self.root / "log"
        )
        self.tally["trims"] = sum(each.action == "trim" for each in record)
        self.tally["rotations under a writer that never closes"] = self.log().count(" rotated ") * (
            self.extra == DIVERT
        )
        self.tally["rotations after a late write"] = self.log().count('rule="late_write"')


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
    lanes = [Lane(root, number, options) for number in range(options.daemons)]
    stop, stop_writing = Event(), multiprocessing.Event()
    writers = [
        multiprocessing.Process(
            target=write,
            args=(lane.folder, lane.slots, lane.rng.random(), stop_writing, lane.extra == DIVERT),
        )
        for lane in lanes
    ]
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
