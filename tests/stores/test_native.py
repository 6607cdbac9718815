"""Codex's rollouts as `.jsonl.zst`. tests/real_agents has what needs the real program."""

import fcntl
import os
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

import rolloutd
from rolloutd.jsonline import COUNTS
from rolloutd.platform import disk
from rolloutd.zstd import zstd
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import codex_says, jsonl, packed, rollout
from tests.support.daemon import configure, daemon
from tests.support.faults import Machine, Point, intercepted
from tests.support.logs import DAY, age, append, snapshot
from tests.support.mounting import mounted, needs_fuse
from tests.support.waiting import eventually

TURN = jsonl(codex_says("user", "one more turn"))


def compress(expect=0):
    return cli(
        "compact",
        "--method",
        "native",
        "--profile",
        "codex",
        os.path.expanduser("~/.codex/sessions"),
        expect=expect,
    )


def names_in(folder):
    return sorted(each.name for each in folder.iterdir() if not each.name.startswith(COUNTS))


@contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def test_nothing_changes_without_opting_in(home):
    rollout()
    before = snapshot(home / ".codex")
    configure({"profile": "codex", "mode": "manage", "max_age": "1d", "max_dir_size": "1KiB"})
    for command in (["compact"], ["prune", "--older-than", "1d", "--yes"], ["scan"]):
        cli(*command, expect=None)
    assert snapshot(home / ".codex") == before and names_in(home / ".codex") == ["sessions"]


def test_idle_rollouts_are_compressed_read_and_restored():
    (old, data), (archived, _) = rollout("old"), rollout("put-away", folder="archived_sessions")
    recent, _ = rollout("recent", idle_for=6 * DAY)
    old.chmod(0o640)
    before = old.stat()
    cli("enable", "codex", "--yes")
    cli("compact")
    assert names_in(old.parent) == [packed(old).name, recent.name] and not archived.exists()
    after = packed(old).stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert subprocess.check_output(["zstd", "-dc", packed(old)]) == data
    assert zstd.get_frame_info(packed(old).read_bytes()).decompressed_size == len(data)
    assert sorted(each["state"] for each in cli_json("ls")["sessions"]) == ["compressed", "compressed", "raw"]
    cli("restore", "old")
    cli("compact")
    assert old.read_bytes() == data and not packed(old).exists()


@pytest.mark.parametrize("folder", ["sessions/2026/10/01", "archived_sessions"])
def test_what_anyone_compressed_is_read_with_no_opt_in(folder):
    path, data = rollout(folder=folder)
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    packed(path).write_bytes(zstd.compress(data[:999]) + skippable + zstd.compress(data[999:]))
    path.unlink()
    assert cli("cat", "t1").stdout_bytes == data == history(path)
    assert cli("tail", "t1", "-n", 1).stdout_bytes == data.splitlines(True)[-1]
    assert "question 7 of t1" in cli("grep", "question 7").stdout and "question 7" in cli("show", "t1").stdout
    with rolloutd.open(packed(path)) as file:
        assert file.read() == data
    cli("verify")
    packed(path).write_bytes(packed(path).read_bytes()[:-9])
    assert "cut short" in cli("verify", expect=1).output


@needs_fuse
def test_the_mount_shows_them_plain(home):
    path, data = rollout()
    compress()
    with mounted(home / "full"):
        assert (home / "full/codex" / path.relative_to(home / ".codex")).read_bytes() == data


def test_codex_s_own_small_window_is_repacked():
    path, data = rollout()
    data += jsonl(codex_says("user", os.urandom(20_000).hex())) * 9
    packed(path).write_bytes(zstd.compress(data, options={zstd.CompressionParameter.window_log: 10}))
    size = packed(path).stat().st_size
    age(packed(path), 8 * DAY)
    path.unlink()
    compress()
    assert packed(path).stat().st_size < size / 4 and history(path) == data


@pytest.mark.parametrize(
    "lock",
    [
        ".tmp/rollout-maintenance.lock",
        "thread-writer-locks/t1.lock",
        "thread-writer-locks/.coordination.lock",
    ],
)
def test_each_of_codex_s_locks_is_respected(home, lock):
    path, data = rollout()
    path = path.rename(path.with_name(path.name.replace("t1", "t1_reverted")))
    with locked(home / ".codex" / lock):
        assert "Codex" in compress(expect=None).output
        assert names_in(path.parent) == [path.name] and path.read_bytes() == data
    compress()
    assert names_in(path.parent) == [packed(path).name]


def test_a_writer_that_takes_no_lock_is_seen():
    path, _ = rollout()
    with path.open("ab"):
        compress(expect=None)
    assert names_in(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("version", "is_safe"),
    [("0.152.0", False), ("0.152.1-alpha.1", False), ("?", False), ("0.152.1", True), ("1.0.0", True)],
)
@pytest.mark.parametrize("where", ["installed", "newest session"])
def test_an_old_codex_is_refused(home, monkeypatch, where, version, is_safe):
    path, _ = rollout("a", version="0.100.0")
    rollout("b", version="0.177.3" if where == "installed" else version, idle_for=0)
    if where == "installed":
        (home / "codex").write_text(f"#!/bin/sh\necho codex-cli '{version}'")
        (home / "codex").chmod(0o755)
        monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    said = compress(expect=None).output + cli("enable", "codex", "--yes", expect=int(not is_safe)).output
    assert packed(path).exists() == is_safe == ("Upgrade" not in said)


def test_of_two_forms_the_plain_one_wins_and_the_other_goes_only_if_it_adds_nothing():
    (grown, data), (other, _) = rollout("grown"), rollout("other")
    packed(grown).write_bytes(zstd.compress(data))
    packed(other).write_bytes(foreign := zstd.compress(b"something else\n"))
    append(grown, TURN)
    assert history(grown) == data + TURN
    assert "both stay" in compress(expect=None).output
    assert not packed(grown).exists() and grown.read_bytes() == data + TURN
    assert packed(other).read_bytes() == foreign and other.exists()


def test_a_copy_that_reads_back_differently_is_thrown_away(monkeypatch):
    path, data = rollout()
    write = disk.File.write
    monkeypatch.setattr(
        disk.File, "write", lambda file, at, data: write(file, at, bytes(data).replace(b"\0", b"\1"))
    )
    assert "read back differently" in compress(expect=1).stderr
    assert names_in(path.parent) == [path.name] and path.read_bytes() == data


@pytest.mark.parametrize("restoring", [False, True])
def test_a_crash_or_a_power_cut_at_any_change_loses_nothing(restoring):
    def start_from(files):
        for each in path.parent.iterdir():
            each.unlink()
        for name, (content, _) in files.items():
            (path.parent / name).write_bytes(content)
            age(path.parent / name, 8 * DAY)

    path, data = rollout()
    compress()
    start = {packed(path).name: (packed(path).read_bytes(), 0)} if restoring else {path.name: (data, 0)}
    seen = set()
    for index in count():
        start_from(start)
        machine = Machine(path.parent, index)
        for files in machine.run(lambda: cli("restore", path) if restoring else compress()):
            start_from(files)
            seen.add((path.exists(), packed(path).exists()))
            assert history(path) == data
            compress()
            assert names_in(path.parent) == [packed(path).name] and history(path) == data
        if not machine.crashed:
            break
    assert seen == {(True, False), (True, True), (False, True)}


def test_a_turn_that_comes_at_any_change_is_kept(home):
    """Codex gets in wherever the coordination lock does not keep it out."""

    def resume():
        with (home / ".codex/thread-writer-locks/.coordination.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            if path.exists():
                append(path, TURN)
                written.append(TURN)

    (home / ".codex/thread-writer-locks").mkdir(parents=True)
    outcomes = set()
    for index in count():
        (path, data), written = rollout(), []
        packed(path).unlink(missing_ok=True)
        with intercepted(point := Point(index, resume)):
            compress(expect=None)
        assert history(path) == data + b"".join(written) and len(names_in(path.parent)) == 1
        outcomes.add(bool(written))
        if not point.reached:
            break
    assert outcomes == {False, True}


def test_the_daemon_takes_up_enable_and_never_deletes():
    path, data = rollout()
    configure({"profile": "codex", "max_age": "1d", "max_dir_size": "1KiB"})
    with daemon():
        assert "has started" in cli("enable", "codex", "--yes").stdout
        eventually(lambda: not path.exists())
    cli("prune", "--older-than", "1d", "--keep-last", 0, "--yes", expect=None)
    assert history(path) == data
