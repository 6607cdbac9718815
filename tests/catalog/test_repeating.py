"""Whatever named a session for `rm` never names another once that one is gone."""

import pytest

from tests.support import vault_agents as made
from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_says, claude_session, jsonl
from tests.support.daemon import configure
from tests.support.logs import conversation, snapshot, write_log
from tests.support.vault_agents import ID, OTHER_ID

SESSIONS = {"claude-code": claude_session, **made.SESSIONS}


def assert_repeating_is_harmless(home, name):
    cli("rm", name, "--yes")
    before = snapshot(home)
    assert "was deleted" in cli("rm", name, "--yes", expect=1).stderr and snapshot(home) == before


def titled(text):
    return jsonl(claude_says("user", text, "u"))


@pytest.mark.parametrize("agent", SESSIONS)
@pytest.mark.parametrize("name", [ID, ID[:8], ID[:4]])
def test_an_id_does_not_fall_to_a_title_or_to_a_subagent(home, agent, name):
    SESSIONS[agent](ID)
    other, subagent, *_ = claude_session(OTHER_ID)
    write_log(other, titled(f"why did {ID} crash"))
    write_log(subagent.with_name(f"agent-a9{ID[:8]}d0.jsonl"), titled("look into it"))
    write_log(subagent.with_name(f"{ID}.jsonl"), titled("and into this"))
    configure(*({"profile": each, "method": "vault"} for each in {agent, "claude-code"}))
    cli("compact")
    assert_repeating_is_harmless(home, name)
    assert [each["id"] for each in cli_json("ls")["sessions"]] == [OTHER_ID]


def test_nor_does_it_for_a_command_that_only_reads(home):
    claude_session(ID)
    write_log(next(iter(claude_session(OTHER_ID))), titled(f"why did {ID} crash"))
    cli("enable", "claude-code", "--yes")
    cli("rm", ID, "--yes")
    assert not cli("show", ID[:8], expect=1).stdout


@pytest.fixture
def runs(home):
    configure({"path": home / "logs", "profile": "generic", "recursive": True})
    write_log(home / "logs/run-1/events.jsonl", conversation(3))
    write_log(home / "logs/run-2/events.jsonl", jsonl({"role": "user", "content": "run-1 again"}))
    cli("compact")
    return home / "logs"


@pytest.mark.parametrize("name", ["run-1/events", "run-1", "run-1/events.jsonl"])
def test_an_id_with_a_folder_does_not_fall_to_a_title(home, runs, name):
    assert_repeating_is_harmless(home, name)


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_file_s_name_does_not_fall_to_a_namesake(home, runs, monkeypatch, is_watched):
    folder = runs / "run-1" if is_watched else (runs / "run-1").rename(home / "elsewhere")
    monkeypatch.chdir(folder)
    assert_repeating_is_harmless(home, "events.jsonl")
    monkeypatch.chdir(home)
    cli("rm", "events", "--yes")  # which `ls` now calls the other


def test_an_id_does_not_fall_to_a_file_with_that_stem(home):
    configure({"path": home / "logs", "profile": "generic", "pattern": "*json*"})
    for name in ("job.jsonl", "job.ndjson"):
        write_log(home / "logs" / name, conversation(3))
    assert_repeating_is_harmless(home, "job")


def test_rm_means_the_session_that_show_does(home, tmp_path):
    write_log(imported := tmp_path / "runs/build.jsonl", jsonl({"role": "user", "content": "imported"}))
    cli("compact", imported, "--profile", "generic")
    configure({"path": home / "logs", "profile": "generic"})
    write_log(home / "logs/rebuild-7.jsonl", titled("precious"))
    cli("import", imported.parent)
    assert "imported" in cli("show", "build").stdout
    assert_repeating_is_harmless(home, "build")
    assert [each["id"] for each in cli_json("ls")["sessions"]] == ["rebuild-7"]


def test_a_whole_id_that_only_starts_like_a_gemini_chat_s_is_not_that_chat(home):
    files = made.gemini_session()
    cli("enable", "gemini", "--yes")
    cli("rm", ID[:-1] + "f", "--yes", expect=1)
    assert all(each.exists() for each in files)
