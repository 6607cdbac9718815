"""The monthly check of every archive."""

import os

import pytest

from rolloutd.archive.names import names_beside
from rolloutd.cli.service import _last_check
from rolloutd.daemon.checking import Checker
from tests.support.acts import archive_of, cli
from tests.support.damage import flip, only_copy, overwrite, with_released_parity, without_parity
from tests.support.logs import DAY
from tests.support.worker import run_for, working


@pytest.fixture
def sources(tmp_path):
    sources = [tmp_path / f"logs/{name}.jsonl" for name in "abcd"]
    for each in sources:
        only_copy(each, 20_000)
    return sources


def test_it_finds_damage_remembers_it_and_goes_on_after_a_restart(sources, fast_clock):
    _, healable, lost, bad_parity = sources
    parity = names_beside(bad_parity).parity
    sound = parity.read_bytes()

    def run(checker, steps):
        for _ in range(steps):
            fast_clock.sleep(checker.step([folder]))
        return checker.status()

    with working(sources[0], watch={"pattern": "*.jsonl"}) as (worker, folder):
        run_for(worker, fast_clock, 1)
        checker = Checker(worker.heartbeat)
        assert run(checker, 5)["last"] is None and "yet to come" in _last_check(checker.status())
        assert run(checker, 20)["archives"] == 4 and "4 archives, none damaged" in _last_check(
            checker.status()
        )
        flip(archive_of(healable), 3000)
        overwrite(archive_of(lost), 3000, bytes(9000))
        flip(parity, 3000)
        parity_time = archive_of(bad_parity).stat().st_mtime_ns
        os.utime(parity, ns=(parity_time, parity_time))
        fast_clock.sleep(29 * DAY)
        checker = Checker(worker.heartbeat)
        assert run(checker, 30)["damaged"] == []
        fast_clock.sleep(DAY)
        assert run(checker, 3)["under_way"]
        checker.save()
        found = run(checker := Checker(worker.heartbeat), 30)
        assert (found["archives"], found["under_way"], parity.read_bytes()) == (4, False, sound)
        assert {each["path"]: each["healable"] for each in found["damaged"]} == {
            str(healable): True,
            str(lost): False,
        }
        cli("repair", healable)
        assert [each["path"] for each in run(checker, 4)["damaged"]] == [str(lost)]


def test_the_daemon_adds_parity_and_does_not_keep_trying_on_a_damaged_archive(sources, fast_clock):
    without_parity(sources[0].parent)
    flip(archive_of(sources[0]), 3000)
    with working(sources[0], watch={"pattern": "*.jsonl"}, idle_after=60) as (worker, folder):
        run_for(worker, fast_clock, 20)
        (backoff,) = folder.sessions[str(sources[0])].backoffs.values()
    assert [names_beside(each).parity.exists() for each in sources] == [False, True, True, True]
    assert 1 < backoff.failures < 8


def test_it_replaces_the_weaker_parity_that_python_3_13_once_got(tmp_path, fast_clock):
    source, data = with_released_parity(tmp_path / "logs", "xor.jsonl")
    assert "parity" not in cli("verify", source).stdout.replace(str(tmp_path), "")
    with working(source, watch={"pattern": "*.jsonl"}) as (worker, folder):
        run_for(worker, fast_clock, 1)
        checker = Checker(worker.heartbeat)
        for _ in range(25):
            fast_clock.sleep(checker.step([folder]))
    for at in (1200, 1200 + 6 * 1024):  # The weaker code rebuilds only one of these two.
        flip(archive_of(source), at)
    assert cli("cat", source).stdout_bytes == data
