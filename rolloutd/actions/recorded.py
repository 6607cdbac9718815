"""Writes entries in the record of deletions and redactions, and reads what other copies must lose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from xxhash import xxh3_64_hexdigest

from rolloutd import clock
from rolloutd.actions.secrets import redactor_for, why_unfit
from rolloutd.catalog.keys import Key, agent_of, key_of_member
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RolloutdError
from rolloutd.log.reading.log import Log
from rolloutd.log.redactor import Redactor
from rolloutd.log.spots import Spot, marks_of, secrets_at, spots_in
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.scratch import write_atomically
from rolloutd.stores.record import Entry, Overwrite, Record, Removal, line_of


def marks_in(log: Log) -> str:
    """Return a short hash of each of a log's lines, joined, or an empty string if the log cannot be read."""
    with suppress(OSError, RolloutdError), log.history() as history:
        return marks_of(history.lines_to_merge())
    return ""


def removals_of(session: Session) -> list[Removal]:
    """Return the entries that record the deletion of a session, which must still be there."""
    is_whole = bool(session.resume_id) and not (session.whole or session.members[0].is_side_file)
    return [
        Removal(
            *key_of_member(each),
            is_whole,
            marks_in(each.log) if agent_of(each).is_synced else "",
            float(clock.now()),
        )
        for each in session.members
        if not (is_whole and each.is_side_file)
    ]


def is_covered(key: Key, marks: str, removals: Iterable[Removal]) -> bool:
    """Return whether every line of a copy was in a removed file, judging by its line hashes (`marks`)."""
    return bool(marks) and any(each.file == key.file and each.marks.startswith(marks) for each in removals)


def overwrites_in(key: Key, log: Log, redactor: Redactor) -> list[Overwrite]:
    """Return the entries that record the redaction of a log, which must still hold the secrets."""
    with suppress(OSError, RolloutdError), log.history() as history:
        return [Overwrite._make(key + each) for each in spots_in(history, redactor)]
    return []


class Handled:
    """The recorded deletions and redactions that this machine has made or acted on, and can now skip."""

    def __init__(self) -> None:
        self._path, self._known = state_folder() / "handled", set[str]()
        with suppress(FileNotFoundError):
            self._known = set(self._path.read_text(errors="replace").split())

    def __contains__(self, entry: Entry) -> bool:
        return xxh3_64_hexdigest(line_of(entry)) in self._known

    def add(self, entries: Iterable[Entry]) -> None:
        if new := {xxh3_64_hexdigest(line_of(each)) for each in entries} - self._known:
            self._known |= new
            disk.make_folders(self._path.parent)
            write_atomically(self._path, [f"{each}\n".encode() for each in sorted(self._known)])


def try_recording(entries: Sequence[Entry]) -> bool:
    """Add entries to the record of deletions and redactions, and return whether that worked.

    A full disk must neither keep a secret in nor prevent a deletion, so it is no error here.
    """
    with suppress(OSError, RolloutdError):
        (record := Record()).add(entries)
        record.save()
        Handled().add(entries)
        return True
    return False


@dataclass
class Secrets:
    """Secrets that were redacted in one copy of a log and read back from another. They stay in memory."""

    known: set[str] = field(default_factory=set)
    due: set[str] = field(default_factory=set)  # This machine's own files may still hold these.
    entries: set[Overwrite] = field(default_factory=set)  # These are the entries that they were read by.

    def redactor(self) -> Redactor | None:
        return redactor_for(sorted(self.known)) if self.known else None


def learn_secrets(record: Record, ours: Sequence[Session], theirs: Iterable[tuple[Key, Log]]) -> Secrets:
    """Read redacted secrets from their recorded positions, in any copy here or elsewhere that has them."""
    spots, secrets, handled = defaultdict[Key, list[Spot]](list), Secrets(), Handled()
    for entry in record.of_kind(Overwrite):
        spots[Key(*entry[:3])].append(Spot(*entry[3:]))

    def read(copies: Iterable[tuple[Key, Log]]) -> Iterator[tuple[Overwrite, str]]:
        for key, log in copies if spots else ():
            if key in spots:
                with suppress(OSError, RolloutdError), log.history() as history:
                    history.warns_of_healing = False
                    found = secrets_at(log, history, spots[key])
                    yield from (
                        (Overwrite._make(key + spot), text) for spot, text in found if not why_unfit(text)
                    )

    here = ((key_of_member(each), each.log) for session in ours for each in session.members)
    for copies in (here, theirs):
        for entry, secret in read(copies):
            secrets.known.add(secret)
            secrets.entries.add(entry)
            if copies is here or entry not in handled:
                secrets.due.add(secret)
    return secrets
