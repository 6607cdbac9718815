"""One `service install` keeps every agent's sessions, and every command tells the truth about that."""

import json

import pytest

from rolloutd.config import default_config_path, load_config
from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_session, clean_up, rollout
from tests.support.daemon import configure, daemon, patched
from tests.support.logs import conversation, write_log
from tests.support.vault_agents import SESSIONS
from tests.support.waiting import eventually

VAULT_AGENTS = {"claude-code", *SESSIONS}
pytestmark = pytest.mark.usefixtures("manager_calls")


def kept_agents():
    return {each.profile.name for each in load_config(None).watches if each.method == "vault"}


def at_risk(command="status", expect=0):
    return [each["profile"] for each in cli_json(command, expect=expect)["agents"] if each["at_risk"]]


def is_archived(log):
    return [each["state"] for each in cli_json("ls", log)["sessions"]] == ["archived"]


def test_one_install_keeps_the_agents_that_are_here_and_those_that_come_later():
    files = claude_session()
    cli("service", "install", "--dry-run")
    assert not default_config_path().exists()
    cli("service", "install")
    with daemon():
        logs = [next(iter(each)) for each in (files, *(write() for write in SESSIONS.values()))]
        eventually(lambda: all(map(is_archived, logs)))
        assert cli("status").stdout.startswith("Protected") and at_risk() == []
        assert "Protected: the sessions of Claude Code" in cli("service", "install").stdout
    clean_up(logs[0])
    assert cli("cat", logs[0]).stdout_bytes == files[logs[0]]


def test_install_changes_no_agents_folder_and_respects_disable():
    cli("disable", "pi")
    cli("service", "install")
    assert kept_agents() == VAULT_AGENTS - {"pi"}
    assert not any(each.frees or each.method == "native" for each in load_config(None).watches)
    cli("disable", "qwen")
    text = default_config_path().read_text()
    cli("service", "install")
    assert default_config_path().read_text() == text
    cli("enable", "pi", "--yes")
    assert kept_agents() == VAULT_AGENTS - {"qwen"}


def test_install_respects_a_disable_from_release_0_2():
    claude_session()
    configure({"profile": "claude-code", "method": "vault"})
    cli("compact")
    configure({"profile": "claude-code"}, {"profile": "gemini"})
    cli("service", "install")
    assert kept_agents() == VAULT_AGENTS - {"claude-code"}


def test_install_keeps_the_usual_home_beside_the_one_that_a_variable_names(home, monkeypatch):
    claude_session()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    cli("service", "install")
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    kept = {each.path for each in load_config(None).watches if each.method == "vault"}
    assert {home / "work/projects", home / ".claude/projects"} <= kept


def test_status_and_doctor_lead_with_what_can_be_lost(folder):
    claude_session()
    rollout()
    SESSIONS["pi"]()
    write_log(folder / "model-io-a.jsonl", conversation(3))
    assert cli("status", expect=4).stdout.startswith("Not protected: the service is not running")
    assert at_risk(expect=4) == at_risk("doctor") == ["zcode", "claude-code"]
    with daemon():
        for said in (cli("status").stdout, cli("doctor").stdout):
            assert said.startswith("Not protected: sessions of Claude Code can be lost")
            assert "rolloutd enable claude-code" in said and "does not exist" not in said
            assert [line for line in said.splitlines() if "Copilot" in line or "Qwen" in line] == [
                "  Not installed: magic-agent, PI-Desktop, Gemini CLI, Qwen Code and Copilot CLI."
            ]
        cli("enable", "claude-code", "--yes")
        eventually(lambda: cli_json("status")["protected"])
        assert cli_json("doctor")["protected"]


def test_a_home_that_the_daemon_does_not_know_is_not_protected(home, monkeypatch):
    cli("service", "install")
    with daemon():
        (home / "work/projects").mkdir(parents=True)
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
        assert "not kept in ~/work/projects" in cli("status").stdout and at_risk() == ["claude-code"]


def test_the_daemon_follows_a_setting_that_is_made_while_it_runs(home):
    cli("service", "install")
    with daemon(patched("import rolloutd.daemon.service as s; s.RESCAN_EVERY = 0.2")):
        log, *_ = SESSIONS["qwen"]()
        (home / ".qwen").rename(home / "out")
        (home / ".qwen").mkdir()
        (home / ".qwen/settings.json").write_text(json.dumps({"advanced": {"runtimeOutputDir": "~/out"}}))
        eventually(lambda: is_archived(home / "out" / log.relative_to(home / ".qwen")))
        (home / ".qwen/settings.json").write_text(json.dumps({"advanced": {"runtimeOutputDir": ".qwen"}}))
        assert "runtimeOutputDir" in cli("status").stdout and at_risk() == ["qwen"]
