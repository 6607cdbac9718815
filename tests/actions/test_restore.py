import signal
import subprocess

import pytest

from rolloutd.platform import disk
from tests.support import acts
from tests.support.acts import cli, cli_json, history
from tests.support.daemon import patched
from tests.support.logs import (
    DAY,
    age,
    append,
    conversation,
    entries,
    snapshot,
    temporaries,
    workload,
    write_log,
)
from tests.support.waiting import eventually

LINES = conversation(24)


@pytest.fixture
def source(folder):
    source = folder / "model-io-a.jsonl"
    write_log(source, LINES[:20])
    source.chmod(0o640)
    cli("compact")
    append(source, b"".join(LINES[20:]))
    age(source, DAY)
    return source


def test_in_place_it_keeps_later_lines_and_stays_until_named(folder, source):
    before = source.stat()
    cli("restore", source)
    assert source.read_bytes() == history(source) == b"".join(LINES) and temporaries(folder) == []
    assert (source.stat().st_mode, source.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert "already" in cli("restore", source).stdout
    assert "was restored" in cli("compact").stdout and source.read_bytes() == b"".join(LINES)
    assert cli_json("prune", "--max-size", "1B", "--keep-last", 0, "-n", expect=3)["actions"] == []
    cli("compact", source)
    assert history(source) == b"".join(LINES) and cli_json("ls")["sessions"][0]["state"] == "lean"


def test_elsewhere_it_changes_nothing_here_and_replaces_nothing_there(folder, source, tmp_path):
    before, output = snapshot(folder), tmp_path / "full.jsonl"
    cli("restore", source, "-n")
    cli("restore", source, "-o", output)
    assert output.read_bytes() == b"".join(LINES) and output.stat().st_mode == source.stat().st_mode
    assert "never replaces" in cli("restore", source, "-o", output, expect=1).stderr
    assert snapshot(folder) == before


def test_a_missing_source_comes_back_with_its_mtime(source):
    cli("compact")
    mtime = source.stat().st_mtime_ns
    source.unlink()
    cli("restore", "a")
    assert source.read_bytes() == b"".join(LINES) and source.stat().st_mtime_ns == mtime


def test_a_file_that_it_did_not_expect_stays(source):
    source.write_bytes(b"someone else's\n")
    assert "not the file" in cli("restore", source, expect=1).stderr
    assert source.read_bytes() == b"someone else's\n"


def test_it_checks_free_space_first(folder, source, monkeypatch):
    monkeypatch.setattr(disk, "free_space", lambda _: 1000)
    before = snapshot(folder)
    assert "is free" in cli("restore", source, expect=1).stderr and snapshot(folder) == before


@pytest.mark.parametrize("dropped", [False, True])
def test_a_full_file_put_back_by_hand_is_not_doubled(source, tmp_path, dropped):
    cli("compact")
    if dropped:
        cli("prune", "--max-size", f"{source.stat().st_size}B", "--keep-last", 0, "--yes")
        assert "leave out -o" in cli("restore", source, "-o", source, expect=1).stderr
    cli("restore", source, "-o", tmp_path / "full")
    (tmp_path / "full").rename(source)
    append(source, b"{}\n")
    assert history(source) == b"".join(LINES) + b"{}\n"
    cli("compact", source)
    assert history(source) == b"".join(LINES) + b"{}\n" and cli_json("ls")["sessions"][0]["generations"] == 1


def test_a_lean_file_without_its_archive_is_not_called_full(source):
    acts.archive_of(source).unlink()
    assert "this is a lean file" in cli("restore", source, expect=1).stderr
    assert cli_json("ls")["sessions"][0]["unexplained_lean"] and "no archive explains" in cli("verify").stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_copy_that_is_cut_short_is_cleared_away_or_reported(folder, source, number):
    stuck_disk = "import time\nfrom rolloutd.platform.disk import File\nFile.sync = lambda _: time.sleep(99)"
    before, output = set(entries(folder)), folder / "full.txt"
    not_as_under_nohup = "import signal\nsignal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
    with subprocess.Popen(
        [*patched(not_as_under_nohup + stuck_disk), "restore", source, "-o", output]
    ) as restoring:
        (partial,) = eventually(lambda: {each for each in entries(folder) if each.stat().st_size} - before)
        restoring.send_signal(number)
    assert restoring.returncode == -number and partial.exists() == (number == signal.SIGKILL)
    assert partial.name.startswith(output.name) and (partial.name in cli("doctor").stdout) == partial.exists()
    cli("restore", source, "-o", output)
    assert set(entries(folder)) == {*before, output}


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("replacement", [b"REDACTED!", b"gone"])
def test_an_edited_lean_file_still_gives_the_full_one(source, tmp_path, replacement, compacted):
    cli("compact")
    later = conversation(28, first=24)
    source.write_bytes(source.read_bytes().replace(b"answer 10", replacement))
    if compacted:
        cli("compact", source)
    append(source, b"".join(later[:2]))
    if compacted:
        cli("compact", source)
        assert replacement in source.read_bytes() and "no archive explains" not in cli("cat", source).stderr
    append(source, b"".join(later[2:]))
    said = cli("restore", source, "-o", tmp_path / "full").stderr
    cli("restore", source)
    assert source.read_bytes() == (tmp_path / "full").read_bytes() == b"".join([*LINES, *later])
    assert replacement in history(source) and "already" in cli("restore", source).stdout
    assert "still holds the text as it was" in said or not compacted


def test_all_says_what_it_passes_over(home):
    data = write_log(path := home / ".magic-agent/sessions/a.jsonl", workload("magic-agent", 300))
    cli("compact")
    path.unlink()
    assert "passed over" in cli("restore", "--all").stderr and not path.exists()
    cli("restore", path)
    assert path.read_bytes() == data
