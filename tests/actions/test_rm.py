import json
import os

import pytest

from tests.support.acts import archive_of, cli, cli_json
from tests.support.agent_homes import claude_session, rollout
from tests.support.logs import RECORDS, conversation, request, snapshot, write_log


@pytest.fixture
def source(folder):
    write_log(folder / "model-io-other.jsonl", [request(0, [{"role": "user", "content": "about leaky"}])])
    write_log(path := folder / "model-io-leaky.jsonl", conversation(20), idle_for=0)
    cli("compact", path)
    return path


def names(folder):
    return sorted(each.name for each in snapshot(folder))


@pytest.mark.parametrize("state", ["just written", "restored", "only an archive", "damaged", "repaired"])
def test_nothing_of_the_session_stays(source, state):
    if state == "restored":
        cli("restore", source)
    if state == "only an archive":
        source.unlink()
    if state in ("damaged", "repaired"):
        archive_of(source).write_bytes(archive_of(source).read_bytes()[:-20])
    if state == "repaired":
        cli("repair", source)
    cli("rm", "leaky", "--yes")
    assert names(source.parent) == [".rolloutd.deleted", "model-io-other.jsonl"]
    assert [(each["session"], each["rule"]) for each in cli_json("ls", "--deleted")["deleted"]] == [
        (source.name, "request")
    ]
    cli("rm", "leaky", "--yes", expect=1)  # and not the one whose title has that word


def test_it_asks_and_refuses_what_is_pinned_or_open(source):
    before = snapshot(source.parent)
    assert "message 0" in cli("rm", "leaky", expect=2).stdout
    assert cli_json("rm", "leaky", "--dry-run")["freed"] == 0
    with source.open("ab"):
        assert "Quit the agent" in cli("rm", "other", "leaky", "--yes", expect=1).stderr
    cli("pin", "leaky")
    assert "unpin" in cli("rm", "other", "leaky", "--yes", expect=1).stderr
    cli("unpin", "leaky")
    assert snapshot(source.parent) == before


def test_agents_that_need_their_files_are_left_alone(home):
    rollout()
    claude_session()
    cli("enable", "codex", "--yes")
    before = snapshot(home)
    assert "codex delete" in cli("rm", "t1", "--yes", expect=1).stderr
    assert "enable claude-code" in cli("rm", "c1", "--yes", expect=1).stderr
    assert snapshot(home) == before


@pytest.mark.parametrize("cleaned_up", [False, True])
def test_a_session_goes_from_the_vault_with_its_companions(home, cleaned_up):
    files = claude_session()
    cli("enable", "claude-code", "--yes")
    cli("compact")
    write_log(
        running := home / f".claude/sessions/{os.getpid()}.json", json.dumps({"sessionId": "c1"}).encode()
    )
    assert "has this session open" in cli("rm", "c1", "--yes", expect=1).stderr
    for each in [running, *list(files) * cleaned_up]:
        each.unlink()
    assert cli_json("rm", "c1", "--yes")["sessions"][0]["companions"] == 3
    assert names(home / ".claude") == [] and set(names(home / ".local")) == RECORDS
    assert len(cli_json("ls", "--deleted")["deleted"]) == 4


def test_only_sessions_go_whatever_lies_in_the_current_folder(source, home, monkeypatch):
    monkeypatch.chdir(home)
    for each in (home / "leaky", home / "notes.jsonl", source.with_name("thesis.docx")):
        each.write_text("mine")
        assert "no watched log" in cli("rm", each.relative_to(home), "--yes", expect=1).stderr
    (home / "link.jsonl").symlink_to(source)
    cli("rm", "link.jsonl", "--yes", expect=2)
    assert source.exists()


def test_a_pinned_session_s_companions_stay(home):
    transcript, subagent, *_ = files = claude_session()
    write_log(other := transcript.with_name("c2.jsonl"), files[transcript])
    cli("enable", "claude-code", "--yes")
    cli("compact")
    cli("pin", "c1")
    assert "pinned" in cli("rm", subagent, "--yes", expect=1).stderr
    other.with_suffix("").symlink_to("c1")
    cli("rm", "c2", "--yes")
    assert all(each.exists() for each in files) and not other.exists()
