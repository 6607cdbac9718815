"""What `rm` and `redact` take reaches the other machines and the folder, and nothing else does."""

import shutil
import uuid
from pathlib import Path

import pytest

from tests.support.agent_homes import codex_says, jsonl, rollout
from tests.support.logs import DAY, append, write_log
from tests.support.machines import SESSION, Machine, turns
from tests.support.secrets import SECRET, files_that_hold, redact
from tests.support.syncing import contents, holders, joining, level


def test_a_redaction_reaches_every_machine_and_the_folder(here, there, shared):
    here.write(turns(1, f"the key is {SECRET}"))
    level(here, there)
    there.write(turns(f"repeated: {SECRET}"), str(uuid.uuid4()))
    write_log(there.home / ".claude/history.jsonl", jsonl({"display": SECRET}))
    there.run("sync")
    redact(SECRET)
    assert "has not synced since" in here.run("sync").output and files_that_hold(under=[here.share]) == []
    level(there, here)
    assert files_that_hold(under=[shared, there.home]) == [] and here.transcripts() == there.transcripts()
    assert here.report("sync")["notes"] == []


def test_a_secret_goes_from_a_file_that_only_the_folder_still_has(here, shared):
    here.write(turns(f"the key is {SECRET}"))
    append(log := rollout()[0], jsonl(codex_says("user", SECRET)))
    here.run("sync")
    log.unlink()
    redact(SECRET)
    here.run("sync")
    assert files_that_hold(under=[shared]) == [] and holders(shared, b"question 19 of t1")


def test_a_removal_takes_the_copies_that_sync_made(here, there, shared):
    write_log(here.path().with_suffix("") / "tool-results/a.txt", b"walrus")
    here.write(turns("walrus"))
    level(here, there)
    there.run("restore", "--all")
    append(here.path(), turns(2))
    here.run("rm", SESSION, "--yes")
    level(here, there)
    assert files_that_hold(b"walrus", [shared, there.home]) == []


@pytest.mark.parametrize("case", ["written there", "continued there", "pinned there"])
def test_a_removal_never_takes_what_an_agent_wrote_elsewhere(here, there, shared, case):
    (there if case == "written there" else here).write(turns("walrus"))
    level(here, there)
    there.run("restore", "--all")
    append(there.path(), more := turns("tapir") * (case == "continued there"))
    if case == "pinned there":
        there.run("pin", SESSION)
    here.run("rm", SESSION, "--yes")
    level(here, there)
    assert here.transcripts() == {} and there.transcripts() == {SESSION: turns("walrus") + more}
    assert f"rolloutd rm {SESSION}" in there.run("status", expect=4).output.replace("\n", " ")
    assert bool(holders(shared, b"walrus")) == bool(more)


def test_a_session_that_was_taken_back_is_synced_again(here, there, shared, tmp_path):
    here.write(turns(1))
    level(here, there)
    backup = shutil.copytree(shared, tmp_path / "backup")
    here.run("rm", SESSION, "--yes")
    level(here, there)
    assert here.take(backup, "--with-removed") == ["added", "present"]
    level(here, there)
    assert here.transcripts() == there.transcripts() == {SESSION: turns(1)}


@pytest.mark.parametrize("case", ["diverged", "continued"])
def test_a_new_machine_gets_what_a_removal_has_left(here, there, shared, tmp_path, case):
    here.write(turns(1, "a") if case == "diverged" else turns(1))
    there.write(staying := turns(1, "b"))
    here.run("sync")
    here.run("rm", SESSION, "--yes")
    level(here, there)
    assert joining(Machine(tmp_path, "new"), shared).transcripts() == {SESSION: staying}


def test_a_rewind_reaches_the_other_machine_and_leaves_no_secret_in_the_folder(here, there, shared):
    def event(name):
        return jsonl({"type": "user.message", "data": {"content": name}, "id": name[:3], "timestamp": "2026"})

    log, start = Path(".copilot/session-state", SESSION, "events.jsonl"), event("one")
    here.run("enable", "copilot", "--yes")
    for days, rest in ((4, event(f"two {SECRET}")), (3, b""), (2, event("three")), (1, event("four"))):
        write_log(here.home / log, start + rest, days * DAY)
        here.run("compact")
        if not rest:
            redact(SECRET)
        level(here, there)
        there.run("restore", "--all")
        assert days == 4 or files_that_hold(under=[shared, there.home]) == []
    assert contents((there.home / log).parent) == {there.home / log: start + event("four")}


@pytest.mark.parametrize("ours", [b"port 5000\n", None], ids=["edited here", "removed here"])
def test_an_edit_that_keeps_a_notes_length_is_not_lost(here, there, ours):
    note, theirs = (each.projects / "-app/memory/MEMORY.md" for each in (here, there))
    write_log(note, b"port 3000\n", DAY)
    level(here, there)
    there.run("restore", "--all")
    write_log(theirs, b"port 4000\n", -1000)
    write_log(note, ours, -2000) if ours else here.run("rm", note, "--yes")
    level(here, there)
    assert theirs.read_bytes() == b"port 4000\n"
