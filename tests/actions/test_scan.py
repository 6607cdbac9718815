import base64
import random

import pytest

from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_session, rollout
from tests.support.logs import DAY, compact_json, conversation, snapshot, workload, write_log


def test_scan_says_why_files_are_large_and_what_compact_would_free(home, folder, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(home / "claw"))
    image = base64.b64encode(random.Random(1).randbytes(2 << 20)).decode()
    write_log(folder / "model-io-a.jsonl", workload("zcode", 60))
    write_log(home / ".magic-agent/sessions/b.jsonl", workload("magic-agent", 3000))
    write_log(home / ".pi-desktop/sessions/c.jsonl", compact_json({"data": image}) + b"\n")
    write_log(home / "claw/logs/cache-trace.jsonl", workload("zcode", 20))
    before = snapshot(home)
    found, text = {each["agent"]: each for each in cli_json("scan")["folders"]}, cli("scan").stdout
    assert snapshot(home) == before
    assert {agent: each["largest"][0]["cause"] for agent, each in found.items()} == {
        "ZCode": "repeated history",
        "magic-agent": "a growing string",
        "PI-Desktop": "embedded images",
        "OpenClaw": "repeated history",
    }
    assert (
        "Estimated" in text
        and "Next: rolloutd compact\n" in text
        and "Next: rolloutd offload ~/.pi-desktop/sessions\n" in text
    )
    assert "Next: rolloutd compact ~/claw/logs --recursive --profile generic" in text
    for agent in ("ZCode", "magic-agent"):
        done = cli_json("compact", found[agent]["path"])
        assert 0.8 < found[agent]["estimated_savings"] / (done["size_before"] - done["size_after"]) < 1.2


def test_scan_says_where_it_looked():
    text = cli("scan").stdout
    assert all(
        name in text for name in (".zcode", ".magic-agent", ".pi-desktop", ".codex", ".claude", ".openclaw")
    )


OTHERS = {
    ".openclaw/logs/cache-trace.jsonl": True,
    "app/.claude-trace/log.jsonl": True,
    ".openclaw/agents/main/sessions/s.jsonl": False,
    ".kimi-code/sessions/1/wire.jsonl": False,
    ".claude/debug/s.txt": False,
    ".zcode/cli/exec/1/stdout.log": False,
}


@pytest.mark.parametrize(("place", "may_be_compacted"), OTHERS.items())
def test_every_known_place_is_reported_with_advice_that_is_safe(home, place, may_be_compacted):
    write_log(home / place, workload("zcode", 20))
    for arguments in ([], [home]):
        (found,) = cli_json("scan", *arguments)["folders"]
        assert found["disk_size"] == pytest.approx((home / place).stat().st_size, abs=8192)
        assert bool(found["next"]) == may_be_compacted and (may_be_compacted or found["advice"])


def test_compact_refuses_a_folder_that_its_agent_needs(home):
    data = write_log(log := home / ".kimi-code/sessions/1/wire.jsonl", conversation(20))
    assert "needs this file" in cli("compact", log, "--profile", "generic", expect=1).stderr
    assert log.read_bytes() == data


def test_it_gives_the_command_to_opt_in_and_what_that_would_free():
    path, _ = rollout()
    write_log(path, workload("compactions", 1601), idle_for=8 * DAY)
    claude_session()
    codex, claude = cli_json("scan")["folders"]
    assert (codex["next"], claude["next"]) == (["rolloutd enable codex"], ["rolloutd enable claude-code"])
    cli("enable", "codex", "--yes")
    done = cli_json("compact")
    assert 1 / 1.5 < codex["estimated_savings_if_enabled"] / (done["size_before"] - done["size_after"]) < 1.5


def test_sessions_with_one_file_name_get_ids_that_differ(home):
    for run in ("run-1", "run-2"):
        write_log(home / "runs" / run / "events.jsonl", conversation(20))
    assert len(cli_json("compact", home / "runs", "--recursive", "--profile", "generic")["results"]) == 2
    ids = [each["id"] for each in cli_json("ls", home / "runs", "--recursive")["sessions"]]
    assert sorted(ids) == ["run-1/events", "run-2/events"]
