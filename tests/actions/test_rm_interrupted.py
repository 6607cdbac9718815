"""`rm` of a log in an awkward state, with a kill, the agent or a bad disk in its way."""

import errno
import shutil

import pytest

from rolloutd.platform import disk
from tests.support import acts
from tests.support.acts import archive_of, cli, history
from tests.support.daemon import configure
from tests.support.damage import overwrite, without_parity
from tests.support.faults import Crash, LateWriter, each_time_afresh, intercepted, killed_at
from tests.support.logs import (
    DAY,
    LOCK_AND_RECORD,
    append,
    chained_lines,
    write_log,
)

LINES = chained_lines()
LATE, LATER = b'{"late":1}\n', b'{"late":2}\n'


@pytest.fixture
def log(home):
    configure({"path": home / "logs", "profile": "generic", "max_archive_size": "200KiB"})
    return home / "logs/a.jsonl"


def compacted(log):
    write_log(log, LINES[:20], DAY)
    cli("compact", log)


def with_a_sync_tool_s_copy(log):
    compacted(log)
    shutil.copy(archive_of(log), log.with_name("a.jsonl.delta.sync-conflict-20261001-090000-ABCDEFG.zst"))


def in_parts(log):
    write_log(log, LINES, DAY)
    cli("compact", log)
    cli("prune", "--yes")
    assert list(log.parent.glob("*.part-*"))


def renamed(log):
    compacted(old := log.with_name("old.jsonl"))
    old.rename(log)


def in_mid_rotation(log):
    write_log(log, LINES[:20], DAY)
    assert acts.exchange(acts.session_for(log))
    append(log, LATE)


def damaged(log):
    compacted(log)
    without_parity(log.parent)
    overwrite(archive_of(log), 20, bytes(200))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("prepare", "killed"),
    [
        (with_a_sync_tool_s_copy, ["rm", "--yes"]),
        (in_parts, ["rm", "--yes"]),
        (renamed, ["rm", "--yes"]),
        (in_mid_rotation, ["rm", "--yes"]),
        (damaged, ["repair"]),
    ],
)
def test_after_a_kill_at_any_change_one_rm_takes_every_file(log, prepare, killed):
    prepare(log)
    for index in each_time_afresh(log.parent):
        try:
            with killed_at(index):
                cli(*killed, log, expect=None)
            break
        except Crash:
            cli("rm", log, "--yes", expect=None)
            assert {each.name for each in log.parent.iterdir()} <= LOCK_AND_RECORD
    assert index > 4


def once_set_aside(log, act):
    left = [act]

    def before(_name, _arguments):
        if left and log.with_name("a.jsonl.deleting").exists():
            left.pop()()

    return intercepted(before)


@pytest.mark.parametrize("how", ["a pin", "a line"])
def test_an_rm_that_is_called_off_in_mid_rotation_keeps_every_line_in_order(log, how):
    in_mid_rotation(log)
    expected = b"".join([*LINES[:20], LATE, *([LATER] if how == "a line" else [])])
    act = log.with_name("a.jsonl.pin").touch if how == "a pin" else lambda: append(log, LATER)
    with once_set_aside(log, act):
        assert "is kept" in cli("rm", log, "--yes", expect=1).stderr
    assert log.exists() and history(log) == expected


def test_a_writer_that_has_the_displaced_file_open_calls_it_off(log):
    write_log(log, LINES[:20], DAY)
    writer = LateWriter(log)
    acts.exchange(acts.session_for(log))
    with writer.open() as file:
        assert "is kept" in cli("rm", log, "--yes", expect=1).stderr
        file.write(LATE)
    assert log.exists() and history(log) == b"".join([*LINES[:20], LATE])


@pytest.mark.parametrize("obstacle", ["damage", "a full disk"])
def test_a_rotation_that_cannot_be_finished_does_not_stop_it(log, monkeypatch, obstacle):
    def fill_the_disk(name, arguments):
        if obstacle == "a full disk" and name == "write" and arguments[0].path == archive_of(log):
            raise OSError(errno.ENOSPC, "No space left on device")

    in_mid_rotation(log)
    if obstacle == "damage":
        overwrite(archive_of(log), 2000, bytes(200))
    else:
        monkeypatch.setattr(disk, "is_nearly_full", lambda _: True)
    with intercepted(fill_the_disk):
        cli("rm", log, "--yes")
    assert {each.name for each in log.parent.iterdir()} <= LOCK_AND_RECORD
