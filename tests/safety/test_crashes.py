"""A kill or a power cut at every change of every operation, with and without the agent writing next."""

from itertools import count

import pytest

from rolloutd.sessions.ledger import read_ledger
from rolloutd.sessions.plan import Step
from rolloutd.sessions.restore import restore_in_place
from rolloutd.sessions.session import no_pulse
from tests.support import acts
from tests.support.acts import cli, history, session_for
from tests.support.faults import LateWriter, Machine, lay_out
from tests.support.logs import append, conversation, temporaries, write_log
from tests.support.viewer import view

NAME = "model-io-s.jsonl"
LINES = conversation(16)
FIRST, SECOND, NEXT = b"".join(LINES[:10]), b"".join(LINES[10:15]), LINES[15]


def raw(session):
    write_log(session.names.source, FIRST + SECOND)


def tailed(session):
    write_log(session.names.source, FIRST)
    acts.tail(session)
    append(session.names.source, SECOND)


def rotated_and_grown(session):
    write_log(session.names.source, FIRST)
    acts.rotate_fully(session)
    append(session.names.source, SECOND)


def rotated(session):
    tailed(session)
    acts.rotate_fully(session)


def written_late(session):
    write_log(session.names.source, FIRST)
    writer = LateWriter(session.names.source)
    acts.exchange(session)
    writer.write(SECOND)


def dropped(session):
    rotated(session)
    assert acts.removal(session, Step.DROP)() is None


def renamed(session):
    other = session_for(session.names.source.with_name("model-io-old.jsonl"))
    rotated_and_grown(other)
    other.names.source.rename(session.names.source)


def restore(session):
    restore_in_place(session, no_pulse)


SCENARIOS = {
    "first tail": (raw, acts.tail),
    "later tail": (tailed, acts.tail),
    "first rotation": (raw, acts.rotate_fully),
    "later rotation": (rotated_and_grown, acts.rotate_fully),
    "late write": (written_late, acts.rotate_fully),
    "seal": (rotated, acts.seal_archive),
    "restore": (rotated_and_grown, restore),
    "restore without a source": (dropped, restore),
    "drop the lean file": (rotated, lambda session: acts.removal(session, Step.DROP)()),
    "adoption": (renamed, acts.tail),
}


def crash_outcomes(tmp_path, prepare, operation):
    """A fresh source for each state in which a crash could leave the folder."""
    seen = 0
    for index in count():
        folder = tmp_path / str(index)
        folder.mkdir()
        prepare(session_for(folder / NAME))
        machine = Machine(folder, index)
        for number, files in enumerate(machine.run(lambda: operation(session_for(folder / NAME)))):  # noqa: B023
            for agent_writes in (False, True):
                copy = tmp_path / f"{index}-{number}-{agent_writes}"
                lay_out(copy, files)
                seen += 1
                yield copy / NAME, agent_writes
        if not machine.crashed:
            assert index >= 3 and seen > index
            return


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_history_survives(tmp_path, scenario):
    for source, agent_writes in crash_outcomes(tmp_path, *SCENARIOS[scenario]):
        expected = FIRST + SECOND + NEXT * agent_writes
        if agent_writes:
            append(source, NEXT)
        assert history(source) == expected, source
        cli("compact", source)
        assert history(source) == expected, source
        assert temporaries(source.parent) == [], source
        if source.exists() and source.stat().st_size:
            last = max(shown := view(source.read_bytes()))
            assert shown[last] == view(expected)[max(view(expected))], source


@pytest.mark.parametrize("prepare", [raw, rotated, rotated_and_grown])
def test_a_deletion_happens_or_does_not_and_is_never_unrecorded(tmp_path, prepare):
    outcomes = set()
    for source, agent_writes in crash_outcomes(tmp_path, prepare, lambda session: acts.removal(session)()):
        names = session_for(source).names
        begun = not names.source.exists() and not names.aside.exists()
        outcomes.add(begun)
        if begun:
            assert [entry["session"] for entry in read_ledger(source.parent)] == [NAME]
            continue
        if agent_writes:
            append(source, NEXT)
        assert history(source) == FIRST + SECOND + NEXT * agent_writes
        cli("compact", source)
        assert history(source) == FIRST + SECOND + NEXT * agent_writes
        assert temporaries(source.parent) == []
        assert len(source.read_bytes().splitlines()) == 15 + agent_writes
    assert outcomes == {False, True}


def test_a_repair_never_costs_the_damaged_file(tmp_path):
    damaged = {}

    def prepare(session):
        rotated(session)
        session.names.archive.write_bytes(session.names.archive.read_bytes()[:-20])
        damaged[session.names.folder.name] = session.names.archive.read_bytes()

    for source, _ in crash_outcomes(tmp_path, prepare, lambda session: cli("repair", session.names.source)):
        cli("repair", source)
        assert damaged[source.parent.name.split("-")[0]] in [
            each.read_bytes() for each in source.parent.iterdir()
        ]
        assert history(source).startswith(FIRST + SECOND)
