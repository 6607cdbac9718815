"""In a fresh home, `service install` alone keeps every agent's sessions and bounds ZCode's folder."""

import json
import shutil

import pytest

from rolloutd.agents import AGENTS
from tests.support.acts import cli, cli_json
from tests.support.daemon import daemon, is_archived, is_rotated
from tests.support.logs import append, workload
from tests.support.real_programs import ClaudeCode, Copilot, Gemini, Pi, Qwen
from tests.support.waiting import eventually


def sessions(state):
    return {
        each["profile"] for each in cli_json("ls")["sessions"] if each["state"] == state and each["title"]
    }


def test_it_keeps_all_five_agents_and_a_growing_zcode_log(model, home, manager_calls):
    programs = {"claude-code": ClaudeCode(model)}
    programs["claude-code"].say("Count the walruses.")
    cli("service", "install")
    with daemon() as running:
        for kind in (Gemini, Qwen, Pi, Copilot):
            programs[kind.NAME] = kind(model)
            programs[kind.NAME].say("Count the walruses.")
        (log := AGENTS["zcode"].default_folder() / "model-io-sess_a.jsonl").parent.mkdir(parents=True)
        data = b"".join(lines := list(workload("zcode", 280)))
        for line in lines:
            append(log, line)
        eventually(lambda: is_archived(log, data) and is_rotated(log) and log.stat().st_size < 256 << 20)
        eventually(
            lambda: sessions("archived") == set(programs) and "catching up" not in cli("status").stdout
        )
        assert len(data) > 256 << 20 and running.folder()["max_dir_size"] == 2 << 30
        assert cli_json("status")["protected"]
    for program in programs.values():
        shutil.rmtree(program.home)
    assert sessions("kept") == set(programs)
    assert all(cli("grep", "-l", "walruses", "--agent", name).stdout for name in programs)


@pytest.mark.parametrize("kind", [Gemini, Qwen, Pi])
def test_it_finds_the_sessions_that_a_setting_or_the_sandbox_has_moved(model, home, kind):
    program = kind(model)
    file = program.home / "settings.json"
    moved = {Qwen: {"advanced": {"runtimeOutputDir": "~/out"}}, Pi: {"sessionDir": "~/out"}}.get(kind, {})
    file.write_text(json.dumps(json.loads(file.read_text() if file.exists() else "{}") | moved))
    program.environment |= {"SANDBOX": "sandbox-exec"} if kind is Gemini else {}
    program.say("Count the walruses.")
    (session,) = cli_json("ls")["sessions"]
    assert session["path"].startswith(str(home / (".cache" if kind is Gemini else "out")))
