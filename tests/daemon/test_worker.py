"""The worker in this process, where minutes can pass at once."""

import fcntl

from rolloutd.agents import AGENTS
from rolloutd.daemon.service import folder_status
from tests.support import acts
from tests.support.faults import LateWriter, intercepted
from tests.support.logs import DAY, append, conversation, entries, message, request, write_log
from tests.support.worker import run_for, working

DATA = b"".join(conversation(20))


def test_a_lock_that_is_never_released_is_not_health(folder, fast_clock):
    source = folder / "model-io-a.jsonl"
    write_log(source, DATA)
    with working(source) as (worker, watched):
        with (folder / ".rolloutd.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            run_for(worker, fast_clock, 70)
            assert folder_status(watched)["failing"] and "lock" in folder_status(watched)["warnings"][0]
        run_for(worker, fast_clock, 10)
        assert not folder_status(watched)["failing"] and acts.state_of(source).sealed


def test_a_watch_that_is_a_file_is_not_health(home, fast_clock):
    (home / "logs").touch()
    with working(home / "logs/model-io-a.jsonl") as (worker, watched):
        run_for(worker, fast_clock, 2)
        assert folder_status(watched)["failing"]


def test_a_displaced_file_held_open_is_reported_and_does_not_suspend_the_quota(folder, fast_clock):
    source, old = folder / "model-io-a.jsonl", folder / "model-io-old.jsonl"
    write_log(old, [request(0, [message(0, 400_000)])], idle_for=DAY)
    acts.rotate_fully(acts.session_for(old))
    write_log(source, DATA)
    writer = LateWriter(source)
    acts.exchange(acts.session_for(source))
    limit = sum(each.stat().st_blocks * 512 for each in entries(folder, "model-io-*"))
    # Over the limit even without the displaced file, and under it without the old session.
    with writer.open(), working(source, max_dir_size=limit - 99_000, keep_last=0) as (worker, watched):
        run_for(worker, fast_clock, 30)
        assert "still writes" in folder_status(watched)["skipped"][0]["reason"]
    assert acts.history(source) == DATA and not old.exists()


def test_a_rename_during_a_long_step_leaves_one_whole_session(folder, fast_clock):
    source, renamed = folder / "model-io-a.jsonl", folder / "model-io-b.jsonl"
    write_log(source, DATA)
    acts.tail(acts.session_for(source))

    def beat():
        if worker.steps.busy and source.exists():
            append(source.rename(renamed), b"{}\n")
            watched.poll_too(str(renamed))
            fast_clock.sleep(2)

    with working(source, beat) as (worker, watched):
        run_for(worker, fast_clock, 70)
    assert acts.history(renamed) == DATA + b"{}\n"
    assert sorted(each.name for each in entries(folder, "model*")) == [
        renamed.name,
        renamed.name + ".delta.zst",
    ]


def test_a_rotation_planned_before_a_restore_does_not_undo_it(folder, fast_clock):
    source = folder / "model-io-a.jsonl"
    write_log(source, DATA)
    acts.tail(acts.session_for(source))
    with working(source) as (worker, watched):
        while not watched.agenda:
            worker.step()
        acts.cli("restore", source)
        run_for(worker, fast_clock, 10)
    assert source.read_bytes() == DATA


def test_an_idle_file_is_rotated_soon_after_its_writer_closes_it(folder, fast_clock):
    source = folder / "model-io-a.jsonl"
    write_log(source, DATA)
    with working(source) as (worker, _):
        with source.open("ab"):
            run_for(worker, fast_clock, 20)
        run_for(worker, fast_clock, 10)
    assert acts.state_of(source).source.lean_size


def test_two_daemons_with_different_profiles_come_to_rest(folder, fast_clock):
    source, exchanges = folder / "model-io-a.jsonl", []
    write_log(source, DATA)
    generic = {"profile": AGENTS["generic"]}
    with (
        working(source) as (first, one),
        working(source, watch=generic) as (second, other),
        intercepted(lambda name, _: name == "exchange" and exchanges.append(name)),
    ):
        for _ in range(8):
            run_for(first, fast_clock, 65)
            run_for(second, fast_clock, 65)
        assert "second daemon" in str(one.warnings + other.warnings)
    assert len(exchanges) == 2 and acts.history(source) == DATA
