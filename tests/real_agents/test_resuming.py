import os
import select
import shutil
import termios
import time

import pytest
import tomlkit

from tests.support.acts import cli
from tests.support.real_programs import ClaudeCode, Codex


@pytest.mark.parametrize("has_moved", [False, True])
def test_claude_code_resumes_a_deleted_session_by_two_of_its_words(model, has_moved):
    claude = ClaudeCode(model)
    claude.say("Round the Swiss invoices.\nshell: seq 1 400")
    claude.say("Another invoice.")
    cli("enable", "claude-code", "--yes")
    cli("compact")
    shutil.rmtree(claude.home / "projects")
    folder = claude.project.rename(claude.project.with_name("moved")) if has_moved else claude.project
    place = ["--in", folder] if has_moved else []
    assert claude.resume_through_rolloutd("swiss", "invoice", *place, "--", "-p", "And now?").wait(120) == 0
    heard = str(model.heard[-1])
    assert all(each in heard for each in ("Round the Swiss", "399", "And now?", str(folder)))
    assert "Another invoice" not in heard


@pytest.mark.parametrize("is_archived", [False, True])
def test_codex_resumes_a_compressed_thread_at_a_terminal(model, is_archived):
    codex = Codex(model)
    thread = codex.say("Remember the walrus.\nshell: seq 1 400")
    if is_archived:
        with codex.app_server() as call:
            call("thread/archive", threadId=thread)
    cli("enable", "codex", "--yes")
    cli("compact", "--idle-after", "0s")
    assert [(each.suffix, "archived_sessions" in each.parts) for each in codex.rollouts()] == [
        (".zst", is_archived)
    ]
    settings = tomlkit.parse((codex.home / "config.toml").read_text())
    settings["projects"] = {str(codex.project): {"trust_level": "trusted"}}
    (codex.home / "config.toml").write_text(tomlkit.dumps(settings))
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    screen, deadline = b"", time.monotonic() + 30
    with codex.resume_through_rolloutd("remember", "walrus", "--", "And now?", terminal=theirs) as running:
        try:
            while not (
                heard := [each for each in map(str, model.heard) if "And now?" in each and "399" in each]
            ):
                assert time.monotonic() < deadline, screen[-3000:]
                if select.select([ours], [], [], 0.1)[0]:
                    screen += (shown := os.read(ours, 65536))
                    if b"\x1b[6n" in shown:  # it asks where the cursor is
                        os.write(ours, b"\x1b[1;1R")
        finally:
            running.kill()
            os.close(ours)
            os.close(theirs)
    assert "Remember the walrus" in heard[0]
