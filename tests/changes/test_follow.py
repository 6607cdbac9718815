"""What is kept beside a log's archive goes with it when the log is renamed."""

import shutil

import pytest

from rolloutd.history.names import names_beside
from tests.support.acts import archive_of, cli, history
from tests.support.daemon import configure
from tests.support.damage import overwrite
from tests.support.faults import Crash, each_time_afresh, killed_at
from tests.support.logs import DAY, LOCK_AND_RECORD, chained_lines, noise, write_log
from tests.support.secrets import files_that_hold

LINES = chained_lines()
CONFLICT = ".delta.sync-conflict-20261001-090000-ABCDEFG.zst"


@pytest.fixture
def old(home):
    """A repaired log, with a damaged copy, that copy's parts, and a sync tool's copies."""
    configure({"path": home / "logs", "profile": "generic", "max_archive_size": "200KiB"})
    log = home / "logs/old.jsonl"
    write_log(log, LINES, DAY)
    cli("compact", log)
    cli("prune", "--yes")
    names_beside(log).parity.unlink()
    overwrite(archive_of(log), 20, bytes(200))
    cli("repair", log, expect=None)
    part = min(log.parent.glob("*.part-*"))
    for each in (archive_of(log), part):
        shutil.copy(each, each.with_name(each.name.replace(".delta.zst", CONFLICT)))
    assert len(kept_beside(log)) > 3
    return log


def kept_beside(log):
    """By the rest of their names."""
    paths = (each for each in log.parent.iterdir() if each.name.startswith(f"{log.name}."))
    return {each.name.removeprefix(log.name): each.read_bytes() for each in paths if each != archive_of(log)}


def test_a_kill_at_any_change_loses_none_and_leaves_none_behind(old):
    kept, lines = kept_beside(old), history(old)
    new = old.rename(old.with_name("new.jsonl"))
    for index in each_time_afresh(old.parent):
        try:
            with killed_at(index):
                cli("compact", new)
        except Crash:
            cli("compact", new)
        else:
            break
        finally:
            assert (kept_beside(new), kept_beside(old), history(new)) == (kept, {}, lines)
            assert names_beside(new).parity.exists()
    assert index > len(kept)


def test_rm_of_the_new_name_takes_them(old):
    cli("rm", old.rename(old.with_name("new.jsonl")), "--yes")
    assert {each.name for each in old.parent.iterdir()} <= LOCK_AND_RECORD


def test_redact_of_the_new_name_reaches_them(old):
    new, secret = old.rename(old.with_name("new.jsonl")), noise(0, 34_000)[100:140]
    for each in old.parent.glob("*conflict*"):
        each.unlink()
    assert any(".part-" in each.name for each in files_that_hold(secret.encode()))
    cli("redact", new, "--secrets-from", "-", "--yes", input=secret)
    assert files_that_hold(secret.encode()) == []


def test_rm_of_the_next_log_under_the_old_name_spares_them(old):
    kept = kept_beside(old)
    new = old.rename(old.with_name("old.1.jsonl"))
    write_log(old, [b'{"next":1}\n'], DAY)
    cli("compact", old)
    cli("rm", old, "--yes")
    assert kept_beside(new) == kept


def test_none_replaces_a_file_under_the_new_name(old):
    kept, new = kept_beside(old), old.rename(old.with_name("new.jsonl"))
    for ending in (".delta.zst.damaged-1", CONFLICT):
        new.with_name(new.name + ending).write_text(ending)
    cli("compact", new)
    now = kept_beside(new)
    assert (now[".delta.zst.damaged-1"], now[CONFLICT]) == (b".delta.zst.damaged-1", CONFLICT.encode())
    assert now[".delta.zst.damaged-2"] == kept[".delta.zst.damaged-1"]
    assert kept_beside(old) == {CONFLICT: kept[CONFLICT]}


def test_one_whose_name_would_be_too_long_stays_and_stops_nothing(old):
    kept, lines = kept_beside(old), history(old)
    new = old.rename(old.with_name("n" * 230 + ".jsonl"))
    cli("compact", new)
    assert history(new) == lines and archive_of(new).exists()
    assert kept_beside(old)[CONFLICT] == kept[CONFLICT]
