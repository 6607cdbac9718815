"""ZCode's archives lie outside the folder that it exports and cleans, and move there from where they were."""

import os
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json, history
from tests.support.daemon import configure, daemon
from tests.support.faults import Crash, killed_at
from tests.support.logs import DAY, age, conversation, message, request, write_log
from tests.support.waiting import eventually

RELEASED = Path(__file__).parents[1] / "fixtures/zcode-5cf417b"
STORED = {each.name for each in RELEASED.iterdir()} - {"model-io-pinned.jsonl"}
LONG = [request(n, [message(n, 12_000)]) for n in range(12)]


def names(folder):
    return {each.name for each in folder.iterdir()} - {".rolloutd.logs"}


def as_released(folder):
    for each in Path.home().iterdir():
        shutil.rmtree(each)
    for each in shutil.copytree(RELEASED, folder).iterdir():
        age(each, DAY)


def assert_whole(folder):
    rows = {each["id"]: each for each in cli_json("ls")["sessions"]}
    assert {name: each["pinned"] for name, each in rows.items()} == {"pinned": True, "long": False}
    assert history(folder / "model-io-pinned.jsonl") == b"".join(conversation(6))
    assert history(folder / "model-io-long.jsonl") == b"".join(LONG[rows["long"]["first_line"] - 1 :])
    assert [each["action"] for each in cli_json("ls", "--deleted")["deleted"]] == ["trim", "delete"]


@pytest.fixture
def other_disk():
    if not os.path.isdir("/dev/shm"):
        pytest.skip("needs a second filesystem")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        yield Path(path)


def test_zcode_s_folder_holds_only_its_logs_and_its_cleaner_costs_no_line(folder):
    data = write_log(log := folder / "model-io-a.jsonl", conversation(20))
    cli("compact")
    cli("pin", "a")
    cli("doctor", expect=None)
    assert names(folder) == {log.name}
    shutil.rmtree(folder)
    assert [each["pinned"] for each in cli_json("ls")["sessions"]] == [True]
    cli("restore", "a")
    assert log.read_bytes() == data


@pytest.mark.long
@pytest.mark.parametrize("is_on_another_disk", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_released_folder_moves_whole_with_a_kill_at_any_change(folder, request, is_on_another_disk):
    target = (
        request.getfixturevalue("other_disk") / "a" if is_on_another_disk else folder.with_suffix(".delta")
    )
    for index in count():
        as_released(folder)
        shutil.rmtree(target, ignore_errors=True)
        configure({"profile": "zcode", "archive_dir": target} if is_on_another_disk else {"profile": "zcode"})
        finished = False
        with suppress(Crash), killed_at(index):
            finished = cli("compact")
        assert_whole(folder)
        cli("compact")
        assert_whole(folder)
        assert names(folder) == {"model-io-pinned.jsonl"} and names(target) == STORED, index
        if finished:
            break
    assert index > len(STORED)
    cli("verify")


def test_the_service_moves_them_too(folder):
    as_released(folder)
    with daemon():
        eventually(lambda: names(folder) == {"model-io-pinned.jsonl"})
    assert_whole(folder)


def test_they_follow_the_setting_there_and_back(folder, home):
    as_released(folder)
    for setting, place in {"~/archives": home / "archives", ".": folder}.items():
        configure({"profile": "zcode", "archive_dir": setting})
        assert_whole(folder)
        cli("compact")
        assert names(place) >= STORED
        assert_whole(folder)
    assert not names(home / "archives")


def test_a_chosen_folder_that_is_missing_is_an_error(folder, home):
    write_log(log := folder / "model-io-a.jsonl", conversation(20))
    configure({"profile": "zcode", "archive_dir": "~/disk/archives"})
    cli("compact")
    (home / "disk").rename(home / "unmounted")
    for command in (["compact"], ["cat", log]):
        assert "Mount their disk" in cli(*command, expect=1).stderr
    assert not (home / "disk").exists()


def test_a_quota_counts_both_folders(folder):
    write_log(folder / "model-io-a.jsonl", LONG)
    cli("compact")
    sizes = (each.stat().st_blocks * 512 for each in folder.parent.glob("*/*"))
    assert cli_json("ls")["totals"]["disk_size"] == sum(sizes)


def test_a_copy_of_zcode_s_home_is_imported(folder, home, tmp_path):
    data = write_log(log := folder / "model-io-a.jsonl", conversation(20))
    cli("compact")
    cli("import", (home / ".zcode").rename(tmp_path / ".zcode"))
    assert history(log) == data
