"""Logs whose repeats lie far back, at a small scale: frames and memory are shrunk to match."""

import pytest

from rolloutd.archive import diff, frames, reader, repeats
from rolloutd.archive.diff import read_by_line, split_lines
from rolloutd.catalog.paths import log_at
from rolloutd.zstd import zstd
from tests.support import acts
from tests.support.acts import archive_of, cli, history, json_lines, session_for
from tests.support.logs import append, noise, workload, write_log


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    for module in (frames, repeats):
        monkeypatch.setattr(module, "FRAME_TARGET", 256 << 10)
    monkeypatch.setattr(reader, "_WORTH_AN_OPENING", 128 << 10)
    monkeypatch.setattr(diff, "_MEMORY", 0)
    monkeypatch.setattr(reader, "_SIZE", 3 << 20)


def peer_size(data):
    option = zstd.CompressionParameter
    return len(zstd.compress(data, options={option.window_log: 27, option.enable_long_distance_matching: 1}))


def assert_small_and_exact(path, lines, allowance=1.05):
    data = b"".join(lines)
    assert history(path) == data and archive_of(path).stat().st_size < allowance * peer_size(data)
    with log_at(path).history() as opened:
        for number in range(1, len(lines), len(lines) // 7):
            assert b"".join(opened.line_range(number, number)) == lines[number - 1]


@pytest.mark.sweep
@pytest.mark.parametrize("conversations", [2, 9, 40])
def test_any_number_of_conversations_may_take_turns(home, monkeypatch, conversations):
    monkeypatch.setattr(frames, "FRAME_TARGET", 1 << 20)
    write_log(
        path := home / "a.jsonl",
        lines := workload("interleaved", 200, conversations=conversations, opening=20),
    )
    cli("compact", path, "--profile", "generic")
    assert_small_and_exact(path, lines)


def test_they_are_still_told_apart_after_each_restart(home):
    lines, path = workload("interleaved", 80, conversations=12, opening=20), home / "a.jsonl"
    for number, line in enumerate(lines):
        append(path, line)
        acts.tail(session_for(path))
        if number == 50:
            acts.rotate_fully(session_for(path))
    acts.seal_archive(session_for(path))
    assert_small_and_exact(path, lines)


@pytest.mark.sweep
@pytest.mark.parametrize("stretch", [150, 500, 1200])
def test_lines_that_come_again_are_stored_once(home, stretch):
    write_log(path := home / "a.jsonl", lines := workload("re-appended", 4000, stretch=stretch))
    cli("compact", path, "--profile", "generic")
    assert_small_and_exact(path, lines, allowance=1.15)  # such small frames compress a little worse
    last = lines[-1][lines[-1].index(b'"uuid"') + 8 :][:36].decode()
    assert [each["line"] for each in json_lines("grep", "-F", last, path)] == [lines.index(lines[-1]) + 1]


def test_without_a_temporary_folder_it_is_only_slower(home, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(home / "missing"))
    write_log(path := home / "a.jsonl", lines := workload("interleaved", 200, conversations=9, opening=20))
    cli("compact", path, "--profile", "generic")
    assert_small_and_exact(path, lines)


def test_reading_by_line_gives_every_byte_whatever_the_lengths():
    lines = [
        noise(0, size).encode() + b"\n"
        for size in (90_000, 95_000, 10, 95_000, 40_000, 400_000, 90_000, 0, 70_000)
    ]
    data = b"".join(lines) + b"unfinished"
    chunks = read_by_line(lambda at, size: data[at : at + size], 0, len(data) - 2, 256 << 10, 8 << 20)
    assert list(split_lines(chunks, 8 << 20)) == [*lines, b"unfinish"]
