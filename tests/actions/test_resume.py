import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.acts import cli, process
from tests.support.agent_homes import clean_up
from tests.support.chats import claude_chat, codex_chat, keep_everything, numbers, project_folder, whole_id
from tests.support.terminal import Terminal


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Stand-ins for the agents, which note where and how they were run."""
    (folder := tmp_path / "bin").mkdir()
    note = "[os.getcwd(), os.path.basename(sys.argv[0]), *sys.argv[1:]]"
    for name in ("claude", "codex"):
        (folder / name).write_text(
            f"#!{sys.executable}\nimport json, os, sys\n"
            f"print(json.dumps({note}), file=open({str(tmp_path / 'calls')!r}, 'a'))\n"
            "print('codex-cli 0.177.3')\n"
        )
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def calls():
        made = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        return [each for each in made if "--version" not in each]

    return calls


def deleted_chat(*arguments, **options):
    data = (path := claude_chat(*arguments, **options)).read_bytes()
    keep_everything()
    clean_up(path)
    return path, data


def test_two_words_restore_a_session_and_start_its_agent_in_its_folder(calls):
    claude_chat(2, "An invoice")
    path, data = deleted_chat(1, "Swiss invoices")
    assert process("resume", "swiss", "invoice", "--", "--model", "opus").returncode == 0
    assert calls() == [[str(project_folder("shop")), "claude", "--resume", whole_id(1), "--model", "opus"]]
    assert path.read_bytes() == data


def test_a_compressed_thread_stays_so_and_an_archived_one_is_unarchived_first(calls):
    path = codex_chat(1, "walrus " * 9000, folder="archived_sessions")
    keep_everything()
    assert process("resume", whole_id(1)[:8]).returncode == 0
    assert [each[1:] for each in calls()] == [
        ["codex", verb, whole_id(1)] for verb in ("unarchive", "resume")
    ]
    assert not path.exists()


def test_several_matches_are_an_error_in_a_pipe_and_a_choice_at_a_terminal(calls):
    claude_chat(1, "walrus walrus")
    claude_chat(2, "Something else", "a walrus")
    refusal = cli("resume", "walrus", expect=2).stderr
    assert whole_id(1) in refusal and whole_id(2) in refusal
    with Terminal("resume", "walrus") as terminal:
        terminal.expect("Something else")
        terminal.type("\x1b[B\r")
        terminal.wait()
    assert [each[-1] for each in calls()] == [whole_id(2)]


def test_a_missing_agent_or_project_is_named_before_anything_changes(calls, monkeypatch):
    path, _ = deleted_chat(1, "walrus")
    shutil.rmtree(gone := project_folder("shop"))
    refusal = cli("resume", "walrus", expect=1).stderr
    assert str(gone) in refusal and "--in" in refusal
    with monkeypatch.context() as changed:
        changed.setenv("PATH", "")
        refusal = cli("resume", "walrus", "--in", project_folder("moved"), expect=1).stderr
    assert "claude" in refusal and "--print" in refusal and not path.exists()
    assert "rolloutd grep" in cli("resume", "narwhal", expect=1).stderr
    process("resume", "walrus", "--in", project_folder("moved"), check=True)
    assert calls()[0][0] == str(project_folder("moved"))


@pytest.mark.parametrize("name", ["it's $(touch owned) `touch owned`; x", "a\nb\x1b[2J", "数据 库"])
def test_a_folders_name_stays_text_in_the_printed_command(calls, name, tmp_path):
    path, data = deleted_chat(1, "walrus", project=name)
    printed = cli("resume", "--print", "walrus").stdout
    assert printed[:-1].isprintable() and path.read_bytes() == data
    subprocess.run(["bash", "-c", printed], cwd=tmp_path, check=True)
    assert calls() == [[str(project_folder(name)), "claude", "--resume", whole_id(1)]]
    assert not list(tmp_path.rglob("owned"))


def test_a_project_that_has_moved_is_found_by_its_new_folder(home):
    claude_chat(1, "walrus", project="old")
    moved = project_folder("old").rename(home / "code/new")
    assert numbers("ls", "--project", moved) == []
    cli("resume", "walrus", "--in", moved, "--print")
    assert numbers("ls", "--project", moved) == numbers("search", "walrus", "--project", moved) == [1]
