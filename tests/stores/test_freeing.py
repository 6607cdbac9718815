"""A session leaves its agent's folder only once the vault has all of it, and is then as good as in place."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rolloutd.catalog.paths import log_at
from rolloutd.config import load_config
from rolloutd.daemon.folder import Folder
from rolloutd.daemon.service import folder_status
from rolloutd.daemon.worker import Worker
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import claude_says, claude_session, jsonl
from tests.support.daemon import configure, daemon
from tests.support.faults import Crash, Point, intercepted, killed_at
from tests.support.logs import DAY, agents_files, append, noise, write_log
from tests.support.mounting import mounted, needs_fuse
from tests.support.waiting import eventually
from tests.support.worker import run_for

LATER = jsonl(claude_says("user", "and one more thing", "later"))


def watch(**keys):
    configure({"profile": "claude-code", "method": "vault", **keys})


def in_place():
    return agents_files(Path.home() / ".claude/projects")


def old_session(name="c1", days=20):
    files = claude_session(name, idle_for=days * DAY)
    return next(iter(files)), files


def large_session(name, days):
    transcript, _ = old_session(name, days)
    write_log(transcript, jsonl(claude_says("user", noise(days, 100_000), "u")), days * DAY)
    return transcript


def list_as_live(transcript):
    write_log(
        listed := Path.home() / f".claude/sessions/{os.getpid()}.json", jsonl({"sessionId": transcript.stem})
    )
    return listed


def start_again():
    for each in Path.home().iterdir():
        shutil.rmtree(each)
    watch(free_after="14d")
    return old_session()


def test_an_idle_session_goes_whole_with_its_folders_and_comes_back_exactly():
    transcript, files = old_session()
    recent = claude_session("c2")
    notes = {(path := transcript.with_name("memory") / "MEMORY.md"): write_log(path, b"notes", 90 * DAY)}
    assert "picker" in cli("enable", "claude-code", "--free-after", "14d", "--yes").output
    assert [each["action"] for each in cli_json("compact", "--dry-run")["actions"]].count("free") == 1
    assert in_place() == files | recent | notes
    size_after, (note,) = cli_json("compact")["size_after"], notes
    assert size_after == cli_json("ls")["totals"]["disk_size"] + log_at(note).facts().disk_bytes
    assert in_place() == recent | notes and not transcript.with_suffix("").exists()
    assert {each["id"]: each["state"] for each in cli_json("ls")["sessions"]} == {
        "c1": "freed",
        "c2": "archived",
    }
    assert cli_json("ls", "--deleted") == {"deleted": []} and cli_json("compact")["actions"] == []
    assert "claude --resume c1" in cli("resume", "c1", "--print").output
    assert in_place() == files | recent | notes


def test_a_restored_session_stays_for_as_long_again(fast_clock):
    _, files = start_again()
    cli("compact")
    cli("restore", "--all")
    fast_clock.sleep(13 * DAY)
    cli("compact")
    assert in_place() == files
    fast_clock.sleep(2 * DAY)
    cli("compact")
    assert in_place() == {}


def test_a_session_is_archived_and_freed_in_one_run_whatever_the_nanoseconds_of_its_date():
    watch(free_after="14d")
    for number in range(12):
        transcript, _ = old_session(f"c{number}")
        os.utime(transcript, ns=(0, 1_700_000_000_000_000_000 + 87_654_321 * number + 119))
    cli("compact")
    assert in_place() == {}


def test_one_recent_file_keeps_all_of_its_session():
    _, files = start_again()
    os.utime(list(files)[1])
    cli("compact")
    assert in_place() == files


@pytest.mark.parametrize(
    "keys",
    [{}, {"max_age": "1d", "max_dir_size": "1KiB", "keep_last": 0}, {"free_after": "1d", "mode": "archive"}],
)
def test_nothing_else_frees_anything(keys):
    _, files = old_session()
    watch(**keys)
    cli("compact", "--idle-after", "0s")
    assert in_place() == files


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"profile": "codex", "method": "native"}, "none of codex"),
        ({"profile": "claude-code"}, "needs method"),
    ],
)
def test_the_keys_are_refused_where_they_cannot_work(table, cause):
    configure(table | {"free_after": "1d"})
    assert cause in cli("ls", expect=2).output


def test_enable_sets_and_clears_the_keys_and_offers_each_agent_that_it_finds():
    assert "Found no agent" in cli("enable", "--yes").output
    old_session()

    def settings():
        return [
            (each.free_after, each.free_above) for each in load_config(None).watches if each.method == "vault"
        ]

    cli("enable", "--yes", "--free-above", "2GiB")
    cli("enable", "claude-code", "--yes", "--free-after", "3 days")
    assert settings() == [(3 * DAY, 2 << 30)]
    cli("enable", "claude-code", "--yes", "--free-above", "off")
    assert settings() == [(3 * DAY, None)]
    assert "none of codex" in cli("enable", "codex", "--yes", "--free-after", "1d", expect=2).output
    cli("disable", "claude-code")
    assert settings() == []


def test_above_its_limit_the_oldest_go_first_and_it_says_what_stays():
    pinned, live, oldest, older, old = (large_session(f"c{n}", 10 - n) for n in range(5))
    watch(free_above="400KiB")
    cli("pin", pinned)
    list_as_live(live)
    cli("compact")
    assert [each.exists() for each in (pinned, live, oldest, older, old)] == [True, True, False, False, True]
    watch(free_above="50KiB")
    notes = " ".join(cli_json("compact")["notes"])
    assert "1 session pinned" in notes and "1 session live" in notes and not old.exists()


def test_above_its_limit_neither_a_recent_nor_a_restored_session_goes():
    _, files = old_session()
    files |= claude_session("c2", idle_for=600)
    watch(free_above="1KiB")
    cli("compact")
    cli("restore", "c1")
    assert "restored within 1d" in cli("compact").output and in_place() == files


def test_a_file_with_another_hard_link_keeps_its_session_in_place(home):
    transcript, files = start_again()
    os.link(transcript, home / "link")
    assert "hard links" in cli("compact", expect=3).output and in_place() == files


def test_a_session_with_an_open_file_stays():
    _, files = start_again()
    with list(files)[2].open("ab"):
        cli("compact")
    assert in_place() == files


def test_scan_promises_what_freeing_gives():
    for number in range(20):
        large_session(f"c{number}", 20 + number)
    write_log(log := next(iter(in_place())).with_name("x.jsonl"), LATER * 40_000, 30 * DAY)
    (folder,) = cli_json("scan")["folders"]

    def used():
        return int(subprocess.check_output(["du", "-sk", Path.home()]).split()[0]) * 1024

    before = used()
    cli(*folder["next"][-1].split()[1:], "--yes")
    cli("compact")
    assert not log.exists() and before - used() == pytest.approx(
        folder["estimated_savings_if_freed"], rel=0.15
    )


@pytest.mark.long
def test_a_kill_at_any_change_leaves_the_session_whole_and_the_next_run_finishes():
    for index in count():
        _, files = start_again()
        watch()
        cli("compact")
        watch(free_after="14d")
        with suppress(Crash), killed_at(index):
            cli("compact")
            break
        assert {path: history(path) for path in files} == files
        cli("compact")
        cli("compact")
        assert in_place() == {}
        cli("restore", "--all")
        assert in_place() == files
    assert index > 12


@pytest.mark.sweep
@pytest.mark.parametrize("is_listed", [False, True])
def test_an_agent_that_resumes_at_any_change_ends_up_with_every_turn(is_listed):
    for index in count():
        transcript, files = start_again()

        def resume(transcript=transcript):
            list_as_live(transcript) if is_listed else None
            append(transcript, LATER)

        watch()
        cli("compact")
        watch(free_after="14d")
        with intercepted(point := Point(index, resume)):
            cli("compact", expect=None)
        if not point.reached:
            break
        shutil.rmtree(Path.home() / ".claude/sessions", ignore_errors=True)
        cli("compact")
        cli("compact")
        assert in_place() == files | {transcript: files[transcript] + LATER}, point.reached
    assert index > 12


def test_a_session_that_turns_live_during_the_grace_period_is_put_back(fast_clock):
    transcript, files = start_again()
    fast_clock.on_sleep = lambda _: transcript.exists() or list_as_live(transcript)
    cli("compact", expect=3)
    assert in_place() == files


@pytest.mark.parametrize("which", range(3))
def test_a_damaged_copy_of_any_file_keeps_the_session_in_place(which):
    _, files = start_again()
    watch(parity=False, pack_after="off")
    cli("compact")
    archive = log_at(list(files)[which]).names.archive
    data = bytearray(archive.read_bytes())
    data[data.index(b"\x28\xb5\x2f\xfd") + 12] ^= 1
    archive.write_bytes(data)
    watch(free_after="14d", parity=False, pack_after="off")
    assert "damaged" in cli("compact", expect=3).output and in_place() == files


def test_an_edit_that_kept_the_size_and_the_date_is_archived_before_the_file_goes():
    transcript, _ = old_session()
    write_log(
        transcript, data := jsonl(*(claude_says("user", f"{n} cats", f"u{n}") for n in range(400))), 20 * DAY
    )
    watch()
    cli("compact")
    written = transcript.stat().st_mtime_ns
    transcript.write_bytes(edited := data.replace(b"200 cats", b"200 dogs"))
    os.utime(transcript, ns=(written, written))
    watch(free_after="14d")
    for _ in range(2):
        cli("compact", expect=None)
    assert not transcript.exists()
    cli("restore", "--all")
    assert transcript.read_bytes() == edited


@pytest.mark.parametrize("is_in_the_vault", [False, True])
def test_on_a_full_disk_only_what_the_vault_has_is_freed(is_in_the_vault):
    _, files = old_session()
    if is_in_the_vault:
        watch()
        cli("compact")
    watch(free_after="14d")

    def full(name, _):
        if name in ("write", "create"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with intercepted(full):
        cli("compact", expect=0 if is_in_the_vault else 1)
    assert in_place() == ({} if is_in_the_vault else files)
    cli("restore", "--all")
    assert in_place() == files


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second filesystem")
def test_the_vault_may_lie_on_another_filesystem(monkeypatch):
    _, files = start_again()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        monkeypatch.setenv("XDG_DATA_HOME", elsewhere)
        cli("compact")
        assert in_place() == {} and list(Path(elsewhere).rglob("*.tar.zst"))
        cli("restore", "c1")
    assert in_place() == files


def test_rm_takes_all_of_a_freed_session(home):
    start_again()
    cli("compact")
    cli("rm", "c1", "--yes")
    assert {each.name for each in (home / ".local/share").rglob("*") if each.is_file()} == {
        ".rolloutd.lock",
        ".rolloutd.deleted",
        "rolloutd-record.jsonl",
    }


@needs_fuse
def test_the_mount_shows_a_freed_session(home, tmp_path):
    _, files = start_again()
    cli("compact")
    with mounted(point := tmp_path / "mount"):
        assert {
            path: (point / "claude-code" / path.relative_to(home / ".claude")).read_bytes() for path in files
        } == files


def test_the_daemon_puts_every_file_back_for_one_that_changes_while_it_is_aside(fast_clock):
    transcript, files = start_again()
    worker, side_file = Worker(lambda: None), list(files)[1]
    worker.folders = [folder := Folder(load_config(None).watches[0], lambda: None)]
    try:
        while transcript.exists():
            fast_clock.sleep(worker.step())
        append(log_at(side_file).names.aside, LATER)
        run_for(worker, fast_clock, 70)
        assert in_place() == files | {side_file: files[side_file] + LATER}
        assert not folder.going_along and not folder_status(folder)["failing"]
        assert folder_status(folder)["sessions"] == 1 < len(files)
    finally:
        folder.events.close()


def test_the_daemon_gives_an_agent_time_to_resume_what_was_just_restored(fast_clock):
    transcript, _ = old_session()
    watch(free_after="0s")
    cli("compact")
    cli("restore", "c1")
    worker = Worker(lambda: None)
    worker.folders = [folder := Folder(load_config(None).watches[0], lambda: None)]
    try:
        run_for(worker, fast_clock, 20)
        assert transcript.exists()
        run_for(worker, fast_clock, 60)
        assert not transcript.exists()
    finally:
        folder.events.close()


def test_the_daemon_brings_a_growing_folder_back_under_its_limit():
    pinned, oldest, older = (large_session(f"c{n}", 10 - n) for n in range(3))
    watch(free_above="400KiB")
    cli("pin", pinned)
    with daemon() as running:
        write_log(live := pinned.with_name("live.jsonl"), jsonl(claude_says("user", noise(1, 100_000), "u")))
        eventually(lambda: running.folder()["freed_sessions"] == 1)
        assert not oldest.exists() and older.exists() and running.folder()["source_size"] <= 400 << 10
        assert "freed: 1 session" in cli("status").output
    assert not [each for each in in_place() if "c1" in str(each)] and live.exists()


def test_an_archive_that_reads_back_wrongly_gets_no_name_and_frees_nothing():
    transcript, files = old_session()
    watch()

    def corrupt(name, arguments):
        if name == "forget":
            os.pwrite(arguments[0].fd, b"?!", 130)

    with intercepted(corrupt, also=["forget"]):
        cli("compact", expect=None)
    assert not log_at(transcript).names.archive.exists() and in_place() == files


def test_a_freed_file_comes_back_with_its_mode():
    transcript, _ = start_again()
    write_log(script := transcript.with_suffix("") / "tool-results/run.sh", b"true", 20 * DAY)
    script.chmod(0o750)
    cli("compact")
    assert not script.exists()
    cli("restore", transcript)
    assert script.stat().st_mode & 0o777 == 0o750


def test_a_tools_jsonl_that_was_rewritten_comes_back_as_it_was_last():
    watch()
    transcript, _ = old_session()
    for text in (jsonl({"a": 1}, {"b": 2}), last := jsonl({"a": 1})):
        write_log(result := transcript.with_suffix("") / "tool-results/rows.jsonl", text, 20 * DAY)
        cli("compact")
    watch(free_after="14d")
    cli("compact")
    assert not result.exists()
    cli("restore", transcript)
    assert result.read_bytes() == last


def test_a_transcript_that_would_come_back_as_another_is_not_freed():
    watch()
    transcript, files = old_session()
    cli("compact")
    write_log(transcript, shorter := files[transcript].splitlines(keepends=True)[0], 20 * DAY)
    watch(free_after="14d")
    assert "rolloutd restore" in cli("compact", expect=None).output
    assert in_place() == files | {transcript: shorter}
