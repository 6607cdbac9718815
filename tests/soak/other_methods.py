"""Folders for the methods that leave no lean file."""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rolloutd.catalog.paths import log_at
from rolloutd.jsonline import COUNTS
from rolloutd.stores.vault.mirrors import vault_folder
from tests.support.acts import COMMAND, history, state_of
from tests.support.agent_homes import claude_says, jsonl
from tests.support.logs import temporaries, write_log
from tests.support.workloads import generate

from .agents import (
    LINES_A_SESSION,
    expected,
    path_of,
    rollout_of,
    rollout_with,
    turns,
    write_as_claude_code,
    write_as_codex,
)
from .lane import Lane


class OtherLane(Lane):
    def killed(self, *arguments, within):
        """Runs a command, and kills it if it takes longer than a random part of that time."""
        with subprocess.Popen(
            [*COMMAND, *arguments, *self.places], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            with suppress(subprocess.TimeoutExpired):
                assert b"Traceback" not in run.communicate(timeout=self.rng.uniform(0.1, within))[1]
                self.tally[arguments[0]] += 1
                return
            run.kill()
            self.tally["commands killed"] += 1

    def finish(self):
        assert temporaries(self.folder) == [] and "Traceback" not in self.log(), self.root


class Native(OtherLane):
    PLACE, IDLE_AFTER = ".codex/sessions", "1s"

    def write(self, stop):
        write_as_codex(self.folder, self.slots, self.rng.random(), stop)

    def run_commands(self, stop):
        while not stop.wait(self.rng.uniform(2, 6)):
            data = self.command(
                "cat", rollout_of(self.folder, thread := self.rng.randrange(self.slots))
            ).stdout
            assert rollout_with(thread, data.count(b"\n")).startswith(data)
            self.killed("compact", within=1.5)

    def finish(self):
        self.command("compact", "--idle-after", "0s")
        counts = self.counts()
        rollouts = (each for each in self.folder.iterdir() if not each.name.startswith(COUNTS))
        assert sorted(rollouts) == sorted(
            rollout_of(self.folder, each).with_suffix(".jsonl.zst") for each in counts
        )
        for thread, count in counts.items():
            assert history(rollout_of(self.folder, thread)) == rollout_with(thread, count)
            self.tally.update(sessions=1, lines=count)
        self.tally["compressions"] = self.rotations()
        super().finish()


class Vault(OtherLane):
    PLACE = ".claude/projects/app"

    def run_commands(self, stop):
        """The agent's cleanup takes sessions that are over and kept, and some are brought back."""
        while not stop.wait(self.rng.uniform(2, 6)):
            for path in self.folder.glob("*.jsonl"):
                end = state_of(path).end
                is_over = end.lines >= LINES_A_SESSION and path.stat().st_mtime < time.time() - 10
                if is_over and end.size == path.stat().st_size:
                    path.unlink()
                    self.tally["cleanups"] += 1
                    if self.rng.random() < 0.3:
                        self.killed("restore", str(path), within=1.5)

    def finish(self):
        self.command("compact")
        self.command("restore", "--all")
        for session, count in self.counts().items():
            path = path_of(self.folder, session)
            assert not count or history(path) == path.read_bytes() == expected(session, count), path
            self.tally.update(sessions=1, lines=count)
        assert {each.suffix for each in self.folder.iterdir()} == {".jsonl"}
        super().finish()


class Freeing(OtherLane):
    """Its writers never say that they are live, so sessions are freed under them, and begun anew."""

    PLACE = Vault.PLACE

    def write(self, stop):
        write_as_claude_code(self.folder, self.slots, self.rng.random(), stop)

    def run_commands(self, stop):
        while not stop.wait(self.rng.uniform(2, 6)):
            self.killed("compact", within=4)
            self.killed("restore", "--all", within=1.5)

    def finish(self):
        self.tally["freeings"] = self.log().count(" freed ")
        for _ in range(2):
            self.command("compact", allowed=(0, 3))
        self.command("restore", "--all")
        for session, count in self.counts().items():
            assert (self.folder / f"{session}.jsonl").read_bytes() == turns(session, 0, count), session
            self.tally.update(sessions=1, lines=count)
        super().finish()


class Packing(Freeing):
    """Its sessions are packed as soon as they pause, beside others that are redacted, removed and read."""

    def run_commands(self, stop):
        self.removed = []
        for number in itertools.count():
            if stop.wait(self.rng.uniform(1, 3)):
                return
            doomed, secret = self.folder / f"doomed-{number}.jsonl", f"secret-{number}-of-the-soak"
            data = write_log(doomed, jsonl(claude_says("user", secret, "u")), 60)
            with ThreadPoolExecutor() as pool:
                packing = pool.submit(self.killed, "compact", within=3)
                while not packing.done():
                    assert history(doomed) == data
                packing.result()
            (key := self.root / f"key-{number}").write_text(secret)
            change = (
                ("rm", str(doomed)) if number % 2 else ("redact", str(doomed), "--secrets-from", str(key))
            )
            self.killed(*change, "--yes", within=3)
            self.removed.append((change, secret))
            self.tally["changes to packs"] += 1

    def finish(self):
        for change, _ in self.removed:
            if log_at(Path(change[1])).exists():
                self.command(*change, "--yes", allowed=(0, 3))
        for pack in Path(vault_folder()).glob("packs/*.tar.zst"):
            content = subprocess.run(["zstd", "-dc", pack], capture_output=True).stdout
            assert not any(secret.encode() in content for _, secret in self.removed), pack
        super().finish()


class Offload(OtherLane):
    PLACE = ".pi-desktop/sessions"

    def write(self, stop):
        """The app is closed."""

    def run_commands(self, stop):
        self.original = b"".join(generate("pi-desktop", 200))
        (self.folder / "a.jsonl").write_bytes(self.original)
        while not stop.wait(self.rng.uniform(2, 6)):
            self.killed("offload", str(self.folder), *["--undo"] * self.rng.randrange(2), within=3)

    def finish(self):
        self.command("offload", self.folder, "--undo")
        assert (self.folder / "a.jsonl").read_bytes() == self.original
        super().finish()
