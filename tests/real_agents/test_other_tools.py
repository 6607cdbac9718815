"""ccusage counts the same, and the agents see the same sessions, whatever rolloutd has done to the files."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json
from tests.support.logs import DAY, age
from tests.support.real_programs import INSTALLED_IN, ClaudeCode, Codex, Copilot, Gemini, Pi, Qwen

PROMPT = "Count the walruses.\nshell: seq 1 40\ndelegate: Say hello."


def ccusage():
    program = next(Path(INSTALLED_IN).glob("node_modules/@ccusage/*/bin/ccusage"))
    output = subprocess.check_output(
        [program, "daily", "--json", "--offline"], env={"HOME": os.environ["HOME"]}
    )
    return json.loads(output)


def shrink(agent):
    cli("enable", agent, "--yes", *(() if agent == "codex" else ("--free-after", "0s")))
    cli("compact", "--idle-after", "0s")
    assert {each["state"] for each in cli_json("ls")["sessions"]} <= {"freed", "compressed"}


@pytest.mark.parametrize(
    ("agent", "kind"),
    {
        "claude-code": ClaudeCode,
        "codex": Codex,
        "gemini": Gemini,
        "qwen": Qwen,
        "pi": Pi,
        "copilot": Copilot,
    }.items(),
)
def test_ccusage_gives_the_same_totals_before_after_and_once_restored(model, agent, kind):
    program = kind(model)
    first = program.say(PROMPT)
    program.say(*(("fork", first) if agent == "codex" else ()), "Count the seals.")
    if agent == "copilot":
        program.say("And now?", "--continue")
    before = ccusage()
    assert before["totals"]["totalTokens"] > 0
    shrink(agent)
    assert ccusage() == before
    cli("restore", "--all")
    assert ccusage() == before


def test_codex_lists_the_same_threads_beside_the_counts(model):
    codex = Codex(model)
    threads = {codex.say(each) for each in ("One.", "Two.")}
    shrink("codex")
    for each in codex.home.glob("state_*.sqlite*"):  # So that it reads its folders again.
        each.unlink()
    with codex.app_server() as call:
        assert {each["id"] for each in call("thread/list", sourceKinds=["exec"])["data"]} == threads


@pytest.mark.parametrize("is_restored", [False, True])
def test_claude_code_continues_the_session_that_it_would_have(model, is_restored):
    claude = ClaudeCode(model)
    old, recent = claude.say("An old one."), claude.say("A recent one.")
    for session, days in {old: 20, recent: 2}.items():
        age(next(claude.home.glob(f"projects/*/{session}.jsonl")), days * DAY)
    cli("enable", "claude-code", "--yes", "--free-after", "14d")
    assert "free" in [each["action"] for each in cli_json("compact")["actions"]]
    if is_restored:
        cli("restore", "--all")
    assert claude.say("And now?", "--continue") == recent


@pytest.mark.parametrize(
    ("kind", "latest"),
    [
        (Gemini, ("--resume", "latest")),
        (Qwen, ("--continue",)),
        (Pi, ("--continue",)),
        (Copilot, ("--continue",)),
    ],
)
def test_no_other_agent_takes_a_file_of_counts_for_its_latest_session(model, kind, latest):
    program = kind(model)
    program.say("Count the seals.")
    shrink(program.NAME)
    program.say("Count the walruses.")
    for each in (each for each in program.home.rglob("*") if "rolloutd-usage" in str(each)):
        age(each, -60)
    program.say("And now?", *latest)
    assert "walruses" in program.conversation()
    assert kind is not Copilot or len(program.call(("session.list", {}))["sessions"]) == 1
