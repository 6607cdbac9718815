"""The program rarely looks for cycles, so one made for each session keeps all their data in memory."""

import gc
from collections import Counter
from contextlib import contextmanager

import pytest

from rolloutd.cli import cli as group
from tests.support.acts import cli
from tests.support.agent_homes import claude_session, rollout
from tests.support.logs import conversation, write_log
from tests.support.worker import run_for, working


@contextmanager
def leaving_no_cycles():
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        kinds = Counter(type(each) for each in gc.garbage if type(each).__module__.startswith("rolloutd"))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not kinds


@pytest.mark.parametrize(
    "command", ["compact", "scan", "ls", "grep role", "usage", "verify", "prune --dry-run", "restore --all"]
)
def test_a_command_keeps_no_session_that_it_is_done_with(folder, command):
    claude_session()
    rollout("019a0000-0001-7000-8000-000000000001")
    write_log(folder / "model-io-a.jsonl", conversation(20))
    cli("compact")
    write_log(folder / "model-io-b.jsonl", conversation(20))
    with leaving_no_cycles():
        group.main(
            command.split(), standalone_mode=False
        )  # the test runner of click 8.2 makes a cycle itself


def test_the_daemon_keeps_no_history_that_it_is_done_with(folder, fast_clock):
    write_log(source := folder / "model-io-a.jsonl", conversation(20))
    size = source.stat().st_size
    with working(source) as (worker, _), leaving_no_cycles():
        run_for(worker, fast_clock, 30)
    assert source.stat().st_size < size
