"""Idle sessions move into packs, and every command goes on working on them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import xxhash

import rolloutd
from rolloutd.archive import pack as pack_format
from rolloutd.archive.pack import Builder, Member
from rolloutd.config import load_config
from rolloutd.daemon.folder import editor_at
from rolloutd.platform import disk
from tests.support import acts
from tests.support.acts import cli, cli_json, facts_for, history
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl
from tests.support.daemon import configure, daemon
from tests.support.damage import HARMS, overwrite, without_parity
from tests.support.faults import Crash, Point, counting, each_time_afresh, intercepted, killed_at
from tests.support.logs import DAY, append, snapshot, write_log
from tests.support.mounting import mounted, needs_fuse
from tests.support.packs import idle_session, keep, packs, run_pack_trials
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.vault_agents import ID, SESSIONS
from tests.support.waiting import eventually

LATER = jsonl(claude_says("user", "one more thing", "later"))


def archives():
    return list(Path.home().rglob("*.delta.zst"))


def in_tar():
    lists = (
        subprocess.run(["tar", "-tf", each], capture_output=True, text=True, check=True) for each in packs()
    )
    return sorted(Path(name).name for each in lists for name in each.stdout.splitlines())


@pytest.fixture
def small_frames(monkeypatch):
    monkeypatch.setattr(pack_format, "FRAME_SIZE", 30_000)


def test_stock_tar_gives_the_agents_files_with_their_dates_and_modes(home, tmp_path, small_frames):
    files = claude_session(idle_for=3 * DAY) | dict(idle_session(f"s{n}", 20_000) for n in range(3))
    odd = next(iter(files)).with_suffix("") / "tool-results" / os.fsdecode(b"caf\xe9 " + b"n" * 200)
    files[odd] = write_log(odd, b"odd", 3 * DAY)
    odd.chmod(0o640)
    claude_session("recent")
    keep()
    subprocess.run(["tar", "-xf", *packs(), "-C", tmp_path, "--transform=s/^home/out/"], check=True)
    out = {
        home / each.relative_to(tmp_path / "out"): each
        for each in (tmp_path / "out").rglob("*")
        if each.is_file()
    }
    assert {path: each.read_bytes() for path, each in out.items()} == files and len(archives()) == 4
    for path, each in out.items():
        assert (int(each.stat().st_mtime), each.stat().st_mode) == (
            int(path.stat().st_mtime),
            path.stat().st_mode,
        )
    odd.unlink()
    assert history(odd) == b"odd"


@pytest.mark.parametrize("agent", SESSIONS)
def test_every_agents_session_comes_back_from_a_pack(agent):
    files = SESSIONS[agent]()
    configure({"profile": agent, "method": "vault", "pack_after": "1h", "free_after": "1h"})
    before = cli_json("usage")["totals"], cli_json("ls")["sessions"][0]["title"]
    cli("compact")
    assert packs() and not archives() and not next(iter(files)).exists()
    assert (cli_json("usage")["totals"], cli_json("ls")["sessions"][0]["title"]) == before
    assert cli_json("search", "walruses")["sessions"] and cli_json("compact")["actions"] == []
    cli("resume", ID, "--print", "--in", ".")
    assert {path: path.read_bytes() for path in files} == files


@needs_fuse
def test_the_mount_and_the_python_interface_read_a_packed_session(tmp_path):
    log, data = idle_session("c")
    keep()
    log.unlink()
    with rolloutd.open(log) as opened, mounted(tmp_path / "mount"):
        assert opened.read() == next((tmp_path / "mount").rglob("c.jsonl")).read_bytes() == data


@pytest.mark.parametrize("change", ["grows", "begins anew", "is cut"])
def test_a_packed_session_that_changes_keeps_every_line_before_and_after_the_next_compact(change):
    log, data = idle_session("c")
    keep(free_after="1d" if change == "begins anew" else "off")
    write_log(log, {"grows": data + LATER, "begins anew": LATER, "is cut": b""}[change], 0)
    wanted = data if change == "is cut" else data + LATER
    for number in range(2):
        cli("restore", log, "-o", copy := Path.home() / f"copy-{number}")
        assert copy.read_bytes() == wanted
        cli("compact")
    assert archives()


def test_a_resumed_session_is_packed_again_with_no_second_copy():
    (log, data), _ = idle_session("c"), idle_session("other")
    keep()
    log.unlink()
    cli("resume", "c.jsonl", "--print")
    cli("compact")
    assert archives(), "it was only just restored"
    append(log, LATER)
    cli("compact")
    keep(pack_after="0s")
    assert in_tar() == ["c.jsonl", "other.jsonl"] and not archives()
    log.unlink()
    assert history(log) == data + LATER


def test_a_log_with_an_older_version_keeps_its_archive():
    log, data = idle_session("c")
    keep(pack_after="off")
    edited = write_log(log, data.replace(b'"c ', b'"edited '), 3 * DAY)
    keep(pack_after="off")
    keep()
    assert not packs() and history(log) == data + edited


def test_an_edit_that_keeps_the_size_and_the_date_is_not_freed_away():
    log, data = idle_session("c")
    keep()
    date = log.stat().st_mtime_ns
    log.write_bytes(edited := data.replace(b'"c ', b'"C '))
    os.utime(log, ns=(date, date))
    configure({"profile": "claude-code", "method": "vault", "free_after": "1d"})
    cli("compact", expect=None)
    assert log.read_bytes() == edited and edited in history(log)


def each_kill(home, *command, step=1):
    """Yield after the command has been killed at each of its changes in turn, and once more when it
    is done.
    """
    for index in each_time_afresh(home):
        try:
            with killed_at(index * step):
                cli(*command)
        except Crash:
            yield
        else:
            assert index > 3
            yield
            return


def test_a_kill_while_an_old_vault_is_migrated_loses_nothing(home):
    files = claude_session(idle_for=3 * DAY)
    keep(pack_after="off")
    clean_up(next(iter(files)))
    configure({"profile": "claude-code", "method": "vault"})
    for _ in each_kill(home, "compact"):
        assert {path: history(path) for path in files} == files
        cli("compact")
        assert (
            {path: history(path) for path in files} == files
            and not archives()
            and len(in_tar()) == len(files)
        )


def test_a_line_that_comes_while_a_session_is_packed_is_kept(home):
    log, data = idle_session("c")
    keep(pack_after="off")
    configure({"profile": "claude-code", "method": "vault"})

    def write_and_archive():
        append(log, LATER)
        acts.tail(editor_at(log, load_config(None).watches[0]))

    for index in each_time_afresh(home):
        with intercepted(point := Point(index, write_and_archive)):
            cli("compact")
        if not point.reached:
            break
        assert history(log) == data + LATER
    assert index > 5


def test_small_packs_are_merged_and_a_kill_loses_nothing(home):
    files = {}
    for number in range(4):
        for log in files:
            log.unlink(missing_ok=True)
        files |= dict([idle_session(f"s{number}")])
        keep() if number < 3 else None
    assert len(packs()) == 3
    for _ in each_kill(home, "compact"):
        assert {path: history(path) for path in files} == files
        cli("compact")
        assert in_tar() == sorted(each.name for each in files)
    assert len(packs()) == 1


def test_a_reader_goes_on_when_its_pack_is_replaced():
    (log, data), _ = idle_session("c"), idle_session("doomed")
    keep()
    log.unlink()
    with rolloutd.open(log) as opened:
        cli("rm", "doomed", "--yes")
        assert opened.read() == data


@pytest.mark.sweep
@pytest.mark.parametrize("command", ["rm", "redact"])
def test_rm_and_redact_leave_the_text_in_no_pack_even_after_a_kill(home, tmp_path, small_frames, command):
    others = dict(idle_session(f"s{n}", 20_000) for n in range(2))
    write_log(
        log := next(iter(others)).with_name("c.jsonl"), jsonl(claude_says("user", SECRET, "u")), 3 * DAY
    )
    keep(free_after="1d")
    (tmp_path / "key").write_text(SECRET)
    arguments = [command, log, "--yes", *["--secrets-from", tmp_path / "key"] * (command == "redact")]
    for _ in each_kill(home, *arguments, step=2):
        assert {path: history(path) for path in others} == others
        if files_that_hold(SECRET.encode()):
            cli(*arguments)
        assert files_that_hold(SECRET.encode()) == []
    assert {each.name for each in packs()[0].parent.iterdir()} == {
        packs()[0].name,
        f"{packs()[0].name}.parity",
    }


def test_on_a_full_disk_rm_and_redact_say_what_they_need_and_change_nothing(home, monkeypatch):
    write_log(home / ".claude/projects/-app/c.jsonl", jsonl(claude_says("user", SECRET, "u")), 3 * DAY)
    keep()
    before = snapshot(home)
    monkeypatch.setattr(disk, "free_space", lambda _: 5000)
    assert "needs 1.0 MiB" in cli("rm", "c", "--yes", expect=1).stderr
    assert "needs 1.0 MiB" in redact(SECRET, expect=1).stderr and snapshot(home) == before


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("size", [500, 100_000])
def test_parity_heals_a_pack(harm, size):
    log, data = idle_session("c", size)
    keep()
    log.unlink()
    run_pack_trials(log, data, harm, range(12))


@pytest.mark.parametrize("harm", ["a frame", "the end", "the list"])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_damage_beyond_parity_costs_one_frame_and_is_mended_from_the_agents_files(
    home, small_frames, harm, is_in_place
):
    files = dict(idle_session(f"s{n}", 20_000 + n, days=9 - n) for n in range(3))
    keep()
    without_parity(home)
    (pack,), (*safe, last) = packs(), files
    for each in safe if is_in_place else files:
        each.unlink()
    size = pack.stat().st_size
    os.truncate(pack, size - 5000) if harm == "the end" else overwrite(
        pack, 40 if harm == "the list" else size - 5000, bytes(50)
    )
    pack_format.forget_frames()
    damaged, said = pack.read_bytes(), cli("verify", expect=1).stderr
    assert pack.name in said and ("s2" in said) == (harm != "the list") and "s0" not in said
    assert all(history(each) == files[each] for each in safe)
    cli("rm", safe[0], "--yes", expect=1)
    for number in range(4):
        idle_session(f"more{number}", 20_000)
        cli("compact", expect=None)
    assert pack.read_bytes() == damaged
    cli("repair", safe[0])
    cli("verify")
    is_lost = harm != "the list" and not is_in_place
    last.unlink(missing_ok=True)
    assert (facts_for(last).is_stored and history(last) == files[last]) != is_lost
    assert not is_lost or (
        pack.with_name(f"{pack.name}.damaged").read_bytes() == damaged
        and ".damaged" in cli("doctor", expect=None).stdout
    )


def test_a_backup_heals_a_session_in_a_damaged_pack(home, tmp_path):
    log, data = idle_session("c", 20_000)
    keep(parity=False)
    backup = shutil.copytree(packs()[0].parents[1], tmp_path / "vault")
    log.unlink()
    overwrite(packs()[0], 5000, bytes(50))
    pack_format.forget_frames()
    cli("import", backup)
    cli("repair", log)
    assert history(log) == data and cli_json("verify")["ok"]


def test_a_session_in_a_damaged_pack_is_not_freed():
    log, data = idle_session("c", 20_000)
    keep(parity=False)
    overwrite(packs()[0], 5000, bytes(50))
    pack_format.forget_frames()
    configure({"profile": "claude-code", "method": "vault", "free_after": "1d"})
    assert "damaged" in cli("compact", expect=None).stderr and log.read_bytes() == data


def put_pack(data):
    path = packs()[0].with_name(f"00000002-{xxhash.xxh3_64_hexdigest(data)}.tar.zst")
    path.write_bytes(data)
    return path


def test_a_pack_of_a_later_version_is_named_and_left_alone(monkeypatch):
    idle_session("c")
    keep()
    (builder := Builder()).add(Member("home/.claude/projects/-app/future.jsonl"), LATER)
    with monkeypatch.context() as patch:
        patch.setattr(pack_format, "VERSION", 4)
        later = put_pack(data := b"".join(builder.finish()))
    said = cli("show", "future", expect=1).stderr
    assert later.name in said and "future.jsonl" in said and "Upgrade" in said
    for number in range(4):
        idle_session(f"more{number}")
        cli("compact", expect=None)
    cli("rm", "future", "--yes", expect=1)
    assert later.read_bytes() == data


@pytest.mark.parametrize(
    "name", ["home/.claude/projects/../../../out.jsonl", "/tmp/out.jsonl", "home/.claude/projects/a/.."]
)
def test_a_members_name_never_leads_out_of_our_folders(home, name):
    idle_session("c")
    keep()
    (builder := Builder()).add(Member(name), LATER)
    put_pack(b"".join(builder.finish()))
    cli("restore", "--all")
    assert [each["id"] for each in cli_json("ls")["sessions"]] == ["c"] and not list(
        home.parent.rglob("out.jsonl")
    )


def test_reading_all_sessions_decompresses_each_frame_once(monkeypatch, small_frames):
    files = dict(idle_session(f"s{n}", 9000 + n, days=3 + n * 7 % 12) for n in range(12))
    keep(free_after="1d")
    frames = len(pack_format.Pack(packs()[0]).frames)
    for command in (["grep", "s1"], ["verify"], ["index"]):
        pack_format.forget_frames()
        with counting(pack_format.Pack, "compressed") as read:
            cli(*command)
        assert len(read) == frames > 3 and len(files) == 12


def test_the_daemon_packs_old_sessions_without_archiving_them_first(home):
    (old, data), (migrated, _) = idle_session("old"), idle_session("migrated")
    configure({"profile": "claude-code", "method": "vault", "pack_after": "off"})
    cli("compact", migrated)
    configure({"profile": "claude-code", "method": "vault"})
    with daemon() as running:
        eventually(lambda: packs() and not archives())
        append(old, LATER)
        eventually(archives)
        assert running.status()["healthy"] and history(old) == data + LATER
    assert in_tar() == ["migrated.jsonl", "old.jsonl"]
