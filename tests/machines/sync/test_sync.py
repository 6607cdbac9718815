import json
import os
import random
import shutil
import subprocess
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rolloutd.archive.pack import Member
from rolloutd.config import default_config_path
from rolloutd.platform.lock import _held
from rolloutd.stores.shared.write import write_head, write_pieces
from tests.support.acts import cli
from tests.support.agent_homes import claude_session, codex_says, jsonl, rollout
from tests.support.cases import CASES
from tests.support.daemon import daemon, is_archived, patched
from tests.support.faults import Crash, killed_at
from tests.support.logs import DAY, age, append, write_log
from tests.support.machines import SESSION, Machine, turns
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.shared_folder import play
from tests.support.syncing import contents, holders, joining, level
from tests.support.waiting import eventually

HOST = os.uname().nodename.partition(".")[0][:40]


def test_the_first_sync_says_that_it_does_not_encrypt_and_asks(home, shared):
    machine = Machine(home.parent, home.name)
    assert "sync DIR" in machine.run("sync", expect=2).output
    assert "not encrypted" in machine.run("sync", shared, expect=2).output and not shared.exists()
    assert "never been backed up" in machine.run("status", expect=4).output
    machine.run("sync", shared, "--yes")
    assert "not encrypted" not in machine.run("sync", shared).output
    assert "Last backed up" in machine.run("doctor").output
    machine.run("sync", "--off")
    assert "sync_dir" not in default_config_path().read_text()
    assert "agent's folder" in machine.run("sync", home / ".claude", "--yes", expect=2).output


@pytest.mark.parametrize("case", CASES, ids=lambda each: each.agent)
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_new_home_restores_every_session_from_the_folder_alone(case, is_kept, home, shared):
    log, files = case.start()
    if is_kept:
        case.keep(log)
        case.afterwards(log)
    write_log(home / ".codex/auth.json", b"a login")
    cli("sync", shared, "--yes")
    shutil.rmtree(home)
    home.mkdir()
    cli("sync", shared, "--yes")
    cli("restore", "--all")
    restored = {path: path.read_bytes() for path in files if path.exists()}
    assert restored == (files if case.method in ("vault", "native") else {})
    assert files_that_hold(b"a login", [shared]) == []


def test_many_files_go_straight_into_packs_and_tar_opens_the_folder(here, there, tmp_path):
    files = {path: data for n in range(8) for path, data in claude_session(f"c{n}", 9 * DAY).items()}
    next(iter(files)).chmod(0o640)
    here.run("compact")
    level(here, there)
    assert not list(there.vault.rglob("*.delta.zst")) and there.report("verify")["ok"]
    there.run("restore", "--all")
    for pack in sorted(there.share.glob("*.tar.zst")):
        subprocess.run(["tar", "-xf", pack, "-C", tmp_path, "--transform", "s/^home/out/"], check=True)
    for top in (there.home, tmp_path / "out"):
        assert {each: (top / each.relative_to(here.home)).read_bytes() for each in files} == files
    assert (there.home / next(iter(files)).relative_to(here.home)).stat().st_mode & 0o777 == 0o640


def test_with_nothing_new_it_writes_nothing_and_one_turn_writes_little(here, there, shared):
    log = here.write(turns(*(random.Random(n).randbytes(500).hex() for n in range(500))))
    level(here, there)
    before = contents(shared)
    level(here, there)
    here.run("compact")
    here.run("sync")
    assert contents(shared) == before
    append(log, turns("more"))
    level(here, there)
    assert sum(len(data) for path, data in contents(shared).items() if before.get(path) != data) < 4000
    assert there.transcripts() == here.transcripts()


def test_many_small_packs_are_merged(here, there):
    log = here.write(turns(0))
    for number in range(1, 40):
        append(log, turns(number))
        here.run("sync")
    there.run("sync")
    assert len(os.listdir(here.share)) <= 18 and there.transcripts() == {SESSION: turns(*range(40))}


def test_a_file_larger_than_a_piece_arrives_whole(here, there, monkeypatch):
    monkeypatch.setattr("rolloutd.stores.shared.write._PIECE_SIZE", 1000)
    here.write(data := turns(*range(100)))
    level(here, there)
    assert there.transcripts() == {SESSION: data}


def test_a_conversation_goes_there_and_back_and_names_its_machine(here, there):
    ours = here.write(turns("walrus"))
    level(here, there)
    assert [each["machine"] for machine in (here, there) for each in machine.report("ls")["sessions"]] == [
        None,
        HOST,
    ]
    assert f"{HOST}:" in there.run("search", "walrus").output and f"from:{HOST}" in there.run("ls").output
    there.run("resume", "walrus", "--print")
    append(there.path(), turns(2))
    level(there, here)
    assert ours.read_bytes() == turns("walrus", 2)


def test_half_a_line_waits_until_it_is_whole(here, there):
    write_log(log := here.path(), turns(1, 2)[:-9], 0)
    level(here, there)
    assert there.transcripts() == {SESSION: turns(1)}
    append(log, turns(2)[-9:])
    level(here, there)
    assert there.transcripts() == {SESSION: turns(1, 2)}


def test_a_session_that_a_crash_left_torn_goes_on(here, there):
    log = here.write(torn := turns(1, 2)[:-9])
    level(here, there)
    assert there.transcripts() == {SESSION: torn}
    age(there.path(), DAY)
    append(log, turns(3))
    level(here, there)
    assert there.transcripts() == {SESSION: torn + turns(3)}


def test_a_file_that_was_cut_short_or_deleted_here_stays_in_the_folder(here, shared, tmp_path):
    (cut, data), (gone, other) = rollout("t1"), rollout("t2")
    here.run("sync")
    cut.write_bytes(data[:500])
    gone.unlink()
    here.run("sync")
    new = joining(Machine(tmp_path, "new"), shared)
    assert sorted(contents(new.home / ".codex/sessions").values()) == sorted([data, other])
    level(here, new)
    assert not gone.exists()


def test_a_thread_keeps_its_name_and_follows_into_the_archive(here, shared, tmp_path):
    log, _ = rollout()
    write_log(here.home / ".codex/session_index.jsonl", jsonl({"id": "t1", "thread_name": "Zebra"}))
    here.run("sync")
    (archived := here.home / ".codex/archived_sessions").mkdir()
    append(log.rename(archived / log.name), jsonl(codex_says("user", "more")))
    here.run("sync")
    (row,) = joining(Machine(tmp_path, "new"), shared).report("ls")["sessions"]
    assert row["title"] == "Zebra" and "archived_sessions" in row["path"]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_rewritten_note_replaces_the_old_one_but_not_a_different_one(here, there, in_place):
    note, theirs = (each.projects / "-app/memory/MEMORY.md" for each in (here, there))
    write_log(note, b"first\n", 3 * DAY)
    level(here, there)
    if in_place:
        there.run("restore", "--all")
    for days, text in ((2, b"the second\n"), (1, b"3\n")):
        write_log(note, text, days * DAY)
        here.run("sync")
    level(there, here)
    there.run("restore", "--all")
    assert contents(theirs.parent) == {theirs: b"3\n"} and contents(note.parent) == {note: b"3\n"}
    write_log(note, b"mine\n", 60)
    write_log(theirs, b"another one\n", 30)
    level(here, there)
    assert (note.read_bytes(), theirs.read_bytes()) == (b"mine\n", b"another one\n")


def test_notes_that_are_new_or_grow_without_a_newline_reach_the_agent(here, there):
    notes, theirs = (each.projects / "-app/memory" for each in (here, there))
    write_log(notes / "MEMORY.md", b"one", 2 * DAY)
    level(here, there)
    there.run("restore", "--all")
    write_log(notes / "MEMORY.md", b"one, and see new.md", DAY)
    write_log(notes / "new.md", b"two", DAY)
    here.run("sync")
    assert "Took in 2 files" in there.run("sync").output
    assert {path.name: data for path, data in contents(theirs).items()} == {
        "MEMORY.md": b"one, and see new.md",
        "new.md": b"two",
    }


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_folder_that_is_absent_or_empty_is_waited_for(here, shared, is_empty):
    here.write(turns(1))
    away = shared.rename(shared.with_name("away"))
    if is_empty:
        shared.mkdir()
    assert "Mount it" in here.run("sync", expect=1).output and "Mount it" in here.run("doctor").output
    assert shared.exists() == is_empty and contents(shared) == {}
    away.rename(shared)
    assert here.report("sync")["published"] == 1 and "Mount it" not in here.run("doctor").output


@pytest.mark.parametrize("harm", ["missing", "cut", "zeros", "link", "pipe"])
def test_a_share_that_is_half_transferred_is_waited_for(here, there, harm):
    here.write(data := turns(*range(50)))
    here.run("sync")
    whole = (pack := max(here.share.glob("*.tar.zst"))).read_bytes()
    pack.unlink()
    {
        "cut": lambda: pack.write_bytes(whole[:-40]),
        "zeros": lambda: pack.write_bytes(whole[:-200] + bytes(200)),
        "link": lambda: pack.symlink_to("/dev/zero"),
        "pipe": lambda: os.mkfifo(pack),
    }.get(harm, bool)()
    assert there.report("sync")["waiting"] and there.transcripts() == {}
    pack.unlink(missing_ok=True)
    pack.write_bytes(whole)
    assert not there.report("sync")["waiting"] and there.transcripts() == {SESSION: data}


def test_a_share_that_has_lost_a_pack_is_made_whole_by_its_machine(here, there):
    log = here.write(turns(1))
    here.run("sync")
    append(log, turns(2))
    here.run("sync")
    sorted(here.share.glob("*.tar.zst"))[-2].unlink()
    level(here, there)
    assert there.transcripts() == {SESSION: turns(1, 2)}


def test_a_pack_that_has_rotted_is_written_anew_within_a_day(here, there, fast_clock):
    here.write(turns(1))
    here.run("sync")
    pack = max(here.share.glob("*.tar.zst"))
    pack.write_bytes(pack.read_bytes()[:-60] + bytes(60))
    fast_clock.skipped += 2 * DAY
    assert "written anew" in here.run("sync", expect=3).output
    there.run("sync")
    assert there.transcripts() == {SESSION: turns(1)}


def test_names_in_a_share_never_lead_out_of_the_agents_sessions(here, shared):
    (share := shared / "forged-00000000").mkdir()
    names = ["home/.bashrc", "home/.claude/settings.json", "root/etc/a.jsonl"]
    pieces = [(Member(each, profile="claude-code"), b"forged\n") for each in names]
    pieces += [
        (Member(f"home/.codex/{each}", profile="codex"), b"forged\n")
        for each in ("config.toml", "sessions/a.sh")
    ]
    write_head(share, "t", write_pieces(share, pieces))
    here.run("sync")
    here.run("restore", "--all")
    assert files_that_hold(b"forged\n") == []
    (share / "rolloutd-share.json").write_text(json.dumps({"version": 2}))
    assert "later release" in here.run("sync", expect=3).output


@pytest.mark.parametrize("is_exact", [False, True], ids=["copied", "disk image"])
def test_a_cloned_home_does_not_write_under_its_twins_id(here, shared, tmp_path, monkeypatch, is_exact):
    if is_exact:
        monkeypatch.setattr("rolloutd.actions.sync.state._this_home", lambda: "the same")
    share = shared / here.report("sync")["machine"]
    twin = Machine(tmp_path, "twin")
    shutil.copytree(here.home, twin.home, symlinks=True, dirs_exist_ok=True)
    if is_exact:
        here.write(turns("ours"), str(uuid.uuid4()))
        here.run("sync")
    before = contents(share)
    twin.write(turns("the twin's"))
    assert twin.report("sync")["machine"] != share.name and contents(share) == before
    assert here.report("sync")["machine"] == share.name and here.transcripts() == twin.transcripts()


def test_a_disabled_agent_is_neither_published_nor_taken_in(here, there, shared):
    here.write(turns("walrus"))
    there.write(turns("tapir"), str(uuid.uuid4()))
    here.run("disable", "claude-code")
    level(here, there)
    assert not holders(shared, b"walrus") and files_that_hold(b"tapir") == []


def test_it_holds_no_lock_while_it_touches_the_folder(here, there, shared, monkeypatch):
    here.write(turns(1))
    there.write(turns(1, 2))
    there.run("sync")
    touches = []

    def watching(real):
        def call(path, *arguments, **options):
            if str(path).startswith(str(shared)):
                touches.append(set(_held.folders))
            return real(path, *arguments, **options)

        return call

    for owner, name in ((os, "open"), (os, "lstat"), (os, "stat"), (Path, "open")):
        monkeypatch.setattr(owner, name, watching(getattr(owner, name)))
    assert here.report("sync")["totals"]["extended"] == 1 and touches and not any(touches)


@pytest.mark.long
def test_a_kill_at_any_change_loses_nothing_and_the_next_run_finishes(tmp_path):
    for index in count(step=4):
        folder = tmp_path / f"folder-{index}"
        one, other = (joining(Machine(tmp_path, f"{name}-{index}"), folder) for name in "ab")
        one.write(turns(1, f"the key is {SECRET}"))
        level(one, other)
        append(one.path(), turns(2))
        with one.in_use():
            redact(SECRET)
        one.run("sync")
        with suppress(Crash), killed_at(index):
            other.run("sync")
            break
        level(other, one)
        assert one.transcripts() == other.transcripts() and len(os.listdir(folder)) == 2
        assert files_that_hold(under=[folder, other.home]) == []
    assert index > 20


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(6))
def test_three_machines_through_a_folder_whose_files_arrive_in_any_order(tmp_path, seed):
    play(tmp_path, seed, steps=60)


def test_the_service_syncs_by_itself(here, there):
    here.write(turns(1))
    with (
        here.in_use(),
        daemon(patched("import rolloutd.daemon.errands as e; e._SYNC_EVERY = e._SYNC_REST = 1")),
    ):
        eventually(lambda: there.run("sync") and there.transcripts())
        append(there.path(), turns(2))
        there.run("sync")
        eventually(lambda: here.path().read_bytes() == turns(1, 2))


def test_a_sync_that_hangs_holds_up_neither_tailing_nor_the_socket(here, tmp_path):
    here.path().parent.mkdir(parents=True)
    hanging = "import rolloutd.daemon.errands as e; e._LONGEST_AWAITED = 0.5"
    os.mkfifo(state := here.home / ".local/state/rolloutd/sync.json.pipe")
    state.replace(state.with_suffix(""))  # Reading it never ends, like reading from a lost mount.
    with here.in_use(), daemon(patched(hanging)) as running:
        eventually(lambda: "has been running" in str(running.status()["problems"]))
        write_log(here.path(), turns(1), 0)
        eventually(lambda: is_archived(here.path(), turns(1)))
