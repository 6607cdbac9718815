import json

import pytest

from tests.support.acts import cli
from tests.support.real_programs import ClaudeCode, Codex, Copilot, Gemini, Pi, Qwen
from tests.support.secrets import SECRET, files_that_hold, redact


def redact_and_check_its_report(program):
    """Returns the files that are said to be left, which must be all that are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", program.environment["TMPDIR"])
        result = redact(SECRET, "--json", expect=None)
    left = sorted(each["path"] for each in json.loads(result.stdout)["left"])
    assert left == sorted(map(str, files_that_hold())) and result.exit_code == (3 if left else 0)
    return left


def test_claude_code_resumes_a_redacted_session(model):
    claude = ClaudeCode(model)
    session = claude.say(f"Use {SECRET}.\nshell: seq 1 40000; echo {SECRET}\ndelegate: Repeat {SECRET}.")
    cli("enable", "claude-code", "--yes")
    cli("compact")
    assert len(files_that_hold()) >= 6
    assert redact_and_check_its_report(claude) == []
    claude.say("And now?", "--resume", session)
    assert "Use REDACTED***" in str(model.heard[-1]) and SECRET not in str(model.heard[-1])


def test_codex_resumes_a_fork_of_a_redacted_and_compressed_ancestor(model):
    codex = Codex(model)
    ancestor = codex.say(f"Use {SECRET}.\nshell: echo {SECRET}")
    fork = codex.say("fork", ancestor, "The fork's own turn.")
    cli("enable", "codex", "--yes")
    cli("compact", "--idle-after", "0s")
    assert codex.rollouts(ancestor)[0].suffix == ".zst"
    left = redact_and_check_its_report(codex)
    assert left and all(".sqlite" in each for each in left)
    codex.say("resume", fork, "And now?")
    heard = str(model.heard[-1])
    assert "Use REDACTED***" in heard and "The fork's own turn" in heard and SECRET not in heard


@pytest.mark.parametrize("kind", [Gemini, Qwen, Pi, Copilot])
def test_the_other_agents_resume_a_redacted_session(model, kind):
    program = kind(model)
    program.say(f"Use {SECRET} for the walruses.\nshell: seq 1 40000; echo {SECRET}")
    cli("enable", program.NAME, "--yes")
    cli("compact")
    assert all(".db" in each for each in redact_and_check_its_report(program))
    model.heard.clear()
    assert program.resume_through_rolloutd("walruses", "--", *program.arguments("And now?")).wait(120) == 0
    assert "Use REDACTED***" in program.conversation() and SECRET not in str(model.heard)
