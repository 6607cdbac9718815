"""A backup is copied into a folder that the daemon is watching."""

import shutil

import pytest

from rolloutd.agents import AGENTS
from tests.support import acts
from tests.support.acts import archive_of, cli, history
from tests.support.logs import append, conversation, write_log
from tests.support.worker import noticed, run_for, working

LINES = conversation(24)


def backup_of(tmp_path, profile, later=()):
    backup = tmp_path / "backup/model-io-a.jsonl"
    write_log(backup, LINES[:20])
    cli("compact", backup, "--profile", profile)
    write_log(backup, [backup.read_bytes(), *later])
    return backup


@pytest.mark.parametrize(
    ("profile", "later", "pause"),
    [("generic", [], 300), ("zcode", LINES[20:], 300), ("generic", LINES[20:], 3)],
)
def test_no_stub_takes_the_place_of_an_archive_that_is_still_to_come(
    folder, tmp_path, fast_clock, profile, later, pause
):
    backup, source = backup_of(tmp_path, profile, later), folder / "model-io-a.jsonl"
    with working(source, watch={"profile": AGENTS[profile]}) as (worker, watched):
        run_for(worker, fast_clock, 2)
        write_log(source, backup.read_bytes())  # with its old date, but without its tag
        noticed(watched, source)
        run_for(worker, fast_clock, pause)
        assert not archive_of(source).exists()
        shutil.copy2(archive_of(backup), folder)
        run_for(worker, fast_clock, 70)
    assert history(source) == b"".join([*LINES[:20], *later]) and acts.state_of(source).sealed


def test_a_lean_file_whose_archive_never_comes_is_archived_in_the_end(folder, tmp_path, fast_clock):
    backup, source = backup_of(tmp_path, "zcode"), folder / "model-io-a.jsonl"
    with working(source) as (worker, _):
        run_for(worker, fast_clock, 2)
        shutil.copy2(backup, source)
        run_for(worker, fast_clock, 700)
    assert acts.state_of(source).unexplained_lean


def test_half_a_log_beside_its_archive_is_not_a_new_generation(folder, tmp_path, fast_clock):
    backup, source = backup_of(tmp_path, "zcode"), folder / "model-io-a.jsonl"
    shutil.copy2(archive_of(backup), folder)
    with working(source) as (worker, watched):
        run_for(worker, fast_clock, 2)
        with source.open("wb", buffering=0) as copy:
            copy.write(backup.read_bytes()[:9000])
            noticed(watched, source)
            run_for(worker, fast_clock, 5)
            copy.write(backup.read_bytes()[9000:])
        run_for(worker, fast_clock, 70)
    assert history(source) == b"".join(LINES[:20])


def test_half_an_archive_is_not_cut_off_under_the_copy(folder):
    session = acts.session_for(folder / "model-io-a.jsonl")
    for line in LINES:
        append(session.names.source, line)
        acts.tail(session)
    whole = session.names.archive.read_bytes()
    with session.names.archive.open("wb", buffering=0) as copy:
        copy.write(whole[:3000])
        assert "being copied" in cli("compact", session.names.source, expect=1).stderr
        copy.write(whole[3000:])
    assert session.names.archive.read_bytes() == whole
