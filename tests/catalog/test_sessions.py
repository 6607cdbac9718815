"""Which files make a session, and which session a name means."""

import shutil

import pytest

from tests.support.acts import cli, cli_json, history, json_lines
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl, rollout
from tests.support.daemon import configure
from tests.support.logs import RECORDS, conversation, snapshot, write_log

ID = "3f2a1111-2222-4333-8444-555566667777"


def keep():
    cli("enable", "claude-code", "--yes")
    cli("compact")


def names_left(home):
    return {path.name for path in snapshot(home)} - {"config.toml", *RECORDS}


@pytest.fixture
def logs(tmp_path):
    folder = tmp_path / "logs"
    configure({"path": folder, "profile": "generic"})
    for count, name in enumerate(("run-1", "run-10", "old-run-1"), 10):
        write_log(folder / f"{name}.jsonl", conversation(count))
    cli("compact")
    return folder


@pytest.mark.parametrize("name", ["run-1", "run-1.jsonl", "logs/run-1"])
@pytest.mark.parametrize(
    "command", [["rm", "--yes"], ["unpin"], ["prune", "--before", "0s", "--yes"], ["cat"]]
)
def test_the_name_of_a_deleted_session_is_never_part_of_another(logs, name, command):
    cli("rm", "old-run-1" if name == "run-1" else "run-10", "run-1", "--yes")
    before = snapshot(logs)
    assert "was deleted" in cli(*command, name, expect=1).stderr and snapshot(logs) == before


def test_a_missing_file_is_never_deleted_as_part_of_another_name(logs):
    for each in logs.glob("run-1.jsonl*"):
        each.unlink()
    cli("rm", "run-1.jsonl", "--yes", expect=1)
    assert (logs / "old-run-1.jsonl").exists()


@pytest.mark.parametrize("archive_has_followed", [False, True])
def test_the_old_name_of_a_renamed_session_deletes_nothing(logs, archive_has_followed):
    (logs / "run-1.jsonl").rename(logs / "keeper.jsonl")
    if archive_has_followed:
        cli("compact")
    for name in ("run-1", logs / "run-1.jsonl"):
        result = cli("rm", name, "--yes", expect=None)
        assert result.exit_code and "renamed to keeper.jsonl" in result.stderr
    assert history(logs / "keeper.jsonl") == b"".join(conversation(10))
    assert cli_json("ls", "--deleted")["deleted"] == []


@pytest.mark.parametrize("moves", ["its project", "only its transcript"])
def test_a_session_that_has_moved_is_one_session(home, moves):
    old = next(iter(files := claude_session(ID)))
    keep()
    new = old.parent.with_name("-elsewhere") / old.name
    if moves == "its project":
        old.parent.rename(new.parent)
    else:
        new.parent.mkdir()
        old.rename(new)
    cli("compact")
    assert [each["path"] for each in cli_json("ls")["sessions"]] == [str(new)]
    assert len(json_lines("grep", "question 7 of")) == 1 and "question 7" in cli("show", ID).stdout
    assert "Nothing to restore" in cli("restore", "--all").stdout
    clean_up(new)
    cli("restore", ID)
    assert len(list(home.glob(f".claude/projects/*/{ID}.jsonl"))) == 1 and len(
        snapshot(home / ".claude")
    ) == len(files)
    assert "-home-me-app" in cli("rm", ID, "--yes").stdout and names_left(home) == set()


@pytest.mark.parametrize(
    "copy",
    [
        "{}.jsonl.superseded-1790000000000",
        "{}.orphaned-1790000000000-ab12.jsonl",
        "{}.sync-conflict-20261001-090000-ABCDEFG.jsonl",
        "{} (laptop's conflicted copy 2026-10-01).jsonl",
    ],
)
@pytest.mark.parametrize("name", [ID, "c1"])
def test_a_copy_beside_a_transcript_is_kept_and_named_by_rm(home, name, copy):
    transcript = next(iter(claude_session(name)))
    data = write_log(
        path := transcript.with_name(copy.format(name)), jsonl(claude_says("user", "only here", "x"))
    )
    keep()
    clean_up(transcript)
    path.unlink()
    assert [each["id"] for each in cli_json("ls")["sessions"]] == [name]
    assert cli("cat", json_lines("grep", "only here")[0]["id"]).stdout_bytes == data
    cli("restore", name)
    assert path.read_bytes() == data
    assert path.name in cli("rm", name, "--yes").stdout and names_left(home) == set()


def test_a_reverted_thread_has_its_thread_s_id():
    first, _ = rollout(ID, idle_for=9999)
    second, _ = rollout(f"{ID}_99990000-2222-4333-8444-555566667777", idle_for=0)
    (row,) = cli_json("ls")["sessions"]
    assert (row["id"], row["path"]) == (first.stem, str(second))
    assert (
        cli("cat", ID).stdout_bytes == second.read_bytes()
        and cli("cat", first).stdout_bytes == first.read_bytes()
    )


def test_rm_reaches_the_vault_after_it_is_disabled(home):
    claude_session()
    keep()
    cli("disable", "claude-code")
    cli("rm", "c1", "--yes")
    assert names_left(home) == set()


def test_side_files_that_outlived_their_transcript_go_by_its_id_and_one_by_its_path(home):
    transcript, subagent, *_ = claude_session(ID)
    transcript.unlink()
    write_log(subagent.with_name("agent-b.jsonl"), subagent.read_bytes())
    keep()
    cli("rm", subagent, "--yes")
    assert "b.txt" in names_left(home)
    cli("rm", ID, "--yes")
    assert names_left(home) == set()


def test_logs_of_one_name_in_other_folders_are_not_one_session(home):
    for project in ("-a", "-b"):
        write_log(last := home / f".claude/projects/{project}/plugin/events.jsonl", b"{}\n")
    keep()
    cli("rm", last, "--yes")
    assert len(list(home.glob(".claude/projects/*/plugin/events.jsonl"))) == 1


def test_a_linked_project_is_kept(home, tmp_path):
    transcript = next(iter(files := claude_session()))
    transcript.parent.symlink_to(shutil.move(transcript.parent, tmp_path / "disk2"))
    transcript.parent.with_name("-loop").symlink_to("..")
    keep()
    clean_up(transcript)
    cli("restore", transcript)
    assert {path: path.read_bytes() for path in files} == files and len(cli_json("ls")["sessions"]) == 1


def test_a_project_s_notes_come_back_with_it_but_not_one_by_one():
    project = next(iter(claude_session())).parent
    notes = [project / "memory" / name for name in ("MEMORY.md", "wrong.md")]
    for each in notes:
        write_log(each, b"# Notes\nlong\n")
    keep()
    notes[0].write_bytes(b"# Notes\n")
    notes[1].unlink()
    cli("compact")
    assert "Nothing to restore" in cli("restore", "--all").stdout and len(cli_json("ls")["sessions"]) == 1
    shutil.rmtree(project)
    cli("restore", "--all")
    assert notes[0].read_bytes() == b"# Notes\n"


@pytest.mark.parametrize("started_with_it", [False, True])
def test_a_shell_and_a_service_share_one_vault(home, monkeypatch, started_with_it):
    transcript = next(iter(files := claude_session()))
    for is_set in (started_with_it, not started_with_it):
        monkeypatch.setenv("XDG_DATA_HOME", str(home / "data") if is_set else "")
        keep()
        clean_up(transcript)
        assert history(transcript) == files[transcript]
    assert (home / "data").exists() == started_with_it != (home / ".local/share").exists()
