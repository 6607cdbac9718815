"""Whoever follows what `scan` and `enable` say gets what was promised, and comes to no harm."""

import gzip
import os
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from rolloutd.config import default_config_path
from rolloutd.errors import ConfigError
from tests.support.acts import cli, cli_json, history
from tests.support.agent_homes import claude_says, claude_session, clean_up, jsonl, rollout
from tests.support.daemon import configure
from tests.support.logs import DAY, age, append, conversation, noise, snapshot, workload, write_log
from tests.support.transcripts import TRANSCRIPT


def du(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024


def database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("create table logs(body text)")
        connection.executemany("insert into logs values(?)", [("a word\n" * n,) for n in range(700)])
    age(path, 30 * DAY)
    return path


def claude_code(home):
    for n in range(40):
        turns = (
            claude_says("user", noise(n * 99 + m, 900) + " again" * 300, f"u{m}") for m in range(n * n // 9)
        )
        append(next(iter(claude_session(f"c{n}"))), jsonl(*turns))


def codex(home):
    for n in range(30):
        rollout(f"t{n}", idle_for=8 * DAY if n % 3 else DAY)


def zcode(home):
    for n in range(4):
        write_log(
            home / f".zcode/cli/rollout/model-io-{n}.jsonl", workload("zcode", 25, n), 3 * 3600 if n else 0
        )


def pi_desktop(home):
    write_log(home / ".pi-desktop/sessions/a.jsonl", TRANSCRIPT * 4)


@pytest.mark.sweep
@pytest.mark.parametrize("fill", [claude_code, codex, zcode, pi_desktop])
def test_following_every_next_line_frees_what_was_said(home, fill):
    fill(home)
    (folder,) = cli_json("scan")["folders"]
    before, promised = du(home), folder["estimated_savings"] + folder["estimated_savings_if_enabled"]
    assert ("takes ~" in cli("scan").stdout) == (fill is claude_code) == (promised < 0)
    (command,) = (shlex.split(each.replace("~", str(home)))[1:] for each in folder["next"])
    said = cli(*command, *([] if command[0] == "compact" else ["--yes"])).stdout if fill is not zcode else ""
    planned = cli_json("compact", "--dry-run")
    cli("compact")
    freed = (
        before - du(home) + du(default_config_path().parents[1])
        if command[0] == "enable"
        else before - du(home)
    )
    assert freed == pytest.approx(promised, abs=before / 10)
    if fill is not pi_desktop:
        assert freed == pytest.approx(planned["size_before"] - planned["size_after"], abs=before / 10)
    assert ("takes about" in said, "frees about" in said) == (fill is claude_code, fill is codex)
    assert "cleanupPeriodDays" not in said + cli("doctor", expect=None).stdout + cli("scan").stdout


@pytest.mark.parametrize("kind", ["database", "gzip", "utf-16"])
def test_what_is_not_lines_of_text_is_never_shrunk(tmp_path, kind):
    path, text = tmp_path / "logs/a.jsonl", b"".join(conversation(40))
    if kind == "database":
        database(path)
    else:
        write_log(path, gzip.compress(text) if kind == "gzip" else text.decode().encode("utf-16"))
    before = snapshot(path.parent)
    assert "Next:" not in cli("scan", path).stdout
    assert "not lines of text" in cli("compact", path, "--profile", "generic", expect=1).stderr
    assert snapshot(path.parent) == before


NEEDED = {
    "Claude Code": jsonl(claude_says("user", "hi", "u0")),
    "Qwen Code": jsonl(
        {"uuid": "a", "parentUuid": None, "message": {"role": "user", "parts": [{"text": "hi"}]}}
    ),
    "pi": jsonl({"type": "session", "id": "a", "cwd": "/"}),
    "Copilot CLI": jsonl({"type": "session.start", "data": {}}),
    "Gemini CLI": jsonl({"sessionId": "a", "projectHash": "b"}),
}


@pytest.mark.parametrize("agent", NEEDED)
def test_no_advice_shrinks_a_copy_of_a_session_that_an_agent_resumes_from(tmp_path, agent):
    data = write_log(needed := tmp_path / "logs/a.jsonl", [NEEDED[agent], *workload("zcode", 20)])
    write_log(trace := tmp_path / "logs/trace.jsonl", workload("zcode", 20))
    (folder,) = cli_json("scan", needed.parent)["folders"]
    assert (
        folder["next"] == [f"rolloutd compact {trace} --profile generic"]
        and f"for {agent}." in folder["advice"]
    )
    assert cli_json("scan", needed)["folders"][0]["next"] == [] and needed.read_bytes() == data


def test_a_shared_key_does_not_make_one_agent_s_log_another_s(tmp_path):
    write_log(tmp_path / "a.jsonl", NEEDED["Qwen Code"])
    write_log(
        tmp_path / "b.jsonl", jsonl({"seq": 1}, {"at": 2}, {"kind": 3}, {"quoted": {"type": "session_meta"}})
    )
    profiles = {each["id"]: each["profile"] for each in cli_json("ls", tmp_path)["sessions"]}
    assert profiles == {"a": "qwen", "b": "generic"}


@pytest.mark.parametrize(
    ("agent", "variable", "place"),
    [
        ("OpenCode", "XDG_DATA_HOME", "opencode/opencode.db"),
        ("OpenClaw", "OPENCLAW_STATE_DIR", "agents/main/agent/openclaw-agent.sqlite"),
        ("Codex", "CODEX_HOME", "logs_2.sqlite"),
        ("Claude Code", "CLAUDE_CODE_TMPDIR", f"claude-{os.getuid()}/-app/c1/tasks/b.output"),
        ("Cline", "CLINE_DIR", "data/tasks/1/ui_messages.json"),
        ("Roo", "XDG_CONFIG_HOME", "Code/User/globalStorage/rooveterinaryinc.roo-cline/tasks/1/a.json"),
        ("Copilot CLI", "COPILOT_HOME", "session-state/1/session.db"),
        ("Kimi", "KIMI_CODE_HOME", "sessions/a/wire.jsonl"),
    ],
)
def test_scan_sees_a_place_however_it_is_named_and_promises_nothing(
    tmp_path, monkeypatch, agent, variable, place
):
    monkeypatch.setenv(variable, str(top := tmp_path / "moved"))
    path = database(top / place)
    for arguments in ([], [top], [path.parent], [path]):
        (found,) = cli_json("scan", *arguments)["folders"]
        assert (found["agent"], found["disk_size"], found["next"]) == (agent, du(path), [])
        assert found["advice"] and found["estimated_savings"] == found["estimated_savings_if_enabled"] == 0


@pytest.mark.parametrize(
    ("agent", "variable", "place"),
    [
        ("gemini", "GEMINI_CLI_HOME", ".gemini/tmp/app/chats/a.json"),
        ("qwen", "QWEN_RUNTIME_DIR", "projects/app/chats/a.jsonl"),
        ("pi", "PI_CODING_AGENT_SESSION_DIR", "a.jsonl"),
        ("copilot", "COPILOT_HOME", "session-state/1/events.jsonl"),
    ],
)
def test_scan_offers_only_the_vault_for_these_however_they_are_named(
    tmp_path, monkeypatch, agent, variable, place
):
    monkeypatch.setenv(variable, str(top := tmp_path / "moved"))
    path = database(top / place)
    for arguments in ([], [top], [path.parent], [path]):
        (found,) = cli_json("scan", *arguments)["folders"]
        assert (found["profile"], found["disk_size"], found["estimated_savings"]) == (agent, du(path), 0)
        assert {each.split(" --")[0] for each in found["next"]} == {f"rolloutd enable {agent}"}


def test_a_command_says_what_it_passes_over(home):
    claude_session()
    rollout()
    chat = home / ".kimi-code/sessions/app/a.json"
    write_log(chat, b'{"text": "tune the cache"}')
    said = cli("compact").stdout
    assert "1 session of Codex" in said and "enable claude-code" in said and "No sessions" not in said
    cli("enable", "codex", "--yes")
    said = cli("prune", "--before", "1d").stdout
    assert "1 session of Codex: no rule" in said and "1 session of Claude Code: no rule" in said
    assert "1 file not named like *.jsonl" in cli("grep", "cache", chat.parent, expect=1).stderr
    assert "1 subfolder" in cli("ls", chat.parents[1]).stderr
    assert "1 of Kimi" in cli("grep", "cache", expect=1).stderr and "1 of Kimi" in cli("usage").stderr
    cli("grep", "cache", chat)


def test_enable_writes_down_a_home_that_a_variable_names(home, monkeypatch):
    transcript = next(iter(files := claude_session()))
    (home / ".claude").rename(home / "work")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    assert "CLAUDE_CONFIG_DIR" in cli("enable", "claude-code", "--yes").stdout
    assert "Already" in cli("enable", "claude-code").stdout
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    usual = next(iter(claude_session("c2")))
    cli("compact")
    clean_up(moved := home / "work" / transcript.relative_to(home / ".claude"))
    assert history(moved) == files[transcript] and cli_json("ls", usual)["sessions"][0]["state"] == "raw"


def test_enable_says_that_it_lifts_a_mode():
    configure({"profile": "codex", "mode": "observe"})
    assert 'mode = "observe", which becomes' in cli("enable", "codex", "--dry-run").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("newline", "ending"), [("\n", ""), ("\r\n", "\r\n"), ("\r\n", "")])
def test_enable_keeps_a_file_as_it_was_saved(encoding, newline, ending):
    mine = newline.join(["[[watch]]", 'path = "~/traces"', 'profile = "generic"']) + ending
    (path := configure()).write_bytes(mine.encode(encoding))
    cli("enable", "claude-code", "--yes")
    text = path.read_bytes().decode(encoding)
    assert text.startswith(mine) and text.count("\n") == text.count(newline)
    assert "Already" in cli("enable", "claude-code").stdout


def test_a_configuration_in_utf_16_is_refused_and_left_as_it_is():
    (path := configure()).write_bytes(saved := '[[watch]]\nprofile = "zcode"\n'.encode("utf-16"))
    said = cli("enable", "claude-code", "--yes", expect=ConfigError.exit_code).stderr
    assert path.name in said and "Save the file as UTF-8" in said and path.read_bytes() == saved
