"""A logger that rolls its own files."""

import shutil
import sys

import pytest

from tests.support import acts
from tests.support.acts import archive_of, cli, cli_json, history
from tests.support.daemon import configure
from tests.support.logs import DAY, append, chained_lines, conversation, noise, write_log

NEW = b'{"day":2}\n'


def rolled(folder, name, width):
    """The old log under its new name, and its history. Its last lines were never tailed."""
    lines = [b'{"day":1,"text":"%b"}\n' % noise(n, width).encode() for n in range(30)]
    write_log(folder / "app.jsonl", lines[:25])
    cli("compact", folder, "--profile", "generic")
    append(folder / "app.jsonl", b"".join(lines[25:]))
    old = (folder / "app.jsonl").rename(folder / name)
    append(folder / "app.jsonl", NEW)
    return old, b"".join(lines)


@pytest.mark.parametrize("first", ["app.jsonl", "app-1.jsonl"])
@pytest.mark.parametrize("width", [2000, *[20] * (sys.platform == "linux")])
def test_the_archive_follows_the_rolled_file(tmp_path, first, width):
    (old, data), new = rolled(tmp_path, "app-1.jsonl", width), tmp_path / "app.jsonl"
    for _ in range(2):
        assert (history(old), history(new)) == (data, NEW)
        assert sorted(each["lines"] for each in cli_json("ls", tmp_path)["sessions"]) == [1, 30]
        acts.tail(acts.session_for(tmp_path / first))
    assert archive_of(old).exists() and cli("cat", old).stderr == cli("cat", new).stderr == ""


@pytest.mark.skipif(sys.platform != "linux", reason="a generic lean file is tagged only on Linux")
def test_it_stays_within_the_watch_and_the_fragment_is_flagged(tmp_path):
    old, data = rolled(tmp_path, "app.jsonl.1", 2000)
    cli("compact", tmp_path, "--profile", "generic")
    assert history(tmp_path / "app.jsonl") == b"".join(data.splitlines(keepends=True)[:25]) + NEW
    assert "no archive explains" in cli("cat", old).stderr


def test_a_copy_does_not_take_the_archive_of_a_log_that_goes_on(tmp_path):
    source = tmp_path / "app.jsonl"
    data = write_log(source, [noise(n, 2000).encode() + b"\n" for n in range(9)])
    cli("compact", source, "--profile", "generic")
    write_log(tmp_path / "copy.jsonl", source.read_bytes())
    append(source, NEW)
    cli("compact", tmp_path / "copy.jsonl", "--profile", "generic")
    assert history(source) == data + NEW


def test_a_copy_outside_the_agents_pattern_does_not_take_the_archive(folder):
    source = folder / "model-io-a.jsonl"
    data = write_log(source, conversation(9))
    acts.tail(acts.session_for(source))
    shutil.copy2(source, folder / "backup.jsonl")
    source.write_bytes(NEW)
    cli("compact", source)
    assert history(source) == data + NEW


def test_a_pin_covers_both_the_rolled_file_and_its_successor(tmp_path):
    rolled(tmp_path, "app-1.jsonl", 2000)
    (tmp_path / "app.jsonl.pin").touch()
    cli("compact", tmp_path, "--profile", "generic")
    assert [each["pinned"] for each in cli_json("ls", tmp_path)["sessions"]] == [True, True]


@pytest.mark.parametrize("act", [["rm", "--yes"], ["compact"]])
def test_a_copy_of_the_renamed_log_does_not_take_its_archive(tmp_path, act):
    configure({"path": tmp_path / "logs", "profile": "generic"})
    write_log(old := tmp_path / "logs/job.jsonl", lines := chained_lines(), DAY)
    cli("compact")
    new = old.rename(old.with_name("renamed.jsonl"))
    cli(*act, shutil.copy(new, new.with_name("copy.jsonl")))
    assert history(new) == b"".join(lines)


def test_a_renamed_log_that_has_grown_does_not_yield_to_an_earlier_backup(tmp_path):
    write_log(old := tmp_path / "job.jsonl", chained_lines(), 0)
    acts.tail(acts.session_for(old))
    backup = shutil.copy2(old, tmp_path / "backup.jsonl")
    append(new := old.rename(tmp_path / "renamed.jsonl"), NEW)
    acts.tail(acts.session_for(new))
    assert archive_of(new).exists() and not archive_of(backup).exists()
    assert acts.history(new) == acts.history(backup) + NEW
