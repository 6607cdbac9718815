"""Keeps what this machine knows about its own syncing, so that `status` need not read the sync folder."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from xxhash import xxh3_64_hexdigest

from rolloutd.agents import AGENTS
from rolloutd.jsonline import glance
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.scratch import write_atomically
from rolloutd.stores.record import Origin, Record
from rolloutd.text import short_path


def _file() -> Path:
    return state_folder() / "sync.json"


def _hashed(source: Path) -> str:
    return xxh3_64_hexdigest(os.fsencode(short_path(source)))


def _this_home() -> str:
    """Return an id of rolloutd's state folder that no copy of it has, on this machine or another."""
    system = ""
    with suppress(OSError):
        system = Path("/etc/machine-id").read_text(errors="replace").strip()[:8]
    return f"{system}:{state_folder().stat().st_ino}"


class Delivery(NamedTuple):
    """The size and date of a file as sync wrote it, which show whether anything has written to it since."""

    sizes: list[int]  # There are two, since a kill may have come before the last change or after it.
    written: float


@dataclass
class SyncState:
    """What this machine remembers between syncs, such as its id and the files that it has sent and seen.

    Losing this costs one slower sync, under a new id. Files are known by hashes of their names and stamps.
    """

    machine: str = ""  # This is the id that it writes under.
    home: str = ""
    folder: str = ""  # It has published to this folder.
    tokens: list[str] = field(default_factory=list)  # It wrote the heads that had these, the latest last.
    heads: dict[str, str] = field(
        default_factory=dict
    )  # It has taken all of these shares, with these tokens.
    record_size: int = -1  # So many entries were acted on. It is -1 while anything remains to be tried again.
    published: list[int] = field(default_factory=list)  # These are the files here that its share has.
    seen: list[int] = field(default_factory=list)  # These are the others' files that need no further look.
    delivered: dict[str, tuple[list[int], float]] = field(default_factory=dict)
    backed_up: float = 0.0
    checked: float = 0.0  # It last read all of its share then.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def load(cls) -> Self:
        state = cls()
        with suppress(FileNotFoundError):
            saved = glance(_file().read_bytes())
            vars(state).update(
                {key: saved[key] for key, value in vars(state).items() if type(saved.get(key)) is type(value)}
            )
        return state

    def save(self) -> None:
        disk.make_folders(state_folder())
        write_atomically(_file(), [json.dumps(vars(self), separators=(",", ":")).encode()])

    def delivery_of(self, source: Path) -> Delivery:
        return Delivery(*self.delivered.get(_hashed(source), ([], 0)))

    def note_delivery(self, source: Path, delivery: Delivery) -> None:
        self.delivered[_hashed(source)] = delivery

    def claim_id(self, *, is_taken: bool = False) -> None:
        """Take a new machine id if there is none, another machine uses it, or the state folder is a copy."""
        if is_taken or not self.machine or self.home != _this_home():
            host = re.sub(r"[^\w-]", "", os.uname().nodename.partition(".")[0], flags=re.ASCII)[:40]
            self.machine, self.home = f"{host or 'machine'}-{os.urandom(4).hex()}", _this_home()
            self.tokens, self.published = [], []
            self.save()


def name_of(machine: str) -> str:
    """Return the host's name in a machine's id."""
    return machine.rpartition("-")[0]


class Origins:
    """Says on which other machine a session began."""

    def __init__(self) -> None:
        origins = Record().of_kind(Origin)
        here = SyncState.load().machine if origins else ""
        ours = {each[:2] for each in origins if each.machine == here}
        self._names = {each[:2]: name_of(each.machine) for each in reversed(origins) if each[:2] not in ours}

    def of(self, profile: str, log: Path) -> str:
        """Return the name of the machine on which a log's session began, or "" if it began here."""
        agent = AGENTS.get(profile) if self._names else None
        return self._names.get((profile, agent.resume_id(log)), "") if agent else ""
