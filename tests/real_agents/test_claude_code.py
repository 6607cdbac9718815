import shutil

from tests.support.acts import cli, cli_json
from tests.support.real_programs import ClaudeCode

PROMPT = "Count.\nshell: seq 1 40000\ndelegate: Say hello."


def test_a_deleted_session_is_restored_and_resumes_with_the_same_request(model):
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
    cli("enable", "claude-code", "--yes")
    cli("compact")
    shutil.rmtree(claude.home / "projects")
    cli("restore", session)
    assert {each: each.read_bytes() for each in files} == files
    claude.say("And now?", "--resume", session)
    assert model.heard[-1] == before and "seq 1 40000" in str(before)


def test_the_title_and_the_tokens_are_what_the_model_saw(model):
    ClaudeCode(model).say(PROMPT)
    assert " ".join(PROMPT.split()) in [each["title"] for each in cli_json("ls")["sessions"]]
    totals, n = cli_json("usage")["totals"], len(model.heard)
    counted = [totals[each] for each in ("input", "cache_read", "cache_write", "output")]
    assert counted == [50 * n, 200 * n, 30 * n, 7 * n]
