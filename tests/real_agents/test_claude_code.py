import json
import shutil
from pathlib import Path

import pytest

from rolloutd.archive.pack import Pack
from tests.support.acts import cli, cli_json
from tests.support.packs import keep, packs
from tests.support.real_programs import ClaudeCode
from tests.support.waiting import eventually

PROMPT = "Count.\nshell: seq 1 40000\ndelegate: Say hello."


@pytest.mark.parametrize(("is_freed", "pack_after"), [(False, "off"), (True, "off"), (True, "0s")])
def test_a_session_that_is_gone_is_restored_and_resumes_with_the_same_request(model, is_freed, pack_after):
    claude = ClaudeCode(model)
    session = claude.say(PROMPT)
    assert {"subagents", "tool-results"} <= {
        each.name for each in claude.home.glob(f"projects/*/{session}/*")
    }
    files = {
        each: each.read_bytes() for each in claude.home.glob(f"projects/*/{session}*/**/*") if each.is_file()
    }
    with claude.undone():
        claude.say("And now?", "--resume", session)
    before = model.heard[-1]
    keep(free_after="0s" if is_freed else "off", pack_after=pack_after)
    if not is_freed:
        shutil.rmtree(claude.home / "projects")
    assert not list(claude.home.glob(f"projects/*/{session}*"))
    cli("resume", session, "--print")
    assert {each: each.read_bytes() for each in files} == files
    claude.say("And now?", "--resume", session)
    assert model.heard[-1] == before and "seq 1 40000" in str(before)
    if pack_after != "off":
        cli("compact")
        cli("compact")
        names = [each.name for pack in packs() for each in Pack(pack).members]
        assert len(names) == len(set(names)) > 2 and not list(Path.home().rglob("*.delta.zst"))
        assert "And now?" in cli("show", session).stdout


def test_the_title_and_the_tokens_are_what_the_model_saw(model):
    ClaudeCode(model).say(PROMPT)
    assert " ".join(PROMPT.split()) in [each["title"] for each in cli_json("ls")["sessions"]]
    totals, n = cli_json("usage")["totals"], len(model.heard)
    counted = [totals[each] for each in ("input", "cache_read", "cache_write", "output")]
    assert counted == [50 * n, 200 * n, 30 * n, 7 * n]


def test_a_session_that_it_is_working_on_is_not_freed(model):
    claude = ClaudeCode(model)
    cli("enable", "claude-code", "--yes", "--free-after", "0s")
    started, go_on = claude.project / "started", claude.project / "go-on"
    prompt = f"Wait.\nshell: touch {started}; until [ -e {go_on} ]; do sleep 0.1; done"
    with claude.start("-p", prompt, "--allowedTools", "Bash") as running:
        running.stdin.close()
        try:
            eventually(lambda: started.exists() and list(claude.home.glob("projects/*/*.jsonl")))
            assert "free" not in [each["action"] for each in cli_json("compact")["actions"]]
        finally:
            go_on.touch()
    assert "free" in [each["action"] for each in cli_json("compact")["actions"]]


def test_it_rewinds_the_files_of_a_restored_session(model):
    claude = ClaudeCode(model)
    script = claude.project / "run.sh"
    session = claude.say(f"First.\nwrite: {script} the first version\nshell: chmod 755 {script}")
    claude.say(f"Second.\nwrite: {script} the second version", "--resume", session)
    assert script.read_text() == "the second version"
    lines = map(json.loads, next(claude.home.glob("projects/*/*.jsonl")).read_text().splitlines())
    turn = next(
        each["uuid"] for each in lines if each["type"] == "user" and "Second." in str(each["message"])
    )
    cli("enable", "claude-code", "--yes")
    cli("compact")
    for each in ("projects", "file-history"):
        shutil.rmtree(claude.home / each)
    cli("restore", session)
    claude.rewind(session, turn)
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("the first version", 0o755)
