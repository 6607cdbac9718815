import os

from rolloutd import clock
from tests.support import acts
from tests.support.acts import cli, cli_json, history
from tests.support.daemon import configure
from tests.support.logs import DAY, append, conversation, snapshot, write_log
from tests.support.offset_readers import all_three, requests_up_to
from tests.support.scenarios import (
    FIRST,
    NEXT,
    SECOND,
    assert_recovers_to,
    at_every_point,
    crash_outcomes,
    raw,
)
from tests.support.worker import noticed, run_for, working

LINES = conversation(20)


def test_offset_readers_are_right_while_it_is_live_and_the_first_kind_after_a_resume(folder, fast_clock):
    source = folder / "model-io-a.jsonl"
    readers = all_three(source)
    with working(source, watch={"method": "empty"}, max_file_size=1000, idle_after=100) as (worker, watched):

        def play(lines):
            for line in lines:
                append(source, line)
                os.utime(source, (clock.now(), clock.now()))
                noticed(watched, source)
                run_for(worker, fast_clock, 5)
                for reader in readers:
                    reader.poll()

        play(LINES[:12])
        assert all(reader.requests() == requests_up_to(12) for reader in readers)
        run_for(worker, fast_clock, 120)
        assert source.read_bytes() == b"" and acts.state_of(source).sealed
        play(LINES[12:])
    assert readers[0].requests() == requests_up_to(20) and history(source) == b"".join(LINES)


def test_it_empties_a_lean_file_too_and_restore_undoes_it(folder):
    source, recent = folder / "model-io-a.jsonl", folder / "model-io-recent.jsonl"
    data = write_log(source, LINES, idle_for=DAY)
    cli("compact")
    configure({"path": folder, "method": "empty"})
    write_log(recent, data, idle_for=0)
    mtime = source.stat().st_mtime_ns
    cli("compact", source, recent)
    assert (source.read_bytes(), source.stat().st_mtime_ns, recent.read_bytes()) == (b"", mtime, data)
    assert cli_json("ls", source)["sessions"][0]["state"] == "emptied"
    before = snapshot(folder)
    assert cli_json("compact")["actions"] == [] and snapshot(folder) == before
    source.unlink()
    assert cli_json("ls", source)["sessions"][0]["state"] == "orphan"
    cli("restore", source)
    assert source.read_bytes() == data


def test_an_unfinished_line_stays_for_the_agent_to_finish(tmp_path):
    source = tmp_path / "a.jsonl"
    data = write_log(source, [*LINES, b'{"half'])
    for _ in range(2):
        done = cli_json("compact", source, "--profile", "generic", "--method", "empty")
    assert source.read_bytes() == b'{"half' and history(source) == data and done["actions"] == []


def test_magic_agents_history_is_never_emptied(home):
    write_log(home / ".magic-agent/sessions/a.jsonl", LINES)
    configure({"profile": "magic-agent", "method": "empty"})
    assert "not a method of the magic-agent profile" in cli("compact", expect=2).stderr


def empty(session):
    cli("compact", session.names.source, "--method", "empty", expect=None)


def test_a_crash_at_any_point_loses_nothing(tmp_path):
    for source, agent_writes in crash_outcomes(tmp_path, raw, empty):
        if agent_writes:
            append(source, NEXT)
        assert history(source) == FIRST + SECOND + NEXT * agent_writes


def test_an_append_at_any_point_is_kept(tmp_path):
    for source in at_every_point(tmp_path, raw, empty, lambda source: lambda: append(source, NEXT)):
        assert_recovers_to(source, FIRST + SECOND + NEXT)


def test_a_job_that_writes_the_same_output_again_has_both_runs_kept(tmp_path):
    source = tmp_path / "a.jsonl"
    data = write_log(source, LINES)
    for runs in (2, 3):
        cli("compact", source, "--profile", "generic", "--method", "empty", "--idle-after", "0s")
        append(source, data)
        assert history(source) == data * runs
