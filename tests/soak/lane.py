"""A folder whose sessions are archived and rotated."""

import json
import random
import re
import subprocess
import time
from collections import Counter

from tests.support.acts import COMMAND, deletions_in, process
from tests.support.logs import temporaries

from .agents import LINES_A_SESSION, assert_prefix, expected, path_of, read, write

DIVERT = 'held_open = "divert"'


class Lane:
    """One folder with its own daemon and writer."""

    PLACE, IDLE_AFTER = "logs", "30s"

    def __init__(self, root, number, options, profile, extra=""):
        self.root, self.folder, self.extra = root / str(number), root / str(number) / self.PLACE, extra
        self.folder.mkdir(parents=True)
        self.rng, self.tally, self.slots = (
            random.Random(options.seed * 100 + number),
            Counter(),
            options.sessions,
        )
        settings = f'path = "{self.folder}"\nprofile = "{profile}"\nidle_after = "{self.IDLE_AFTER}"\n'
        settings += 'max_file_size = "4KiB"\n' * (self.PLACE == "logs")
        (self.root / "config.toml").write_text(f"[[watch]]\n{settings}{self.extra}")
        self.places = ["--config", str(self.root / "config.toml"), "--socket", str(self.root / "s")]
        self.last_read = {}

    def write(self, stop):
        write(self.folder, self.slots, self.rng.random(), stop, self.extra == DIVERT)

    def counts(self):
        return {
            int(key): count
            for key, count in json.loads((self.folder.parent / "counts.json").read_text()).items()
        }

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
        record = deletions_in(self.folder)
        deleted = {each.path.name for each in record if each.action == "delete"}
        for session, count in self.counts().items():
            path = path_of(self.folder, session)
            if path.name in deleted:
                assert count >= LINES_A_SESSION and self.last_read[session] == count, path
            elif count:
                data, trimmed = read(path)
                assert data == expected(session, count, trimmed), path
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
