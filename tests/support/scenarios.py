"""Sessions in each state, the operations on them, and ways to disturb those at every point."""

from contextlib import suppress
from itertools import count

from rolloutd.errors import BusyError
from rolloutd.policy.actions import Step
from tests.support import acts
from tests.support.acts import cli, history, session_for
from tests.support.faults import LateWriter, Machine, Point, intercepted, lay_out
from tests.support.logs import append, conversation, temporaries, write_log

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


def rolled(session):
    renamed(session)
    append(session.names.source.with_name("model-io-old.jsonl"), b"{}\n")


def tail_the_new_log(session):
    acts.tail(session_for(session.names.source.with_name("model-io-old.jsonl")))


SCENARIOS = {
    "first tail": (raw, acts.tail),
    "later tail": (tailed, acts.tail),
    "first rotation": (raw, acts.rotate_fully),
    "later rotation": (rotated_and_grown, acts.rotate_fully),
    "late write": (written_late, acts.rotate_fully),
    "seal": (rotated, acts.seal_archive),
    "restore": (rotated_and_grown, acts.restore),
    "restore without a source": (dropped, acts.restore),
    "drop the lean file": (rotated, lambda session: acts.removal(session, Step.DROP)()),
    "adoption": (renamed, acts.tail),
}
OF_TWO_LOGS = {"a rolled log": (rolled, tail_the_new_log)}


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


def at_every_point(tmp_path, prepare, operation, act, also=()):
    """Yields the source after `act(source)` has run at one point, for each point in turn."""
    for index in count():
        source = tmp_path / str(index) / NAME
        source.parent.mkdir()
        prepare(session_for(source))
        point = Point(index, act(source))
        with intercepted(point, also=also), suppress(BusyError, FileExistsError):
            operation(session_for(source))
        if not point.reached:
            assert index >= 3
            return
        yield source


def assert_recovers_to(source, expected):
    assert history(source) == expected, source
    cli("compact", source)
    assert history(source) == expected, source
    assert temporaries(source.parent) == [], source
