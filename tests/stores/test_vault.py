"""Claude Code's sessions, kept out of reach of its cleanup."""

import shutil
import time
from itertools import count
from pathlib import Path

import pytest

from rolloutd.stores.vault.mirrors import vault_folder
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl
from tests.support.daemon import configure, daemon, is_archived
from tests.support.faults import Crash, killed_at
from tests.support.logs import DAY, append, snapshot
from tests.support.waiting import eventually


def contents(folder):
    return {path: data for path, (data, _) in snapshot(folder).items()}


@pytest.fixture
def kept():
    files = claude_session(idle_for=20 * DAY)
    cli("enable", "claude-code", "--yes")
    cli("compact")
    return files


def test_nothing_is_written_in_claude_code_s_home(home):
    claude_session()
    before = snapshot(home / ".claude"), sorted((home / ".claude").rglob("*"))
    configure({"profile": "claude-code", "mode": "manage", "max_age": "1h"})
    cli("compact", expect=None)
    assert not Path(vault_folder()).exists()
    cli("enable", "claude-code", "--yes")
    cli("compact")
    cli("pin", "c1")
    assert (snapshot(home / ".claude"), sorted((home / ".claude").rglob("*"))) == before


def test_a_deleted_session_is_listed_searched_and_restored_whole(home, kept):
    assert "the vault is up to date" in cli("doctor", expect=None).stdout
    clean_up(transcript := next(iter(kept)))
    cli("compact")
    cli("prune", "--older-than", "1d", "--orphans", "--yes", expect=None)
    (row,) = cli_json("ls")["sessions"]
    assert (row["id"], row["state"], len(row["other_files"])) == ("c1", "kept", 3)
    assert "question 7 of c1" in cli("grep", "question 7").stdout and "question 7" in cli("show", "c1").stdout
    cli("restore", "c1")
    assert contents(home / ".claude") == kept
    assert all(path.stat().st_mtime > time.time() - 3600 for path in kept)
    append(transcript, more := jsonl(claude_says("user", "resumed", "u99")))
    cli("compact")
    assert history(transcript) == kept[transcript] + more


def test_restore_never_overwrites(home, kept):
    _, subagent, result, _ = kept
    result.unlink()
    subagent.write_bytes(b"newer\n")
    cli("restore", "--all")
    assert contents(home / ".claude") == kept | {subagent: b"newer\n"}


def test_the_vault_outlives_the_project_folder_and_the_opt_in(home, kept):
    shutil.rmtree(home / ".claude/projects")
    assert "restore" in cli("disable", "claude-code").stdout
    cli("restore", "--all")
    assert contents(home / ".claude") == kept
    assert "enable claude-code" in cli("doctor", expect=None).stdout


def test_a_restore_that_is_killed_never_leaves_a_transcript_without_its_side_files(kept):
    transcript = next(iter(kept))
    for index in count():
        clean_up(transcript)
        try:
            with killed_at(index):
                cli("restore", "c1")
            break
        except Crash:
            assert not transcript.exists() or all(path.exists() for path in kept)
    assert index > 8


def test_the_daemon_keeps_a_session_as_it_grows(home):
    cli("enable", "claude-code", "--yes")
    with daemon():
        transcript = next(iter(files := claude_session(idle_for=0)))
        eventually(lambda: all(is_archived(path, data) for path, data in files.items()))
        append(transcript, more := jsonl(claude_says("user", "later", "u99")))
        eventually(lambda: is_archived(transcript, files[transcript] + more))
        clean_up(transcript)
        cli("restore", "c1")
    assert contents(home / ".claude") == files | {transcript: files[transcript] + more}
