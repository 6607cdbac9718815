"""Costs under load, counted in calls and bytes. `benchmarks/load.py` has the times."""

import os

import pytest

import rolloutd
from rolloutd import clock
from rolloutd.actions import planner
from rolloutd.actions.executor import advance
from rolloutd.platform import disk
from rolloutd.platform.disk import has_settled
from rolloutd.policy.actions import Action, Rule, Step
from tests.support import acts
from tests.support.acts import archive_of, cli, facts_for, history
from tests.support.faults import counting, intercepted
from tests.support.logs import DAY, append, noise, write_log
from tests.support.waiting import eventually
from tests.support.worker import noticed, run_for, working


def heartbeat(number):
    return b'{"ts":%d,"level":"info","msg":"heartbeat ok","n":%d}\n' % (1790000000000 + 251 * number, number)


def tail_as_the_daemon(source):
    advance(acts.session_for(source), Action.tail(facts_for(source)), by_daemon=True)


def test_tailing_leaves_time_for_rotating_and_removing(tmp_path, fast_clock):
    big, old, live = (
        tmp_path / "big.jsonl",
        tmp_path / "old.jsonl",
        [tmp_path / f"{n}.jsonl" for n in range(40)],
    )
    write_log(big, [noise(n, 2000).encode() + b"\n" for n in range(99)], idle_for=0)
    write_log(old, heartbeat(0), idle_for=99 * DAY)
    for path in live:
        append(path, heartbeat(0))

    def slow_disk_and_busy_agents(name, _):
        if name == "sync":
            fast_clock.sleep(0.1)
            for path in live:
                append(path, heartbeat(1))
            watched.to_tail = list(map(str, live))

    with working(big, max_file_size=150_000, max_age=30 * DAY) as (worker, watched):
        with intercepted(slow_disk_and_busy_agents):
            run_for(worker, fast_clock, 20)
        assert big.stat().st_size < 3000 and not old.exists() and worker.longest_wait() < 20
    assert all(archive_of(path).exists() for path in live[:20])


def test_a_removal_reads_no_session_that_is_not_in_question(tmp_path):
    for name, seconds in (("old", 1e9), ("newer", 1.5e9)):
        for number in range(3):
            write_log(path := tmp_path / f"{name}{number}.jsonl", b'{"ts":"2001-01-01T00:00:00Z"}\n')
            os.utime(path, (seconds, seconds))
    with counting(planner, "last_time_in", lambda log: log.source.stem) as read:
        cli("prune", tmp_path, "--profile", "generic", "--before", "2010-01-01", "--yes")
    assert set(read) == {"old0", "old1", "old2"}
    assert sorted(path.stem for path in tmp_path.glob("*[0-9].jsonl")) == ["newer0", "newer1", "newer2"]


def test_a_line_that_comes_during_a_tail_gets_the_next(tmp_path, fast_clock):
    source, pending = tmp_path / "a.jsonl", [heartbeat(1)]
    append(source, heartbeat(0))
    with working(source) as (worker, _), intercepted(lambda *_: pending and append(source, pending.pop())):
        run_for(worker, fast_clock, 5)
    assert acts.state_of(source).end.lines == 2


def test_work_that_waits_a_minute_is_noticed(tmp_path, fast_clock):
    for number in range(3):
        write_log(tmp_path / f"{number}.jsonl", heartbeat(0) * 9)
    with working(tmp_path / "0.jsonl") as (worker, watched):
        while not watched.agenda:
            worker.step()
        fast_clock.sleep(61)
        assert worker.longest_wait() > 60
        run_for(worker, fast_clock, 10)
        assert worker.longest_wait() < 2


def test_a_slow_logs_archive_stays_within_its_history_and_4_kib(tmp_path):
    source, size = tmp_path / "a.jsonl", 0
    with counting(disk, "rename") as sealings:
        for number in range(600):
            append(source, heartbeat(number))
            tail_as_the_daemon(source)
            size += len(heartbeat(number))
            assert archive_of(source).stat().st_size < size + 4096
    assert len(sealings) < 50 and history(source) == b"".join(map(heartbeat, range(600)))


def test_what_sealing_can_free_deletes_nothing(tmp_path, fast_clock):
    old, live = tmp_path / "old.jsonl", tmp_path / "live.jsonl"
    write_log(old, [noise(1, 90_000).encode() + b"\n", b"{}\n"], idle_for=9 * DAY)
    cli("compact", old, "--profile", "generic")
    for number in range(90):
        append(live, b"%d %b\n" % (number, b"x" * 400))
        acts.tail(acts.session_for(live))
    acts.rotate_fully(acts.session_for(live))
    limit = sum(each.stat().st_blocks * 512 for each in tmp_path.glob("*.jsonl*")) - 20_000
    cli(
        "prune",
        tmp_path,
        "--profile",
        "generic",
        "--max-size",
        f"{limit}B",
        "--keep-last",
        1,
        "--yes",
        expect=3,
    )
    with working(live, max_dir_size=limit, keep_last=1) as (worker, watched):
        run_for(worker, fast_clock, 20)
    assert old.exists() and acts.state_of(live).sealed and watched.warnings == []


def test_a_cold_tail_reads_no_more_late_than_early(tmp_path):
    source, context, reads = tmp_path / "a.jsonl", noise(1, 40_000).encode(), []
    for number in range(80):
        append(source, b"%d %b\n" % (number, context := context + b" turn %d" % number))
        with counting(disk.File, "read") as calls:
            acts.tail(acts.session_for(source))
        reads.append(len(calls))
    assert reads[-1] <= reads[5] and archive_of(source).stat().st_size < 2 * len(context)


def test_a_live_rotation_reads_only_what_is_new(tmp_path, fast_clock):
    source, read = tmp_path / "a.jsonl", []
    for turn in range(7):
        session = acts.diverting(source)
        append(source, b"".join(noise(100 * turn + n, 100_000).encode() + b"\n" for n in range(50)))
        action = Action(Step.ROTATE, facts_for(source), Rule.MAX_FILE_SIZE, "", idle=False)
        with counting(
            disk.File, "read", lambda file, _, size: size * file.path.name.endswith(".zst")
        ) as sizes:
            while action:
                action, wait, _ = advance(session, action, by_daemon=True)
                fast_clock.sleep(wait)
        read.append(sum(sizes))
    assert read[-1] < 1.1 * read[3] and source.stat().st_size == 100_001
    cli("verify", source)


@pytest.mark.parametrize("rot", [b"rot", bytes(20_000)])
def test_lines_that_were_archived_after_old_damage_survive_a_repair(tmp_path, rot):
    source, lines = tmp_path / "a.jsonl", [noise(n, 40_000).encode() + b"\n" for n in range(9)]
    ends = []
    for line in lines:
        append(source, line)
        acts.tail(acts.session_for(source))
        ends.append(archive_of(source).stat().st_size)
    acts.rotate_fully(acts.session_for(source))
    with archive_of(source).open("r+b") as file:
        file.seek(ends[2] + (5000 if rot == b"rot" else 0))
        file.write(rot)
    cli("repair", source)
    assert history(source) == b"".join([*lines[:3], *lines[4:], lines[-1]])


@pytest.mark.long
def test_a_large_lean_file_is_not_rewritten_for_every_late_write(tmp_path, fast_clock):
    source, written = tmp_path / "a.jsonl", [heartbeat(n) for n in range(80_000)]
    write_log(source, written, idle_for=0)

    def write(*_):
        written.append(heartbeat(len(written)))
        append(source, written[-1])
        os.utime(source, (clock.now(), clock.now()))
        noticed(watched, source)

    fast_clock.on_sleep = write
    with working(source, watch={"keep_lines": 30_000}, max_file_size=1 << 20) as (worker, watched):
        with intercepted(write), counting(disk, "exchange") as exchanges:
            run_for(worker, fast_clock, 40)
        assert len(exchanges) == 1 and acts.state_of(source).lacks_lines
        fast_clock.on_sleep = lambda _: None
        run_for(worker, fast_clock, 20)
    assert source.read_bytes() == b"".join(written[-30_000:]) and history(source) == b"".join(written)


def test_files_that_arrive_together_share_one_listing(tmp_path, fast_clock):
    with working(tmp_path / "a.jsonl") as (worker, watched):
        run_for(worker, fast_clock, 2)
        watched.events.close()
        for number in range(100):
            append(tmp_path / f"{number}.jsonl", heartbeat(number))
        watched.to_tail = list(map(str, tmp_path.glob("*.jsonl")))
        with counting(os, "scandir") as listings:
            run_for(worker, fast_clock, 3)
    assert len(watched.sessions) == 100 and len(listings) <= 2


def test_opening_unarchived_logs_does_not_list_their_folder_each_time(tmp_path, fast_clock):
    for name in "abc":
        write_log(tmp_path / f"{name}.jsonl", heartbeat(0) * 9)
    for expected in (0, 1):
        eventually(lambda: has_settled(tmp_path.stat()))
        with counting(os, "scandir") as listings:
            assert [rolloutd.line(tmp_path / f"{name}.jsonl", 1) for name in "ab"] == [heartbeat(0)] * 2
        assert len(listings) == expected
        cli("compact", tmp_path / "c.jsonl", "--profile", "generic")
