"""Three machines talk, remove and redact, and sync through a folder whose files arrive late and in part."""

import random
import re
import shutil
import uuid

from tests.support.logs import write_log
from tests.support.machines import turns
from tests.support.secrets import files_that_hold
from tests.support.three_machines import Player


class Syncing(Player):
    """It has a copy of the folder of its own, as with Syncthing."""

    def __init__(self, top, name, rng):
        super().__init__(top, name, rng)
        self.folder, self.said, self.quoted = top / f"{name}-folder", set(), set()
        self.share = self.folder / self.report("sync", self.folder, "--yes")["machine"]

    def sync(self, _=None):
        self.killed_and_then_done(lambda: self.run("sync"), may_stay_dead=True)

    def talk(self, number):
        super().talk(number)
        self.said |= {each for each in self.turns() if int(each[1]) == number}

    def quote(self, number):
        """Repeats a secret in a new session, and in a file of that."""
        for data in sorted(self.transcripts().values()):
            if found := re.search(rb"turn (\d+)-\d+ +(secret-\d+-key)", data):
                session = str(uuid.UUID(int=self.rng.getrandbits(128)))
                write_log(self.path(session).with_suffix("") / "tool-results/a.txt", found[2])
                self.write(turns(f"{number}-{number}    {found[2].decode()}"), session)
                self.said.add((b"%d" % number,) * 2)
                self.quoted |= {found[1], b"%d" % number}
                return

    def send_to(self, other, share=1.0):
        """Each file arrives with this chance, and otherwise late, cut short or as zeros."""
        (target := other.folder / self.share.name).mkdir(exist_ok=True)
        for name in sorted({each.name for folder in (self.share, target) for each in folder.iterdir()}):
            data = (self.share / name).read_bytes() if (self.share / name).exists() else None
            if self.rng.random() < share:
                (target / name).unlink() if data is None else (target / name).write_bytes(data)
            elif data and self.rng.random() < 0.5:
                cut = self.rng.randrange(len(data))
                (target / name).write_bytes(data[:cut].ljust(self.rng.choice([0, len(data)]), b"\0"))


def play(top, seed, steps):
    """Returns the machines, once they have settled and all has been checked."""
    rng = random.Random(seed)
    machines = [Syncing(top, name, rng) for name in ("ann", "bob", "cy")]
    # Nobody can learn a secret once every copy that the record points to has gone. So a secret is only
    # repeated where the sessions stay.
    for number in range(steps):
        machine, other = rng.sample(machines, 2)
        action = rng.choices(["talk", "sync", "send", "remove", "redact", "quote"], [6, 8, 8, 1, 2, 1])[0]
        if action == "send":
            machine.send_to(other, rng.choice([0.6, 1]))
        elif action == "remove":
            machine.remove(number, but=set().union(*(each.quoted for each in machines)))
        elif action != "quote" or not any(each.removed for each in machines):
            getattr(machine, action)(number)
    settle(machines)
    check(machines, top)
    return machines


def settle(machines):
    for _ in range(4):
        for machine in machines:
            for other in (each for each in machines if each is not machine):
                other.send_to(machine)
            assert machine.report("sync")["waiting"] == []
    for machine in machines:
        for other in (each for each in machines if each is not machine):
            other.send_to(machine)


def check(machines, top):
    removed, said = (set().union(*(getattr(each, name) for each in machines)) for name in ("removed", "said"))
    new = Player(top, "new", None)
    new.run("sync", shutil.copytree(machines[0].folder, top / "new-folder"), "--yes")

    def staying(machine):
        texts = machine.transcripts().values()
        return sorted(each for each in texts if re.search(rb"turn (\d+)-", each)[1] not in removed)

    for machine in machines:
        assert machine.report("sync")["published"] == 0 and machine.report("verify")["ok"]
        assert machine.turns() >= {each for each in said if each[0] not in removed}
        assert machine.turns() >= {each for each in machine.said if each[0] not in machine.removed}
        assert staying(machine) == staying(new)
        with machine.in_use():
            for secret in set().union(*(each.redacted for each in machines)):
                assert files_that_hold(secret, [machine.folder]) == []
