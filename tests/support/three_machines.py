"""Three machines append, diverge, remove, redact and import from each other, and are killed while they do."""

import random
import re
import uuid
from contextlib import suppress

from tests.support.faults import Crash, killed_at
from tests.support.logs import append
from tests.support.machines import Machine, turns
from tests.support.secrets import files_that_hold, redact


class Player(Machine):
    """It knows which turns it must have, and which it must not."""

    def __init__(self, top, name, rng):
        super().__init__(top, name)
        self.rng, self.removed, self.redacted = rng, set(), set()

    def turns(self):
        """Each as its first session's number and its own."""
        return {
            each for data in self.transcripts().values() for each in re.findall(rb"turn (\d+)-(\d+)", data)
        }

    def killed_and_then_done(self, command, may_stay_dead=False):
        with suppress(Crash), killed_at(self.rng.randrange(80 if may_stay_dead else 40)):
            command()
        if not may_stay_dead or self.rng.random() < 0.5:
            command()

    def talk(self, number):
        transcripts, secret = self.transcripts(), f" secret-{number:04}-key" * (self.rng.random() < 0.4)
        if transcripts and self.rng.random() < 0.75:
            session = self.rng.choice(sorted(transcripts))
            family = re.search(rb"turn (\d+)-", transcripts[session])[1].decode()
            append(self.path(session), turns(f"{family}-{number}   {secret}"))
            self.run("compact")
        else:
            self.write(turns(f"{number}-{number}   {secret}"), str(uuid.UUID(int=self.rng.getrandbits(128))))

    def remove(self, _, but=()):
        if transcripts := {
            name: data
            for name, data in self.transcripts().items()
            if re.search(rb"turn (\d+)-", data)[1] not in but
        }:
            family = re.search(rb"turn (\d+)-", self.rng.choice(sorted(transcripts.values())))
            self.run("rm", *(name for name, data in transcripts.items() if family[0] in data), "--yes")
            self.removed.add(family[1])

    def redact(self, _):
        if found := sorted(re.findall(rb"secret-\d+-key", b"".join(self.transcripts().values()))):
            self.redacted.add(secret := self.rng.choice(found))
            with self.in_use():
                self.killed_and_then_done(lambda: redact(secret))

    def merge(self, other):
        self.removed |= other.removed
        self.redacted |= other.redacted
        known, offered = self.turns(), other.turns()
        other.run("compact")
        if self.rng.random() < 0.5:  # the agent's cleanup
            self.run("compact")
            for each in self.projects.glob("*/*.jsonl"):
                each.unlink()
        theirs = other.files()
        self.killed_and_then_done(lambda: self.take(other.home))
        ours = self.files()
        assert set(self.take(other.home)) <= {"present", "removed"}
        assert (self.files(), other.files()) == (ours, theirs)
        wanted, here = (
            known | {each for each in offered if each[0] not in self.removed},
            {each[0] for each in known},
        )
        assert wanted <= self.turns() <= wanted | {each for each in offered if each[0] in here}
        assert self.report("verify")["ok"]
        with self.in_use():
            assert not any(map(files_that_hold, self.redacted))


def play(top, seed, steps):
    rng = random.Random(seed)
    machines = [Player(top, name, rng) for name in ("ann", "bob", "cy")]
    for number in range(steps):
        machine, other = rng.sample(machines, 2)
        if rng.random() < 0.45:
            machine.merge(other)
        else:
            rng.choices([machine.talk, machine.remove, machine.redact], [7, 1, 2])[0](number)
