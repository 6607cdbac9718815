"""A kill or a power cut at every change of every operation, with and without the agent writing next."""

import pytest

from tests.support import acts
from tests.support.acts import cli, deletions_in, history, session_for
from tests.support.logs import append, temporaries
from tests.support.scenarios import (
    FIRST,
    NAME,
    NEXT,
    OF_TWO_LOGS,
    SCENARIOS,
    SECOND,
    crash_outcomes,
    raw,
    rotated,
    rotated_and_grown,
)
from tests.support.viewer import view

LONG = ("later rotation", "late write", "seal", "restore", "restore without a source", "a rolled log")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, marks=pytest.mark.long) if each in LONG else each
        for each in SCENARIOS | OF_TWO_LOGS
    ],
)
def test_the_history_survives(tmp_path, scenario):
    for source, agent_writes in crash_outcomes(tmp_path, *(SCENARIOS | OF_TWO_LOGS)[scenario]):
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


@pytest.mark.sweep
@pytest.mark.parametrize("prepare", [raw, rotated, rotated_and_grown])
def test_a_deletion_happens_or_does_not_and_is_never_unrecorded(tmp_path, prepare):
    outcomes = set()
    for source, agent_writes in crash_outcomes(tmp_path, prepare, lambda session: acts.removal(session)()):
        names = session_for(source).names
        begun = not names.source.exists() and not names.aside.exists()
        outcomes.add(begun)
        if begun:
            assert [entry.path.name for entry in deletions_in(source.parent)] == [NAME]
            continue
        if agent_writes:
            append(source, NEXT)
        assert history(source) == FIRST + SECOND + NEXT * agent_writes
        cli("compact", source)
        assert history(source) == FIRST + SECOND + NEXT * agent_writes
        assert temporaries(source.parent) == []
        assert len(source.read_bytes().splitlines()) == 15 + agent_writes
    assert outcomes == {False, True}


@pytest.mark.long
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
