"""Gemini CLI, Qwen Code, pi and Copilot CLI: what they write is read right, and resumes after it is freed."""

import json
import os
import re
import select
import shlex
import signal
import sys
import termios
import time

import pytest

from rolloutd.agents import AGENTS
from tests.support.acts import cli, cli_json
from tests.support.logs import agents_files
from tests.support.real_programs import Copilot, Gemini, Pi, Qwen

PROMPT = "Count the walruses.\nshell: seq 1 40000\ndelegate: Say hello."
every_program = pytest.mark.parametrize("kind", [Gemini, Qwen, Pi, Copilot])


def files_of(program):
    return agents_files(program.home / AGENTS[program.NAME].folder)


def only_session():
    (session,) = cli_json("ls")["sessions"]
    return session


def own_id():
    """As the agent's own file has it."""
    with open(only_session()["path"]) as log:
        return re.search(r'"(?:sessionId|id)": ?"([^"]+)"', log.read())[1]


def free(program):
    cli("enable", program.NAME, "--yes", "--free-after", "0s")
    cli("compact")
    assert {each["state"] for each in cli_json("ls")["sessions"]} == {"freed"}


def resumed_by_itself(program):
    session = own_id()
    with program.undone():
        program.say("And now?", program.RESUME, session)
    heard = program.conversation()
    assert "Count the walruses" in heard
    program.model.heard.clear()
    return heard


def resumed_through_rolloutd(program, *words):
    assert program.resume_through_rolloutd(*words, "--", *program.arguments("And now?")).wait(120) == 0
    return program.conversation()


def assert_usage_is_what_the_model_reported(model):
    totals, n = cli_json("usage")["totals"], len(model.heard)
    counted = [totals[each] for each in ("responses", "input", "cache_read", "cache_write", "output")]
    assert counted == [n, 100 * n, 200 * n, 0, 7 * n]


@every_program
def test_a_freed_session_resumes_with_the_same_messages(model, kind):
    program = kind(model)
    program.say(PROMPT)
    expected, files = resumed_by_itself(program), files_of(program)
    free(program)
    left = files_of(program)
    assert all(each.name == ".project_root" or each.suffix == ".lock" for each in left), list(left)
    cli("restore", "--all")
    assert files_of(program) == files
    free(program)
    assert resumed_through_rolloutd(program, "count", "walruses") == expected
    assert "And now?" in cli("show", only_session()["id"]).stdout


@every_program
def test_the_title_the_project_and_the_tokens_are_what_the_model_saw(model, kind):
    program = kind(model)
    program.say(PROMPT)
    assert_usage_is_what_the_model_reported(model)
    program.say("And now?", program.RESUME, session := own_id())
    free(program)
    assert_usage_is_what_the_model_reported(model)
    (found,) = cli_json("search", "walruses", "seq")["sessions"]
    assert (found["title"], found["project"]) == (" ".join(PROMPT.split()), str(program.project))
    messages = [json.loads(each) for each in cli("show", session, "--json", "--main").stdout.splitlines()]
    said = [each["text"] for each in messages if each["role"] == "user" and each["text"][0] != "<"]
    assert said == [PROMPT, "And now?"]
    assert re.search(
        r"\n(3999)?8\n(3999)?9\n", next(each["text"] for each in messages if each["role"] == "tool")
    )
    cli("rm", session, "--yes")
    assert not cli_json("ls")["sessions"] and not cli("grep", "Say hello", expect=1).stdout


def test_copilot_s_live_session_is_neither_freed_nor_removed_and_its_database_stays(model, home):
    copilot = Copilot(model)
    copilot.say("Count the walruses.\nsql: INSERT INTO todos (id, title) VALUES ('a', 'b')")
    session, (database,) = own_id(), copilot.home.glob("session-state/*/session.db")
    cli("enable", "copilot", "--yes", "--free-after", "0s")
    rolloutd = f"{shlex.quote(sys.executable)} -m rolloutd"
    orders = f"{rolloutd} compact; {rolloutd} ls; {rolloutd} rm {session} --yes"
    copilot.say(f"Try.\nshell: ({orders}) > ~/said 2>&1", "--resume", session)
    said = (home / "said").read_text()
    assert "has this session open" in said and " archived " in said
    expected, data = resumed_by_itself(copilot), database.read_bytes()
    free(copilot)
    assert database.read_bytes() == data and not list(home.glob(".local/**/session.db*"))
    assert resumed_through_rolloutd(copilot, session) == expected


def test_what_copilot_has_rewound_does_not_come_back(model):
    copilot = Copilot(model)
    copilot.say("Count the walruses.")
    copilot.say("Count the seals.", "--resume", session := own_id())
    cli("enable", "copilot", "--yes")
    cli("compact")
    with open(only_session()["path"]) as log:
        turn = [each["id"] for each in map(json.loads, log) if each["type"] == "user.message"][-1]
    about = {"sessionId": session}
    copilot.call(
        ("session.resume", about),
        ("session.history.truncate", about | {"eventId": turn}),
        ("session.name.set", about | {"name": "Walruses: it's 'only' those"}),
        ("session.destroy", about),
    )
    expected = resumed_by_itself(copilot)
    free(copilot)
    assert only_session()["title"] == "Walruses: it's 'only' those"
    assert resumed_through_rolloutd(copilot, session) == expected and "seals" not in expected


def test_qwen_s_session_is_live_while_it_is_open_at_a_terminal(model):
    qwen = Qwen(model)
    qwen.say("Count the walruses.")
    session, agent, (log,) = own_id(), AGENTS["qwen"], qwen.home.glob("projects/*/chats/*.jsonl")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    screen, deadline = b"", time.monotonic() + 60
    assert not agent.is_running(log)
    with qwen.resume_through_rolloutd(session, terminal=theirs) as running:
        try:
            while not agent.is_running(log):
                assert time.monotonic() < deadline, screen[-3000:]
                if select.select([ours], [], [], 0.1)[0]:
                    screen += os.read(ours, 65536)
            cli("enable", "qwen", "--yes", "--free-after", "0s")
            cli("compact")
            assert log.exists() and "has this session open" in cli("rm", session, "--yes", expect=1).stderr
        finally:
            os.killpg(running.pid, signal.SIGKILL)
            os.close(ours)
            os.close(theirs)


def aged_gemini_chat(model):
    """Its dates inside are years old, and its mtime is now."""
    gemini = Gemini(model)
    gemini.say(PROMPT)
    (chat,) = gemini.home.glob("tmp/*/chats/*.jsonl")
    chat.write_bytes(re.sub(rb'("(?:lastUpdated|startTime)":")\d{4}', rb"\g<1>2020", chat.read_bytes()))
    return gemini, chat


def test_gemini_deletes_a_restored_old_chat_unless_that_is_the_one_resumed(model):
    gemini, chat = aged_gemini_chat(model)
    expected, files, session = resumed_by_itself(gemini), files_of(gemini), own_id()
    free(gemini)
    cli("restore", session)
    assert files_of(gemini) == files
    # Gemini does not wait for its cleanup before it exits. The subagents' folder is the last to go.
    subagents = shlex.quote(str(chat.with_name(session)))
    gemini.say(f"Something else.\nshell: for _ in {{1..600}}; do [ -e {subagents} ] && sleep 0.1; done")
    assert [each.name for each in files if each.exists()] == [".project_root"]
    assert resumed_through_rolloutd(gemini, session) == expected
    gemini.say("Something else.")
    assert chat.read_bytes().startswith(files[chat])


def test_gemini_resumes_a_freed_chat_of_the_older_kind(model):
    gemini, chat = aged_gemini_chat(model)
    header, *lines = map(json.loads, chat.read_bytes().splitlines())
    messages = {each["id"]: each for each in lines if "id" in each}
    chat.with_suffix(".json").write_text(json.dumps(header | {"messages": [*messages.values()]}, indent=2))
    chat.unlink()
    requests, expected = list(model.heard), resumed_by_itself(gemini)
    free(gemini)
    model.heard += requests
    assert resumed_through_rolloutd(gemini, "count", "walruses") == expected
    assert only_session()["path"] == str(chat)  # it has copied the chat into a journal
    assert_usage_is_what_the_model_reported(model)


def test_gemini_imports_a_freed_chat_whose_project_has_moved(model):
    gemini = Gemini(model)
    gemini.say("Count the walruses.\nshell: seq 1 400")
    free(gemini)
    moved = gemini.project.rename(gemini.project.with_name("moved"))
    heard = resumed_through_rolloutd(gemini, "walruses", "--in", moved)
    assert all(each in heard for each in ("Count the walruses", "399", "And now?", str(moved)))
    assert_usage_is_what_the_model_reported(model)
