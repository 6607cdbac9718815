import re
import shutil
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json
from tests.support.real_programs import ClaudeCode, Codex, Copilot, Gemini, Pi, Qwen


def test_claude_code_resumes_an_imported_session_in_a_project_at_another_path(model, tmp_path):
    claude = ClaudeCode(model)
    claude.say("Round the Swiss invoices.\nshell: seq 1 400")
    cli("enable", "claude-code", "--yes")
    cli("compact")
    vault = shutil.move(Path.home() / ".local/share/rolloutd/vault", tmp_path / "their vault")
    for each in (claude.home / "projects", Path.home() / ".local/state"):
        shutil.rmtree(each)
    folder = claude.project.rename(claude.project.with_name("elsewhere"))
    cli("import", vault)
    assert claude.resume_through_rolloutd("swiss", "--in", folder, "--", "-p", "And now?").wait(120) == 0
    assert all(each in str(model.heard[-1]) for each in ("Round the Swiss", "399", "And now?", str(folder)))


def test_claude_code_resumes_both_sides_of_a_session_that_diverged(model, tmp_path):
    claude = ClaudeCode(model)
    session = claude.say("The start.")
    with claude.undone():
        claude.say("Their walrus.", "--resume", session)
        shutil.copytree(claude.home / "projects", tmp_path / "backup/.claude/projects")
    claude.say("Our penguin.", "--resume", session)
    assert cli_json("import", tmp_path / "backup")["totals"]["diverged"] == 1
    for own, other in (("walrus", "penguin"), ("penguin", "walrus")):
        assert claude.resume_through_rolloutd(own, "--", "-p", "And now?").wait(120) == 0
        heard = str(model.heard[-1])
        assert "The start." in heard and own in heard and other not in heard


def test_codex_resumes_an_imported_thread_and_one_that_has_grown_elsewhere(model, tmp_path):
    codex = Codex(model)
    known = codex.say("The start.")
    with codex.undone():
        codex.say("resume", known, "Their walrus.")
        new = codex.say("Their penguin.")
        shutil.copytree(codex.home / "sessions", tmp_path / "backup/.codex/sessions")
    cli("enable", "codex", "--yes")
    cli("import", tmp_path / "backup")
    for thread, word in ((known, "walrus"), (new, "penguin")):
        codex.say("resume", thread, "And now?")
        assert word in str(codex.conversation())


def test_claude_code_resumes_turns_that_its_next_turn_has_stranded(model):
    claude = ClaudeCode(model)
    session = claude.say("The start.")
    (log,) = claude.home.glob(f"projects/*/{session}.jsonl")
    start = log.read_bytes()
    with claude.undone():
        claude.say("Their walrus.", "--resume", session)
        theirs = log.read_bytes()
    claude.say("Our penguin.", "--resume", session)
    log.write_bytes(theirs + log.read_bytes().removeprefix(start))
    assert_each_side_resumes(claude, ["-p", "And now?"])


def assert_each_side_resumes(program, arguments):
    for own, other in (("walrus", "penguin"), ("penguin", "walrus")):
        program.model.heard.clear()
        assert program.resume_through_rolloutd(own, "--", *arguments).wait(120) == 0
        heard = next(each for each in map(str, program.model.heard) if "And now?" in each)
        assert "The start." in heard and own in heard and other not in heard


def test_codex_resumes_the_other_side_of_a_thread_that_diverged(model, tmp_path):
    codex = Codex(model)
    thread = codex.say("The start.")
    with codex.undone():
        codex.say("resume", thread, "Their walrus.")
        shutil.copytree(codex.home / "sessions", tmp_path / "backup/.codex/sessions")
    codex.say("resume", thread, "Our penguin.")
    cli("enable", "codex", "--yes")
    cli("import", tmp_path / "backup")
    for own, other in (("walrus", "penguin"), ("penguin", "walrus")):
        codex.say("resume", cli("resume", own, "--print").stdout.split()[-1], "And now?")
        heard = str(codex.conversation())
        assert "The start." in heard and own in heard and other not in heard


@pytest.mark.parametrize("kind", [Gemini, Qwen, Pi, Copilot])
def test_the_other_agents_resume_both_sides_of_a_session_that_diverged(model, tmp_path, kind):
    program = kind(model)
    program.say("The start.")
    (row,) = cli_json("ls")["sessions"]
    session = re.search(r'"(?:sessionId|id)": ?"([^"]+)"', Path(row["path"]).read_text())[1]
    with program.undone():
        program.say("Their walrus.", program.RESUME, session)
        shutil.copytree(
            program.home, tmp_path / "backup" / program.home.relative_to(Path.home()), symlinks=True
        )
    program.say("Our penguin.", program.RESUME, session)
    cli("import", tmp_path / "backup")
    assert_each_side_resumes(program, program.arguments("And now?"))
